"""LoopGuard beside nginx, a bare pass-through, TensorZero and LiteLLM: `make bench`.

All run at once and take turns, in many short rounds, so that a noisy machine is noisy for all.
LiteLLM's Rust path serves only Anthropic's Messages, so LoopGuard is measured in that API too.
"""

import argparse
import asyncio
import contextlib
import platform
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import psutil
import uvloop

from benchmarks.rig import peers, processes
from benchmarks.rig.agents import Agent, Endpoint, Work, http_client
from benchmarks.rig.processes import Running

SMALL = Work("small", 0, turns=8)
LARGE = Work("380 KB", 380_000, turns=10**6)
STREAMED = Work("380 KB, streamed", 380_000, turns=10**6, chunks=200)
# Each chunk wakes the proxy on its own, as a model's do.
PACED = Work("380 KB, 50 chunks a second", 380_000, turns=10**6, chunks=50, chunk_seconds=0.02)
HUGE = Work("4 MB", 4_000_000, turns=10**6)
# Each work, with its number of connections.
QUICK_PLAN = ((SMALL, 1), (LARGE, 1), (STREAMED, 1), (PACED, 4))
FULL_PLAN = (*QUICK_PLAN, (SMALL, 64), (LARGE, 64), (STREAMED, 64))

DIRECT, DIRECT_MESSAGES = "no proxy", "no proxy, Messages"
OURS, OURS_MESSAGES, OTHER = "LoopGuard", "LoopGuard, Messages", "LoopGuard, other checkout"
TENSORZERO, LITELLM, LITELLM_RUST = "TensorZero", "LiteLLM, Python", "LiteLLM, Rust, Messages"


class Proxy(NamedTuple):
    running: Running
    endpoint: Endpoint


@dataclass
class Figures:
    firsts: list[float] = field(default_factory=list)
    wholes: list[float] = field(default_factory=list)
    cpus: list[float] = field(default_factory=list)  # a call's, in each round
    seconds: float = 0

    @property
    def cpu(self) -> float:
        return statistics.median(self.cpus)

    def latencies(self) -> tuple[float, ...]:
        """Return the median and the 99th percentile, to the last chunk and then to the first."""
        wholes, firsts = sorted(self.wholes), sorted(self.firsts)
        places = (len(wholes) // 2, int(len(wholes) * 0.99))
        return tuple(times[place] for times in (wholes, firsts) for place in places)


async def _round(proxy: Running, agents: list[Agent], seconds: float, into: Figures) -> None:
    async def keep_calling(agent: Agent) -> list[tuple[float, float]]:
        times = [await agent.call(http)]
        while time.perf_counter() < began + seconds:
            times.append(await agent.call(http))
        return times

    async with http_client() as http:
        await asyncio.gather(*(agent.call(http) for agent in agents))  # opens the connections
        await asyncio.sleep(0.1)
        cpu, began = proxy.cpu_seconds(), time.perf_counter()
        times = [pair for each in await asyncio.gather(*map(keep_calling, agents)) for pair in each]
        into.seconds += time.perf_counter() - began
        await asyncio.sleep(0.2)  # work that a proxy does after replying counts too
        into.cpus.append((proxy.cpu_seconds() - cpu) / len(times))
    into.firsts += [first for first, _ in times]
    into.wholes += [whole for _, whole in times]


async def measure(
    proxies: dict[str, Proxy], work: Work, connections: int, rounds: int, seconds: float
) -> dict[str, Figures]:
    figures = {name: Figures() for name in proxies}
    for _ in range(rounds):
        for name, proxy in proxies.items():
            # New conversations each round, so that the faster proxies' do not grow far larger.
            agents = [Agent(work, proxy.endpoint) for _ in range(connections)]
            await _round(proxy.running, agents, seconds, figures[name])
    return figures


async def _compare_sizes(proxy: Proxy, rounds: int, seconds: float) -> None:
    """Print a 4 MB history's CPU against a 380 KB one's. They take turns, as speed drifts."""
    large, huge = Figures(), Figures()
    for _ in range(rounds):
        for work, figures in ((LARGE, large), (HUGE, huge)):
            await _round(proxy.running, [Agent(work, proxy.endpoint)], seconds, figures)
    ratio = huge.cpu / large.cpu
    print(f"\nA 4 MB history: {huge.cpu * 1000:.1f} ms of CPU, {ratio:.1f} times the 380 KB one")


def _print(work: Work, connections: int, figures: dict[str, Figures]) -> None:
    print(f"\n{work.name}, {connections} at once (ms)")
    columns = "added, median | added, p99 | first chunk, median | first chunk, p99 | CPU a call"
    print(f"| | {columns} | calls | calls/s |\n|---|{'--:|' * 7}")
    for name, own in figures.items():
        if name in (DIRECT, DIRECT_MESSAGES):
            continue
        direct = figures[DIRECT_MESSAGES if name.endswith("Messages") else DIRECT]
        added = (a - b for a, b in zip(own.latencies(), direct.latencies(), strict=True))
        cells = " | ".join(f"{value * 1000:.2f}" for value in (*added, own.cpu))
        calls = len(own.wholes)
        print(f"| {name} | {cells} | {calls:,} | {calls / own.seconds:,.0f} |")
    pairs = ((OURS, TENSORZERO), (OURS_MESSAGES, LITELLM_RUST), (OURS, LITELLM), (OURS, OTHER))
    for ours, theirs in pairs:
        if theirs in figures:
            rounds = zip(figures[ours].cpus, figures[theirs].cpus, strict=True)
            ratios = sorted(our_cpu / their_cpu for our_cpu, their_cpu in rounds)
            spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f} by round"
            print(f"CPU against {theirs}: {statistics.median(ratios):.2f} times ({spread})")
    print(end="", flush=True)


def _plot(results: dict[tuple[Work, int], dict[str, Figures]], path: Path) -> None:
    from matplotlib.figure import Figure

    alone = {work: figures for (work, connections), figures in results.items() if connections == 1}
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    panels = figure.subplots(1, len(alone), sharey=True, squeeze=False)[0]
    for axes, (work, figures) in zip(panels, alone.items(), strict=True):
        names = [name for name in figures if name not in (DIRECT, DIRECT_MESSAGES, OTHER)][::-1]
        colours = ["#0f766e" if name.startswith(OURS) else "#a8b0b8" for name in names]
        bars = axes.barh(names, [figures[name].cpu * 1000 for name in names], color=colours)
        axes.bar_label(bars, fmt="%.3g", padding=3)
        axes.set(title=work.name, xticks=[])
        axes.margins(x=0.2)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("CPU milliseconds a call, on one connection")
    figure.savefig(path, dpi=110)


def _start_all(stack: contextlib.ExitStack, options: argparse.Namespace) -> dict[str, Proxy]:
    proxies = {}

    def add(name: str, started: processes.Started, path: str = "", **endpoint: object) -> Running:
        running = stack.enter_context(started)
        proxies[name] = Proxy(running, Endpoint(running.url + path, **endpoint))
        return running

    provider = add(DIRECT, processes.provider())
    upstream = provider.url
    proxies[DIRECT_MESSAGES] = Proxy(provider, Endpoint(upstream, messages=True))
    if not options.quick:
        add("bare", processes.bare(upstream))
        if processes.NGINX:
            add("nginx", processes.nginx(upstream))
    if peers.is_installed("tensorzero"):
        model = "tensorzero::model_name::bench"
        add(TENSORZERO, processes.tensorzero(upstream), "/openai", model=model)
    if peers.is_installed("litellm"):
        rust = processes.litellm(upstream, rust=True)
        add(LITELLM_RUST, rust, messages=True, gateway="rust")
        if not options.quick:
            add(LITELLM, processes.litellm(upstream))
    if options.also:
        add(OTHER, processes.loopguard(upstream, checkout=options.also.absolute()))
    ours = add(OURS, processes.loopguard(upstream))
    proxies[OURS_MESSAGES] = Proxy(ours, Endpoint(ours.url, messages=True))
    return proxies


async def main(options: argparse.Namespace) -> None:
    print(f"{psutil.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for name, version in peers.VERSIONS.items():
        missing = "is left out: install it with python -m benchmarks.rig.peers"
        print(name, version if peers.is_installed(name) else missing)
    plan, seconds = (QUICK_PLAN, 0.3) if options.quick else (FULL_PLAN, 0.5)
    seconds, results = options.seconds or seconds, {}
    with contextlib.ExitStack() as stack:
        proxies = _start_all(stack, options)
        servers = {
            name: proxy.running
            for name, proxy in proxies.items()
            if name not in (DIRECT, DIRECT_MESSAGES, OURS_MESSAGES)
        }
        idle = {name: server.megabytes() for name, server in servers.items()}
        for work, connections in (step for step in plan if options.work in step[0].name):
            # A round of paced streams, or of many connections, takes seconds.
            is_slow = work is PACED or connections > 1
            rounds = max(options.rounds // 3, 1) if is_slow else options.rounds
            results[work, connections] = await measure(proxies, work, connections, rounds, seconds)
            _print(work, connections, results[work, connections])
        print("\n| | ready after (s) | MB at rest | MB after the load |\n|---|--:|--:|--:|")
        for name, server in servers.items():
            ready = server.seconds_to_ready
            print(f"| {name} | {ready:.2f} | {idle[name]:.0f} | {server.megabytes():.0f} |")
        if (LARGE, 1) in results:
            await _compare_sizes(proxies[OURS], options.rounds, seconds)
    if options.plot:
        _plot(results, options.plot)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the Rust peers, in short rounds")
    parser.add_argument("--also", type=Path, metavar="DIR", help="measure a second checkout too")
    parser.add_argument("--work", default="", help="only the work with this in its name")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, help="for each proxy in each round")
    parser.add_argument("--plot", type=Path, help="write a chart here")
    uvloop.run(main(parser.parse_args()))

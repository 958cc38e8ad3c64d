"""LoopGuard beside no proxy, nginx, a bare pass-through and LiteLLM: `make bench`.

All run at once and take turns, in several rounds, so that a noisy machine is noisy for all.
"""

import argparse
import asyncio
import contextlib
import platform
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import uvloop

from benchmarks.rig import processes
from benchmarks.rig.agents import Agent, Work, http_client
from benchmarks.rig.processes import Running

WORKS = (
    Work("small", 0, turns=8),
    Work("380 KB", 380_000, turns=10**6),
    Work("380 KB, streamed", 380_000, turns=10**6, stream=True),
)
HUGE = Work("4 MB", 4_000_000, turns=10**6)
DIRECT, BARE, HTTPX, LITELLM, OURS = "no proxy", "bare", "bare, on httpx", "LiteLLM", "LoopGuard"


@dataclass
class Figures:
    firsts: list[float] = field(default_factory=list)
    wholes: list[float] = field(default_factory=list)
    cpus: list[float] = field(default_factory=list)  # a call's, in each round
    seconds: float = 0

    @property
    def cpu(self) -> float:
        return statistics.median(self.cpus)

    def p99(self) -> float:
        return sorted(self.wholes)[int(len(self.wholes) * 0.99)]


async def _round(proxy: Running, agents: list[Agent], seconds: float, into: Figures) -> None:
    async def keep_calling(agent: Agent) -> list[tuple[float, float]]:
        times = [await agent.call(http)]
        while time.perf_counter() < began + seconds:
            times.append(await agent.call(http))
        return times

    async with http_client() as http:
        await asyncio.gather(*(agent.call(http) for agent in agents))  # opens the connections
        await asyncio.sleep(0.2)
        cpu, began = proxy.cpu_seconds(), time.perf_counter()
        times = [pair for each in await asyncio.gather(*map(keep_calling, agents)) for pair in each]
        into.seconds += time.perf_counter() - began
        await asyncio.sleep(0.2)  # work that a proxy does after replying counts too
        into.cpus.append((proxy.cpu_seconds() - cpu) / len(times))
    into.firsts += [first for first, _ in times]
    into.wholes += [whole for _, whole in times]


async def measure(
    proxies: dict[str, Running], work: Work, connections: int, rounds: int, seconds: float
) -> dict[str, Figures]:
    figures = {name: Figures() for name in proxies}
    for _ in range(rounds):
        for name, proxy in proxies.items():
            # New conversations each round, so that the faster proxies' do not grow far larger.
            agents = [Agent(work, proxy.url) for _ in range(connections)]
            await _round(proxy, agents, seconds, figures[name])
    return figures


def _print(work: Work, connections: int, figures: dict[str, Figures]) -> None:
    direct, median = figures[DIRECT], statistics.median
    print(f"\n{work.name}, {connections} at once (ms)")
    print("| | added, median | added, p99 | first chunk, added | CPU a call | calls/s |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, own in figures.items():
        added = (
            median(own.wholes) - median(direct.wholes),
            own.p99() - direct.p99(),
            median(own.firsts) - median(direct.firsts),
        )
        cells = (
            [""] * 4 if name == DIRECT else [f"{value * 1000:.2f}" for value in (*added, own.cpu)]
        )
        print(f"| {name} | {' | '.join(cells)} | {len(own.wholes) / own.seconds:,.0f} |")
    ours = figures[OURS].cpu
    lighter = (
        f", {figures[LITELLM].cpu / ours:.1f} times less than LiteLLM" if LITELLM in figures else ""
    )
    bare, on_httpx = (ours / figures[name].cpu for name in (BARE, HTTPX))
    print(f"CPU: {bare:.2f} times bare, {on_httpx:.2f} times bare on httpx{lighter}", flush=True)


def _plot(results: dict[tuple[Work, int], dict[str, Figures]], path: Path) -> None:
    from matplotlib.figure import Figure

    crowded = {work: figures for (work, connections), figures in results.items() if connections > 1}
    figure = Figure(figsize=(9, 2.3), layout="constrained")
    panels = figure.subplots(1, len(crowded), sharey=True, squeeze=False)[0]
    for axes, (work, figures) in zip(panels, crowded.items(), strict=True):
        names = [name for name in figures if name != DIRECT][::-1]
        colours = ["#0f766e" if name == OURS else "#a8b0b8" for name in names]
        bars = axes.barh(names, [figures[name].cpu * 1000 for name in names], color=colours)
        axes.bar_label(bars, fmt="%.3g", padding=3)
        axes.set(title=work.name, xticks=[])
        axes.margins(x=0.2)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("CPU milliseconds a call, 64 connections")
    figure.savefig(path, dpi=110)


async def main(options: argparse.Namespace) -> None:
    print(f"{psutil.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    starters = {
        "nginx": processes.nginx,
        BARE: processes.bare,
        HTTPX: lambda upstream: processes.bare(upstream, "httpx"),
        LITELLM: processes.litellm,
        OURS: processes.loopguard,
    }
    for name, there in (("nginx", processes.NGINX), (LITELLM, processes.LITELLM.exists())):
        if options.quick or not there:
            print(f"Leaving out {name}{'' if there else ', which is not installed'}.")
            del starters[name]
    with contextlib.ExitStack() as stack:
        provider = stack.enter_context(processes.provider())
        running = {
            name: stack.enter_context(start(provider.url)) for name, start in starters.items()
        }
        idle = {name: proxy.megabytes() for name, proxy in running.items()}
        proxies = {DIRECT: provider, **running}
        results = {}
        for work in (work for work in WORKS if options.work in work.name):
            for connections in (1, 64):
                results[work, connections] = figures = await measure(
                    proxies, work, connections, options.rounds, options.seconds
                )
                _print(work, connections, figures)
        print("\n| | ready after (s) | MB at rest | MB after the load |\n|---|--:|--:|--:|")
        for name, proxy in running.items():
            print(
                f"| {name} | {proxy.seconds_to_ready:.2f} | {idle[name]:.0f} "
                f"| {proxy.megabytes():.0f} |"
            )
        if (WORKS[1], 1) in results:
            huge = (await measure({OURS: running[OURS]}, HUGE, 1, options.rounds, options.seconds))[
                OURS
            ].cpu
            ratio = huge / results[WORKS[1], 1][OURS].cpu
            print(
                f"\nA 4 MB history: {huge * 1000:.1f} ms of CPU, {ratio:.1f} times the 380 KB one"
            )
    if options.plot:
        _plot(results, options.plot)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out nginx and LiteLLM")
    parser.add_argument("--work", default="", help="only the work with this in its name")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="for each proxy in each round")
    parser.add_argument("--plot", type=Path, help="write a chart here")
    uvloop.run(main(parser.parse_args()))

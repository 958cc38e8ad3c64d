"""Where a call's fixed cost goes, counted in bytecodes: `python -m benchmarks.bytecodes`.

The count varies far less than time does. It leaves out what runs in C, such as SQLite, and what
runs in the ledger's thread: maintenance, and on an overloaded machine some commits.
"""

import argparse
import asyncio
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import uvloop

from benchmarks import proxies
from benchmarks.rig import processes
from benchmarks.rig.agents import Agent, Endpoint, Work, http_client
from loopguard.config import Source
from loopguard.server.server import Server

WORKS = {"small": proxies.SMALL, "large": proxies.LARGE, "streamed": proxies.STREAMED}


class Node:
    """A function, as reached through one chain of callers."""

    def __init__(self) -> None:
        self.bytecodes = 0
        self.callees: defaultdict[str, Node] = defaultdict(Node)

    @property
    def total(self) -> int:
        return self.bytecodes + sum(callee.total for callee in self.callees.values())

    def show(self, calls: int, least: float, depth: int = 0) -> None:
        for name, callee in sorted(self.callees.items(), key=lambda item: -item[1].total):
            if callee.total >= least:
                print(f"{callee.total / calls:7,.0f} {' ' * depth}{name}")
                callee.show(calls, least, depth + 1)


class Tracer:
    def __init__(self) -> None:
        self.root = Node()
        self._running: dict[FrameType | None, Node] = {}

    def enter(self, frame: FrameType, *_: object) -> Callable[..., Any]:
        name = f"{frame.f_code.co_qualname} ({Path(frame.f_code.co_filename).name})"
        self._running[frame] = self._running.get(frame.f_back, self.root).callees[name]
        frame.f_trace_opcodes, frame.f_trace_lines = True, False
        return self._count

    def _count(self, frame: FrameType, event: str, _: object) -> Callable[..., Any]:
        if event == "opcode":
            self._running[frame].bytecodes += 1
        elif event == "return":
            del self._running[frame]
        return self._count


def _call(agent: Agent, times: int) -> None:
    async def calls() -> None:
        async with http_client() as http:
            for _ in range(times):
                await agent.call(http)

    asyncio.run(calls())


async def _trace(upstream: str, folder: str, work: Work, messages: bool, calls: int) -> Node:
    ports, caps = {"port": 0, "admin_port": 0}, {"max_usd": "10000", "daily_usd": "1000000"}
    source = Source.find(None, database=f"{folder}/ledger.db", upstream=upstream, **ports, **caps)
    async with Server(source.read(serving=True)) as server:
        agent, tracer = Agent(work, Endpoint(server.url, messages)), Tracer()
        await asyncio.to_thread(_call, agent, 16)  # fills the caches
        sys.settrace(tracer.enter)  # only this thread is traced, so the agent is not
        await asyncio.to_thread(_call, agent, calls)
        sys.settrace(None)
    return tracer.root


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", choices=WORKS, default="small")
    parser.add_argument("--messages", action="store_true", help="call in Anthropic's API")
    parser.add_argument("--calls", type=int, default=64)
    parser.add_argument("--percent", type=float, default=2, help="hide functions below this share")
    options = parser.parse_args()
    with processes.provider() as provider, tempfile.TemporaryDirectory() as scratch:
        work = WORKS[options.work]
        root = uvloop.run(_trace(provider.url, scratch, work, options.messages, options.calls))
    print(f"{root.total / options.calls:7,.0f} bytecodes for each call")
    root.show(options.calls, root.total * options.percent / 100)

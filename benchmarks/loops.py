"""What loop detection costs as a thread's history grows.

    python -m benchmarks.loops

Everything runs on loopback. Times are CPU, not wall clock.
"""

import json
import os
import platform
import random
import tempfile
import time
import tracemalloc
from pathlib import Path

import psutil

from loopguard.loops import LoopRules, LoopTracker, fingerprint
from loopguard.steps import Action, Step
from tests.support import CHAT, Agent, Call, Provider, Proxy, Reply

RULES = LoopRules()
SIZES = (100, 1_000, 10_000)
CALLS = 40
SOURCE = Path(json.__file__).with_name("decoder.py").read_text().splitlines()


def healthy_step(number: int) -> tuple[Call, str]:
    """A read of about 1.5 kB of source code, new each time."""
    lines = random.Random(number).sample(SOURCE, 42)
    return Call("bash", {"command": f"sed -n 1,42p src/part{number}.py"}), "\n".join(lines)


def steps(count: int) -> list[Step]:
    pairs = map(healthy_step, range(count))
    return [Step("", (Action(call.name, json.dumps(call.args), text),)) for call, text in pairs]


def fold(tracker: LoopTracker, history: list[Step]) -> tuple[LoopTracker, float]:
    start = time.process_time()
    for step in history:
        tracker = tracker.after(fingerprint(step, RULES))
    return tracker, time.process_time() - start


def in_process(size: int) -> tuple[float, float]:
    """Seconds to judge a whole history, and to judge one more step after it."""
    history = steps(size + 200)
    tracker, whole = min(
        (fold(LoopTracker(RULES), history[:size]) for _ in range(3)), key=lambda r: r[1]
    )
    return whole, min(fold(tracker, history[size:])[1] for _ in range(3)) / 200


def through_proxy(proxy: Proxy, provider: Provider, size: int) -> tuple[int, float]:
    """The request's bytes, and the proxy's CPU seconds for each further call."""
    agent = Agent(proxy, CHAT)
    for number in range(size):
        agent.did(*healthy_step(number))

    def call(number: int) -> None:
        made, result = healthy_step(number)
        provider.reset()
        provider.script(Reply(calls=[made]))
        assert agent.step(result).action == "allow"
        del agent.sent[:-1]

    call(size)
    process = psutil.Process(proxy.process.pid)
    calls = max(CALLS // 4, min(CALLS, 100_000 // size))
    before = sum(process.cpu_times()[:2])
    for number in range(size + 1, size + 1 + calls):
        call(number)
    return len(agent.sent[-1]), (sum(process.cpu_times()[:2]) - before) / calls


def bytes_per_tracker() -> int:
    history, watches = steps(2_000), [LoopTracker(RULES)]
    tracemalloc.start()
    for step in history:
        watches.append(watches[-1].after(fingerprint(step, RULES)))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return held // len(history)


def main() -> None:
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores\n")
    print("| steps | request | proxy CPU per call | of which detection | judging all steps anew |")
    print("|---|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as folder,
        Provider() as provider,
        Proxy(Path(folder), provider.url) as proxy,
    ):
        # 168 steps make the 380 kB request of the other benchmarks.
        for size in sorted((*SIZES, 168)):
            whole, newest = in_process(size)
            request, cpu = through_proxy(proxy, provider, size)
            print(
                f"| {size:,} | {request / 1000:,.0f} kB | {cpu * 1000:.1f} ms "
                f"| {newest * 1000:.2f} ms ({newest / cpu:.1%}) | {whole * 1000:,.0f} ms |"
            )
    print(f"\nEach turn's tracker, with its fingerprint, holds {bytes_per_tracker():,} bytes.")


if __name__ == "__main__":
    main()

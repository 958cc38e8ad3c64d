"""Read labelled agent runs, and replay them through the loop tracker."""

import gzip
import json
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

import loopguard.loops
from loopguard.loops import Fingerprint, LoopRules, LoopTracker, fingerprint
from loopguard.loops.history import Stall
from loopguard.steps import Action, Step, ThreadItem, UserMessage
from tools.loops.disguise import disguise

ROOT = Path(__file__).parents[2]
_CACHE = ROOT / ".cache" / "loops"
_RULES = LoopRules()
# A loop that has run for this long without a stop counts as missed, which saves replaying it.
_MAX_LOOP_STEPS = 400


class Run(NamedTuple):
    id: str
    source: str
    label: str  # "loop", "healthy", "unclear", or "thrash" for one kind of unclear run
    span: range  # the steps of its loop
    items: list[tuple[int, Fingerprint]]  # each with the number of its step


class Alarms(NamedTuple):
    noted: bool  # for a loop, only an alarm inside it counts; a stop is also a note
    stopped: bool
    kinds: frozenset[str]  # of the stalls that were seen
    saved: float = 0  # the share of a loop's steps that came after the stop


def load(path: Path, disguised: bool = False) -> list[Run]:
    """Fingerprints are cached until the file, or the code that makes them, changes."""
    data = path.read_bytes()
    package = Path(loopguard.loops.__file__).parent
    patterns = ("parse/*.py", "classify/*.py", "hints.*", "fingerprints.py")
    code = [file.read_bytes() for pattern in patterns for file in sorted(package.glob(pattern))]
    key = xxh3_64_hexdigest(b"".join([data, Path(__file__).read_bytes(), *code]))
    name = f"disguised-{path.name}" if disguised else path.name
    cache = _CACHE / f"{name}.{key}"
    if cache.exists():
        cached: list[Run] = pickle.loads(cache.read_bytes())
        return cached
    lines = (gzip.decompress(data) if path.suffix == ".gz" else data).splitlines()
    runs = [_run(json.loads(line), disguised) for line in lines if line.strip()]
    _CACHE.mkdir(parents=True, exist_ok=True)
    for stale in _CACHE.glob(f"{name}.*"):
        stale.unlink()
    cache.write_bytes(pickle.dumps(runs))
    return runs


def replay(run: Run) -> Iterator[tuple[int, LoopTracker]]:
    tracker = LoopTracker(_RULES)
    for step, item in run.items:
        tracker = tracker.after(item)
        if item.preview:
            yield step, tracker


def alarms(run: Run) -> Alarms:
    noted, kinds = False, set()
    for step, tracker in replay(run):
        if isinstance(tracker.verdict, Stall):
            kinds.add(tracker.verdict.kind)
        if run.label != "loop" or step in run.span:
            if tracker.finding and tracker.finding.stop:
                saved = (run.span[-1] - step) / len(run.span) if run.span else 0
                return Alarms(True, True, frozenset(kinds), saved)
            noted |= tracker.note_due
    return Alarms(noted, False, frozenset(kinds))


def _run(row: dict[str, Any], disguised: bool) -> Run:
    is_loop = row["label"] == "loop"
    span = range(row["loop_start"], row["loop_end"] + 1) if is_loop else range(0)
    steps = row["steps"][: min(span.stop, span.start + _MAX_LOOP_STEPS) if is_loop else None]
    items = [
        (number, fingerprint(disguise(item) if disguised else item, _RULES))
        for number, step in enumerate(steps)
        for item in _thread_items(step)
    ]
    label = "thrash" if row.get("waste") == "thrash" else row["label"]
    return Run(row["id"] + "*" * disguised, row["source"].partition("@")[0], label, span, items)


def _thread_items(step: dict[str, Any]) -> Iterator[ThreadItem]:
    """Without error flags, which most APIs lack."""
    if step["user"]:
        yield UserMessage(step["user"])
    actions = []
    for call in step["calls"]:
        given = call["arguments"]
        arguments = given if isinstance(given, str) else json.dumps(given)
        actions.append(Action(call["name"], arguments, call["result"] or ""))
    yield Step(step["text"] or "", tuple(actions))

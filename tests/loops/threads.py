"""Write a thread in a few words, and see what a tracker makes of it."""

import json
import random
import uuid
from dataclasses import dataclass, field

from loopguard.loops import LoopRules, LoopTracker, fingerprint, pair_text_calls
from loopguard.steps import Action, Step

NAMES = [
    first + last
    for last in ("ton", "ley", "wick", "ford")
    for first in "ash bur cal dor elm fen gil hol ing jar kes lin mor nor oak".split()  # noqa: SIM905
]


def action(tool, arguments, result, failed=False):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return Action(tool, text, result, failed)


def call(tool, arguments, result, *, failed=False, text="", seconds=None):
    return Step(text, (action(tool, arguments, result, failed),), seconds)


def shell(command, result, **options):
    return call("bash", {"command": command}, result, **options)


def each(count, make):
    """The items that `make(i)` gives, one or a list, for i from 0."""
    made = map(make, range(count))
    return [step for part in made for step in (part if isinstance(part, list) else [part])]


def some_uuid(seed):
    return str(uuid.UUID(int=random.Random(seed).getrandbits(128), version=4))


def some_number(seed):
    return random.Random(seed).randrange(1000, 99999)


@dataclass
class Verdicts:
    """Steps count from 1."""

    tracker: LoopTracker
    notes: list = field(default_factory=list)
    stop: int | None = None
    findings: list = field(default_factory=list)


def judge(thread_items, **settings):
    rules = LoopRules(**settings)
    seen = Verdicts(LoopTracker(rules))
    steps = 0
    for item in pair_text_calls(list(thread_items)):
        steps += isinstance(item, Step)
        tracker = seen.tracker = seen.tracker.after(fingerprint(item, rules))
        if tracker.note_due and isinstance(item, Step):
            seen.notes.append(steps)
            seen.findings.append(tracker.finding)
        if tracker.finding and tracker.finding.stop and seen.stop is None:
            seen.stop = steps
    return seen

"""What a watch reports."""

from dataclasses import dataclass

from loopguard.loops.history import Sighting, Stall

_MOST_EVIDENCE = 8
_SUMMARIES = {
    "repeat": "{call} gave the same result {count} times",
    "cycle": "a round of calls that ends in {call} gave the same results {count} times",
    "failure": "{count} attempts, most recently {call}, met the same failure",
    "undo": "an edit was applied or undone {count} times, most recently by {call}",
    "similar": "{count} similar calls, most recently {call}, gave the same result",
    "reread": "{count} steps in a row, most recently {call}, showed nothing new",
    "search": "{count} searches in a row, most recently {call}, found nothing",
    "text": "the same reply or plan was given {count} times",
    "wait": "{call} was polled {count} times with no change",
}
_MIXED = "{count} recent steps, most recently {call}, brought nothing new"


@dataclass(frozen=True, slots=True)
class Finding:
    """The loop that a thread is in."""

    detector: str
    stop: bool
    count: int
    summary: str  # one clause for people, with the call and the count
    evidence: tuple[str, ...]  # previews of the steps behind it, oldest first


def describe(
    stall: Stall, stop: bool, score: int, preview: str, recent: tuple[Sighting, ...]
) -> Finding:
    # Where several kinds of stall made up the score, the last one's count would understate it.
    mixed = not stall.note and stall.count < 3
    count = score if mixed else stall.count
    summary = (_MIXED if mixed else _SUMMARIES[stall.detector]).format(call=preview, count=count)
    shown = min(max(count, score + 1), _MOST_EVIDENCE)
    if stall.detector == "text":
        return Finding("text", stop, count, summary, (preview,) * min(count, _MOST_EVIDENCE))
    if stall.detector in ("cycle", "undo"):
        shown = _MOST_EVIDENCE
    steps = {seen.step: seen.preview for seen in recent}
    return Finding(stall.detector, stop, count, summary, tuple(steps.values())[-shown:])

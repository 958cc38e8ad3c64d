"""Find the loops in a transcript, and add up what a stop would have saved."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from loopguard.loops import Finding, LoopRules, LoopTracker, fingerprint, pair_text_calls
from loopguard.masking import preview
from loopguard.scan.transcript import LoggedReply, Transcript
from loopguard.spend.prices import PriceCatalog
from loopguard.steps import Step
from loopguard.wire.apis.base import is_unique

_PREVIEW_WIDTH = 60


@dataclass
class Saving:
    """What the steps after a stop cost, and so what the stop would have saved."""

    steps: int = 0
    tokens: int | None = None  # None where the log does not say
    usd: int | None = None  # nanodollars
    estimated: bool = False

    def add(self, other: "Saving") -> None:
        self.steps += other.steps
        if other.tokens is not None:
            self.tokens = (self.tokens or 0) + other.tokens
        if other.usd is not None:
            self.usd = (self.usd or 0) + other.usd
        self.estimated |= other.estimated


@dataclass
class Loop:
    """One loop, and the steps of its note and its stop, counted from 0."""

    finding: Finding
    noted_at: int
    stopped_at: int | None = None
    recovered_at: int | None = None  # where the agent made progress by itself after the stop
    saved: Saving = field(default_factory=Saving)


@dataclass
class Verdict:
    steps: int = 0
    inherited: int = 0  # steps that were counted in an earlier transcript
    unjudged: int = 0  # steps whose results the log leaves out
    loops: list[Loop] = field(default_factory=list)
    notes: list[int] = field(default_factory=list)
    stops: list[int] = field(default_factory=list)


class SeenReplies:
    """Remembers the replies of every transcript in a scan, as hashes."""

    def __init__(self) -> None:
        self._hashes: set[int] = set()

    def add(self, transcript: Transcript) -> set[int]:
        """Remember a transcript, and return its steps that an earlier one already had.

        A copy has the same content and the same random id. Where ids are missing or mere
        counters, it has the same content and position as in the session that it was forked from.
        """
        inherited, hashes = set(), set()
        for step, reply in enumerate(transcript.replies):
            content = (*reply.texts, *reply.calls)
            ids = (*(call.id for call in reply.calls), reply.id)
            by_id = {hash((id, content)) for id in ids if is_unique(id)}
            in_parent = hash((transcript.forked_from, step, content))
            if by_id & self._hashes or (transcript.forked_from and in_parent in self._hashes):
                inherited.add(step)
            if content:
                hashes |= {*by_id, hash((transcript.id, step, content))}
        self._hashes |= hashes
        return inherited


class _TrackerState(NamedTuple):
    """The tracker after a step, or after a message or compaction that followed that step."""

    step: int
    is_step: bool
    tracker: LoopTracker


def judge(
    transcript: Transcript, inherited: set[int], rules: LoopRules, prices: PriceCatalog
) -> Verdict:
    """Find a transcript's loops. Alarms and savings on `inherited` steps are left out."""
    replies = transcript.replies
    verdict = Verdict(len(replies), len(inherited))
    # A log often ends before its last call's result.
    verdict.unjudged = sum(not reply.can_be_judged for reply in replies[:-1])
    stopped = final_answer_due = False
    for step, is_step, tracker in _replay(transcript, rules):
        finding, was_stopped = tracker.finding, stopped
        stopped = finding is not None and finding.stop

        if finding and tracker.note_due and is_step:
            verdict.notes.append(step)
            verdict.loops.append(Loop(finding, step))
        elif finding and stopped and not was_stopped:
            verdict.stops.append(step)
            last = verdict.loops[-1]
            if last.stopped_at is not None:  # it got out, and fell back in
                verdict.loops.append(last := Loop(finding, last.noted_at))
            last.finding, last.stopped_at = finding, step
            final_answer_due = rules.on_stop == "final_answer"
        elif was_stopped and is_step:
            if not stopped:
                # A last step that differs is usually the run being interrupted.
                if step + 1 < len(replies) and replies[step].can_be_judged:
                    verdict.loops[-1].recovered_at = step
            elif final_answer_due:  # that call would still have been paid for
                final_answer_due = False
            elif step not in inherited:
                verdict.loops[-1].saved.add(_cost(replies[step], prices))
    verdict.notes = [step for step in verdict.notes if step not in inherited]
    verdict.stops = [step for step in verdict.stops if step not in inherited]
    verdict.loops = [
        loop for loop in verdict.loops if (loop.stopped_at or loop.noted_at) not in inherited
    ]
    return verdict


def explain_steps(transcript: Transcript, inherited: set[int], rules: LoopRules) -> list[str]:
    """Return a line for each step: what the model did, its classification and the tally."""
    steps = [item for item in transcript.items if isinstance(item, Step)]
    lines = []
    for step, is_step, tracker in _replay(transcript, rules):
        if is_step:
            calls = ", ".join(f"{action.tool} {action.arguments}" for action in steps[step].actions)
            shown = preview(calls or steps[step].text, _PREVIEW_WIDTH)
            judged = transcript.replies[step].can_be_judged
            outcome = tracker.explain() if judged else "not judged: its result is not logged"
            copied = " (copied from another log)" if step in inherited else ""
            lines.append(f"{shown:{_PREVIEW_WIDTH}}  {outcome}{copied}")
    return lines


def _replay(transcript: Transcript, rules: LoopRules) -> list[_TrackerState]:
    """Feed a transcript to a tracker, which starts afresh wherever the log has a gap.

    A call that is written in a reply's text is judged with the messages that answer it, because
    the proxy gets them in one request.
    """
    states: list[_TrackerState] = []
    tracker, step = LoopTracker(rules), -1
    for item in pair_text_calls(transcript.items):
        is_step = isinstance(item, Step)
        if is_step and step >= 0 and transcript.replies[step].gap_follows:
            tracker = LoopTracker(rules)
            states.append(_TrackerState(step, False, tracker))
        if is_step:
            step += 1
        if is_step and not transcript.replies[step].can_be_judged:
            tracker = LoopTracker(rules)
        else:
            tracker = tracker.after(fingerprint(item, rules))
        states.append(_TrackerState(step, is_step, tracker))
    return states


def _cost(reply: LoggedReply, prices: PriceCatalog) -> Saving:
    summary = reply.summary
    if summary.usage is None:
        return Saving(steps=1)
    bill = prices.bill(reply.provider, summary.model, summary, time.time())
    tokens = sum(usage.input + usage.output for usage in (summary.usage, *summary.extra))
    return Saving(1, tokens, None if bill.unpriced else bill.usd, bill.estimated)

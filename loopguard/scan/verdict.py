"""Play a transcript to a watch, and add up what a stop would have saved."""

import time
from dataclasses import dataclass, field

from loopguard.loops import Finding, LoopRules, LoopTracker, fingerprint
from loopguard.scan.transcript import Transcript
from loopguard.spend.prices import PriceCatalog
from loopguard.steps import Step, ThreadItem
from loopguard.wire.response import ResponseSummary


@dataclass
class Saving:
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
    """Steps count from 0."""

    finding: Finding
    noted_at: int
    stopped_at: int | None = None
    recovered_at: int | None = None  # where the agent made progress by itself after the stop
    saved: Saving = field(default_factory=Saving)


@dataclass
class Verdict:
    steps: int = 0
    loops: list[Loop] = field(default_factory=list)
    notes: list[int] = field(default_factory=list)
    stops: list[int] = field(default_factory=list)


def judge(transcript: Transcript, rules: LoopRules, prices: PriceCatalog) -> Verdict:
    verdict, stopped = Verdict(), False
    total = sum(isinstance(happening, Step) for happening in transcript.thread_items)
    final_answer_due = False
    for is_step, watch in _watched(transcript.thread_items, rules):
        verdict.steps += is_step
        step = verdict.steps - 1
        finding, was_stopped = watch.finding, stopped
        stopped = finding is not None and finding.stop

        if finding and watch.note_due and is_step:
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
                verdict.loops[-1].recovered_at = step if verdict.steps < total else None
            elif final_answer_due:  # that call would still have been paid for
                final_answer_due = False
            else:
                reading = transcript.readings[step] if transcript.readings else None
                verdict.loops[-1].saved.add(_cost(reading, transcript.provider, prices))
    return verdict


def _watched(thread_items: list[ThreadItem], rules: LoopRules) -> list[tuple[bool, LoopTracker]]:
    """The watch after each happening, and whether that was a step.

    A call that is written in a reply is judged with the messages that answer it, as the proxy
    gets them in one request.
    """
    watched: list[tuple[bool, LoopTracker]] = []
    watch = LoopTracker(rules)
    for happening in thread_items:
        is_step = isinstance(happening, Step)
        answers_a_call = watch.exchange is not None and not is_step
        watch = watch.after(fingerprint(happening, rules))
        if answers_a_call:
            watched[-1] = (True, watch)
        else:
            watched.append((is_step, watch))
    return watched


def _cost(reading: ResponseSummary | None, provider: str, prices: PriceCatalog) -> Saving:
    if reading is None or reading.usage is None:
        return Saving(steps=1)
    bill = prices.bill(provider, reading.model, reading, time.time())
    tokens = sum(usage.input + usage.output for usage in (reading.usage, *reading.extra))
    return Saving(1, tokens, None if bill.unpriced else bill.usd, bill.estimated)

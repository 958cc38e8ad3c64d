"""The loop state of one thread, as a pure fold over its fingerprints.

Each step either gains something or stalls. Stalls add up in the tallies of `escalation`. No thread
is stopped that has not had a note and a chance to act on it, and a stop lasts until the thread
learns something or a person speaks.
"""

import msgspec
from msgspec.structs import replace

from loopguard.loops import escalation
from loopguard.loops.detectors import failure, judge_call, repeat, similar, text, wait
from loopguard.loops.escalation import FULL, Horizon, Tally
from loopguard.loops.finding import MAX_EVIDENCE, Finding, summary
from loopguard.loops.fingerprints import CallFingerprint, Fingerprint, Flag, Kind
from loopguard.loops.history import Gain, LastSteps, Past, SeenCall, SeenReply, Stall
from loopguard.loops.parse.replies import SAMPLE_SIZE
from loopguard.loops.settings import WINDOW, LoopRules

_MAX_CALLS = 128
_MAX_REPLIES = 16
_MAX_MESSAGES = 16
# Steps that the model gets to act on a note before a tally may stop it.
_GRACE = 2
# A loop that resumes within this many steps of a note does not need telling again.
_NOTE_LASTS = 8
# After a note, this many new things are a detour. More are progress, and the count starts again.
_DETOUR = 4
_FOOTER_WITNESSES = 2
# In multiples of `slow_step`. Polls further apart count for less, and messages not at all.
_LONG_PAUSE = 6
_SCHEDULED_MINUTES = 5
# How much a stall counts once a second opinion has found the thread healthy.
_WEIGHT_IF_HEALTHY = 0.25
_EMPTY = Tally()
_GAINS = {Gain.NONE: "no gain, no stall", Gain.TRIED: "a new attempt"}


class LoopTracker(msgspec.Struct, frozen=True, gc=False):
    """Immutable, and shares its history with the tracker that it came from."""

    rules: LoopRules
    finding: Finding | None = None
    # True until the next step, since reminders may follow a step in the request that gets the note.
    note_due: bool = False

    step: int = 0
    verdict: Stall | Gain = Gain.NONE  # on the latest step
    recent: tuple[SeenCall, ...] = ()
    replies: tuple[SeenReply, ...] = ()
    messages: tuple[Fingerprint, ...] = ()
    last: Kind = Kind.ASIDE  # of the latest step or message
    at: LastSteps = LastSteps()
    gains: int = 0  # how many steps have brought something new
    sure: Tally = _EMPTY
    doubtful: Tally = _EMPTY
    waiting: Tally = _EMPTY
    noted_at: int = 0  # the step of this loop's first note
    told_to_wait: bool = False  # by the latest new message
    opinion: Fingerprint | None = None

    @property
    def stopped(self) -> bool:
        return self.finding is not None and self.finding.stop

    def after(self, item: Fingerprint) -> "LoopTracker":
        """Return the thread's state after one more step or message."""
        match item.kind:
            case Kind.CALLS:
                return self._after_calls(item)
            case Kind.REPLY:
                return self._after_reply(item)
            case Kind.MESSAGE:
                return self._after_message(item)
            case Kind.COMPACTED:
                return replace(self, at=replace(self.at, compacted=self.step))
            case Kind.CLIENT_WARNING if self.finding and not self.note_due:
                return replace(self, finding=replace(self.finding, stop=True))
            case Kind.OPINION if self.finding and self.finding.in_doubt:
                finding = replace(self.finding, in_doubt=False, remark=item.remark)
                return replace(self, finding=finding, opinion=item)
        return self

    def cleared(self) -> "LoopTracker":
        """Forget every step, but not which messages a script keeps sending."""
        return LoopTracker(self.rules, messages=self.messages, told_to_wait=self.told_to_wait)

    def explain(self) -> str:
        """One line on how the latest step was classified, and where the tallies stand."""
        if isinstance(self.verdict, Stall):
            horizon = escalation.horizons(self.rules)[self.verdict.kind]
            limits = f"note at {horizon.note}, stop at {horizon.stop}"
            what = f"{horizon.detector}: {horizon.meaning} ({limits})"
        else:
            what = _GAINS.get(self.verdict, "new")
        stop = max(self.sure.stop + self.doubtful.stop, self.waiting.stop)
        return f"{what}; tally {min(stop, 1):.0%} of a stop"

    def _after_message(self, message: Fingerprint) -> "LoopTracker":
        earlier = next((m for m in reversed(self.messages) if m.digest == message.digest), None)
        others = [other for other in self.messages if other is not earlier]
        messages = (*others[1 - _MAX_MESSAGES :], message)
        if earlier is None and not message.flags & Flag.SCRIPTED:
            told = bool(message.flags & Flag.ASKS_TO_WAIT)
            return LoopTracker(self.rules, messages=messages, last=Kind.MESSAGE, told_to_wait=told)
        tracker = replace(self, messages=messages, last=Kind.MESSAGE)
        if self.last is not Kind.REPLY or self.stopped:
            return tracker
        if self._is_scheduled(message, earlier):
            return replace(tracker.cleared(), last=Kind.MESSAGE)
        if self.recent and self.recent[-1].step == self.step - 1:
            # It did the work, answered, and is asked again.
            return replace(tracker, at=replace(self.at, asked=self.step), replies=())
        return tracker

    def _is_scheduled(self, message: Fingerprint, earlier: Fingerprint | None) -> bool:
        """Whether enough time has passed to make an old question new, as in a heartbeat."""
        if (message.seconds or 0) >= _LONG_PAUSE * self.rules.slow_step:
            return True
        if message.clock is None or earlier is None or earlier.clock is None:
            return False
        return (message.clock - earlier.clock) % (12 * 60) >= _SCHEDULED_MINUTES

    def _asked_again(self, failed: bool) -> str:
        """The kind of stall for work or an answer that the latest message has brought again."""
        message = self.messages[-1]
        is_prompt = message.seconds is not None and message.seconds < self.rules.slow_step
        if not (failed or is_prompt):
            return "poll" if message.seconds is None else "asked later"
        return "fed back" if message.flags & (Flag.LONG | Flag.SCRIPTED) else "asked again"

    def _after_reply(self, reply: Fingerprint) -> "LoopTracker":
        was_asked = self.last is Kind.MESSAGE and bool(self.messages)
        asked = self._asked_again(failed=False) if was_asked else ""
        seen, stall = text.judge(reply, self.replies, asked)
        is_short = reply.prose and len(reply.prose.sample) < SAMPLE_SIZE
        if stall is None and asked == "fed back" and self.recent and is_short:
            stall = Stall(asked)  # it has tools, is told to go on, and only says a few words
        tracker = replace(
            self,
            step=self.step + 1,
            verdict=Gain.NONE,
            note_due=False,
            replies=(*self.replies[1 - _MAX_REPLIES :], seen),
            last=Kind.REPLY,
        )
        is_talk = not (reply.prose and reply.prose.action)
        if stall and not (is_talk and "text" in self.rules.disable):
            return tracker._stalled(stall, reply.preview)
        if self.recent and not (self.finding and self.finding.detector == "text"):
            return tracker  # a text reply does not clear a loop of calls
        if self.stopped:
            return tracker  # and a forced final answer does not lift its own stop
        return replace(tracker, finding=None, waiting=_EMPTY)

    def _after_calls(self, item: Fingerprint) -> "LoopTracker":
        step, at = self.step + 1, self.at
        gain, stalls, calls = Gain.NONE, [], []
        all_exempt, longest_run = True, 0
        for mark in item.marks:
            seen, verdict = self._judge(self._without_footer(mark) if mark.footer else mark, item)
            calls.append(seen)
            if isinstance(verdict, Stall):
                stalls.append(verdict)
            elif verdict > gain:
                gain = verdict
            if seen.wait:
                at = replace(at, polled=step)
            if wait.lets_time_pass(mark):
                at = replace(at, slept=step)
            if not mark.flags & Flag.EXEMPT:
                all_exempt = False
            longest_run = max(longest_run, seen.stale, seen.failures, seen.reruns)
        if all_exempt and not gain:
            return replace(self, note_due=False, verdict=Gain.NONE)

        recent = (*self.recent, *calls)[-_MAX_CALLS:]
        while recent[0].step <= step - WINDOW:
            recent = recent[1:]
        tracker = replace(
            self, step=step, verdict=gain, note_due=False, recent=recent, last=Kind.CALLS, at=at
        )
        if gain:
            tracker = tracker._gained(gain)
        elif stalls:
            table = escalation.horizons(self.rules)
            worst = min(stalls, key=lambda stall: (table[stall.kind].stop, -stall.count))
            tracker = tracker._stalled(worst, item.preview, item.seconds)
        if longest_run <= self.rules.note_after or tracker.note_due or tracker.stopped:
            return tracker
        return tracker._with_slow_stalls(calls, item.preview)

    def _with_slow_stalls(self, calls: list[SeenCall], preview: str) -> "LoopTracker":
        """Escalate a pattern across steps, each of which looks harmless alone."""
        table = escalation.horizons(self.rules)
        stale = min(seen.stale for seen in calls)
        # A batch never makes a call twice.
        if stale >= table["stale"].note and sum(seen.repeats for seen in self.recent[-stale:]) > 1:
            return self._stalled(Stall("stale", stale), preview)
        thrash = Stall("thrash", max(seen.failures for seen in calls))
        rerun = Stall("rerun", max(seen.reruns for seen in calls))
        for stall in (thrash, rerun):
            if stall.count >= table[stall.kind].note and self.at.changed > self.at.asked:
                return self._stalled(stall, preview)
        return self

    def _without_footer(self, mark: CallFingerprint) -> CallFingerprint:
        """Leave out a last line of numbers that several operations share: it is the client's."""
        assert mark.footer is not None
        shape, body = mark.footer
        witnesses = {
            other.footer[1]: other.operation
            for seen in self.recent
            if (other := seen.mark).footer and other.footer[0] == shape and other.footer[1] != body
        }
        if len(set(witnesses.values()) - {mark.operation}) < _FOOTER_WITNESSES:
            return mark
        return replace(mark, result=body)

    def _judge(self, mark: CallFingerprint, item: Fingerprint) -> tuple[SeenCall, Stall | Gain]:
        """Return what to remember of one call of the next step, and the verdict on it."""
        step, preview = self.step + 1, item.preview
        related = _related(mark, self.recent)
        same = repeat.repeated(mark, related, self.step, self.at) if related else None
        if same is None and self.recent and not self.recent[0].mark.tool and mark.tool:
            same = self._stored_by_an_earlier_version(mark, preview)
            related += [same] if same else []
        if mark.flags & Flag.EXEMPT:  # never a stall, and it hides one only if it brings news
            return SeenCall(step, mark, preview), Gain.NONE if same else Gain.CHANGED

        times, excused = 1, False
        if same:
            times = self._times(same)
            excused = same.excused and times > 1
            # A compaction took the result from the model, so it may read it once more.
            if same.step <= self.at.compacted and not excused and not self.finding:
                return replace(same, step=step, excused=True), Gain.NONE
            if same.step < self.at.asked:
                # Only the first call of each answer counts, and no repeat builds up across answers.
                kind = self._asked_again(failed=bool(mark.flags & Flag.FAILED))
                is_first = self.step == self.at.asked
                return SeenCall(step, mark, preview), Stall(kind) if is_first else Gain.NONE

        noted = self.noted_at > 0
        past = Past(
            self.recent, related, same, times, self.at, self.told_to_wait, item.seconds, noted
        )
        verdict = judge_call(mark, past)
        seen = SeenCall(step, mark, preview, times, excused, self.gains, repeats=same is not None)
        if not isinstance(verdict, Stall):
            seen.gained = verdict is not Gain.NONE
        elif escalation.horizons(self.rules)[verdict.kind].detector == "wait":
            seen.wait = verdict.kind
        elif verdict.kind == "draw":
            seen.times = 1
        if same and min(same.times, seen.times) >= self.rules.note_after:  # it has had its note
            seen.gains = same.gains
        if not seen.wait and (same is None or same.step < self.at.tried):
            seen.failures = failure.failures(mark, related, step)
            seen.reruns = failure.reruns(mark, related)
        if related:
            seen.change, seen.erratic = repeat.movement(mark, repeat.previous(mark, related))
            seen.stale = similar.stale(mark, past, verdict)
        return seen, verdict

    def _stored_by_an_earlier_version(self, mark: CallFingerprint, preview: str) -> SeenCall | None:
        """An older version hashed differently, so match a repeating call by its preview."""
        last = next((seen for seen in reversed(self.recent) if seen.preview == preview), None)
        if last is None or last.mark.tool or last.times < 2:
            return None
        outcome = Flag.FAILED | Flag.PENDING
        return last if last.mark.flags & outcome == mark.flags & outcome else None

    def _times(self, same: SeenCall) -> int:
        """How often a call has now had the result that it had in `same`."""
        if same.step >= self.at.tried:
            return same.times + 1
        if same.times >= self.rules.note_after and self.gains - same.gains <= _DETOUR:
            # The loop goes on, but a look after a change is not counted.
            return same.times + 1 if same.step >= self.at.changed else same.times
        return 1

    def _gained(self, gain: Gain) -> "LoopTracker":
        step = self.step
        worked = gain is not Gain.TRIED
        at = replace(
            self.at,
            tried=step,
            learned=step if worked else self.at.learned,
            changed=step if gain is Gain.CHANGED else self.at.changed,
        )
        return replace(
            self,
            finding=self.finding if not worked and self.stopped else None,
            at=at,
            replies=(),
            gains=self.gains + 1,
            sure=self.sure.after_gain(self.rules, worked),
            doubtful=_EMPTY if worked else self.doubtful,
            waiting=_EMPTY,
            noted_at=self.noted_at if step - self.noted_at < WINDOW else 0,
            opinion=None if worked else self.opinion,
        )

    def _stalled(self, stall: Stall, preview: str, seconds: float | None = None) -> "LoopTracker":
        """Count the latest step as a stall, and escalate if that is due."""
        horizon = escalation.horizons(self.rules)[stall.kind]
        if horizon.detector in self.rules.disable:
            return self
        tracker = replace(self, verdict=stall)._counted(horizon, seconds)
        tally = tracker._tally(horizon)
        if tally.note < FULL and stall.count < horizon.note:
            return tracker

        since_note = self.step - self.noted_at if self.noted_at else 0
        judged_stuck = self.opinion is not None and bool(self.opinion.flags & Flag.STUCK)
        at_limit = judged_stuck or stall.count * self._weight() >= horizon.stop
        stop = (at_limit and since_note > 0) or (tally.stop >= FULL and since_note >= _GRACE)
        if self.stopped and not stop:
            return tracker
        is_new_loop = stall.count == horizon.note == self.rules.note_after
        note_due = self.finding is None and (is_new_loop or not 0 < since_note < _NOTE_LASTS)
        if stall.kind in ("thrash", "rerun"):
            note_due &= stall.count % horizon.note == 0 or not self.noted_at
        # A long wait that had an early note gets a second one, well before its limit.
        note_due |= horizon.stop == self.rules.max_polls and tally.steps + 1 == horizon.stop // 2
        note_due &= not stop
        finding = tracker._describe(stall, horizon, tally, stop, preview)
        noted_at = self.step if note_due else self.noted_at
        return replace(tracker, finding=finding, note_due=note_due, noted_at=noted_at)

    def across_requests(self, stall: Stall) -> "LoopTracker":
        """Escalate a stall whose count was kept outside the thread."""
        horizon = escalation.horizons(self.rules)[stall.kind]
        if stall.count < horizon.note or horizon.detector in self.rules.disable:
            return self
        stop = stall.count >= horizon.stop
        clause = summary(stall.kind, horizon.detector, stall.count, "one action")
        finding = Finding(
            horizon.detector, stop, stall.count, clause, (), stall.kind, of_session=True
        )
        return replace(self, finding=finding, note_due=not stop)

    def _weight(self) -> float:
        """How much a stall counts."""
        return _WEIGHT_IF_HEALTHY if self.opinion and not self.opinion.flags & Flag.STUCK else 1

    def _counted(self, horizon: Horizon, seconds: float | None) -> "LoopTracker":
        if horizon.tally == "none":
            return self
        weight = self._weight()
        if horizon.tally == "waiting" and seconds:
            weight *= min(_LONG_PAUSE * self.rules.slow_step / seconds, 1)
        tally = getattr(self, horizon.tally).plus(horizon, weight)
        return replace(self, **{horizon.tally: tally})

    def _tally(self, horizon: Horizon) -> Tally:
        """Where the thread stands, for a stall of this kind."""
        if horizon.tally == "none":
            return _EMPTY
        if horizon.tally == "waiting":
            return self.waiting
        sure, doubtful = self.sure, self.doubtful
        return Tally(
            sure.steps + doubtful.steps, sure.note + doubtful.note, sure.stop + doubtful.stop
        )

    def _describe(
        self, stall: Stall, horizon: Horizon, tally: Tally, stop: bool, preview: str
    ) -> Finding:
        # Where several stalls made up the tally, the last one's count would understate it.
        is_mixed = 0 < stall.count < min(horizon.note, 3)
        count = tally.steps if is_mixed else stall.count or tally.steps + 1
        steps = {seen.step: seen.preview for seen in self.recent}
        is_round = horizon.detector in ("cycle", "undo")
        shown = MAX_EVIDENCE if is_round else max(count, tally.steps + 1)
        evidence = tuple(steps.values())[-min(shown, MAX_EVIDENCE) :]
        if self.last is Kind.REPLY and (horizon.tally == "none" or not evidence):
            evidence = (preview,) * min(count, MAX_EVIDENCE)
        return Finding(
            detector=horizon.detector,
            stop=stop,
            count=count,
            summary=summary("mixed" if is_mixed else stall.kind, horizon.detector, count, preview),
            evidence=evidence,
            kind=stall.kind,
            in_doubt=horizon.stop > self.rules.stop_after and not self.opinion,
            remark=self.opinion.remark if self.opinion else "",
        )


def _related(mark: CallFingerprint, recent: tuple[SeenCall, ...]) -> list[SeenCall]:
    """The calls that had its arguments or its answer, newest first."""
    result, outline, gist = mark.result, mark.outline, mark.gist
    values, template = mark.values, mark.template
    return [
        seen
        for seen in reversed(recent)
        if (other := seen.mark).gist == gist
        or other.values == values
        or other.result == result
        or other.template == template
        or other.outline == outline
    ]

"""The loop state of one thread, as a pure fold over its prints.

Each step either gains something or stalls. A stall adds one to the thread's score, and its weight
to the proof; a gain takes one from each. The score earns a note and the proof a stop, unless a
detector's own count gets there first. No thread is stopped that has not had a note.
"""

import dataclasses

import msgspec
from msgspec.structs import replace

from loopguard.loops import exchanges
from loopguard.loops.detectors import judge_call, repeat, text
from loopguard.loops.finding import Finding, describe
from loopguard.loops.history import Gain, Moments, Past, Sighting, Stall, Statement
from loopguard.loops.prints import Fingerprint, Is, Kind, Mark
from loopguard.loops.settings import WINDOW, LoopRules

_MOST_SIGHTINGS = 128
_MOST_STATEMENTS = 16
_MOST_MESSAGES = 16
# Steps that the model gets to act on a note before the score may stop it.
_GRACE = 2
# A loop that resumes within this many steps of a note does not need telling again.
_NOTE_LASTS = 8
_FOOTER_WITNESSES = 2


class _Exchange(msgspec.Struct, frozen=True, gc=False):
    """A call that was written in a reply. Each message that answers it has it judged anew."""

    before: "LoopTracker"
    mark: Mark  # with as much of the result as has come
    preview: str
    earlier: Mark | None  # the last time that it was made
    noted: bool  # a note was due as of the reply


class LoopTracker(msgspec.Struct, frozen=True, gc=False):
    """Immutable, and shares its history with the watch that it came from."""

    rules: LoopRules
    finding: Finding | None = None
    # True until the next step, since reminders may follow a step in the request that gets the note.
    note_due: bool = False

    step: int = 0
    recent: tuple[Sighting, ...] = ()
    statements: tuple[Statement, ...] = ()
    messages: tuple[int, ...] = ()
    last: Kind = Kind.ASIDE
    at: Moments = Moments()
    gains: int = 0
    score: int = 0
    proof: float = 0
    polls: int = 0
    misses: int = 0
    noted_at: int = 0  # the step of the note that began this trouble
    told_to_wait: bool = False
    exchange: _Exchange | None = None

    def after(self, print: Fingerprint) -> "LoopTracker":
        match print.kind:
            case Kind.CALLS:
                return self._next_step()._after_calls(print)
            case Kind.REPLY if print.marks and self._calls_in_writing():
                return self._next_step()._after_written_call(print)
            case Kind.REPLY:
                return self._next_step()._after_reply(print)
            case Kind.MESSAGE if self.exchange and print.marks:
                return self._after_observation(print, self.exchange)
            case Kind.MESSAGE:
                return self._after_message(print)
            case Kind.COMPACTED:
                return replace(self, at=replace(self.at, compacted=self.step))
            case Kind.CLIENT_WARNING if self.finding and not self.note_due:
                return replace(self, finding=dataclasses.replace(self.finding, stop=True))
        return self

    def cleared(self) -> "LoopTracker":
        """Forget every step, but not which messages a script keeps sending."""
        return LoopTracker(self.rules, messages=self.messages, told_to_wait=self.told_to_wait)

    def _next_step(self) -> "LoopTracker":
        is_open = self.note_due or self.exchange
        return replace(self, note_due=False, exchange=None) if is_open else self

    def _calls_in_writing(self) -> bool:
        """From an agent that has real tools, a command in a reply is advice."""
        has_tools = self.recent and not self.recent[-1].mark.flags & Is.WRITTEN
        return self.last is Kind.MESSAGE and not has_tools

    def _after_written_call(self, reply: Fingerprint) -> "LoopTracker":
        """A verdict belongs to a step, so until its result comes, the last one stands in."""
        mark = reply.marks[0]
        earlier = next((s.mark for s in reversed(self.recent) if s.mark.call == mark.call), None)
        watch = (
            self._after_calls(Fingerprint(Kind.CALLS, reply.preview, (earlier,)))
            if earlier
            else self
        )
        exchange = _Exchange(self, mark, reply.preview, earlier, watch.note_due)
        return replace(watch, last=Kind.REPLY, exchange=exchange)

    def _after_observation(self, message: Fingerprint, exchange: _Exchange) -> "LoopTracker":
        before, mark = exchange.before, exchanges.answered(exchange.mark, message.marks[0])
        exchange = replace(exchange, mark=mark)
        if exchanges.is_the_start_of(mark, exchange.earlier):
            return replace(self, last=Kind.MESSAGE, exchange=exchange)
        watch = before._after_calls(Fingerprint(Kind.CALLS, exchange.preview, (mark,)))
        if watch.note_due and not exchange.noted:  # it is left to the next step
            watch = replace(watch, finding=None, note_due=False, noted_at=before.noted_at)
        messages = self.messages
        if self._is_new(message):
            messages = self._messages_with(message)
            if watch.gains > before.gains:
                # It may be a person's. The steps stay, since one of them may be a launch.
                watch = replace(watch, finding=None, score=0, proof=0, noted_at=0)
        return replace(watch, messages=messages, last=Kind.MESSAGE, exchange=exchange)

    def _is_new(self, message: Fingerprint) -> bool:
        return message.digest not in self.messages and not message.flags & Is.SCRIPTED

    def _messages_with(self, message: Fingerprint) -> tuple[int, ...]:
        return (*self.messages[1 - _MOST_MESSAGES :], message.digest)

    def _after_message(self, message: Fingerprint) -> "LoopTracker":
        if self._is_new(message):
            return LoopTracker(
                self.rules,
                messages=self._messages_with(message),
                last=Kind.MESSAGE,
                told_to_wait=bool(message.flags & Is.ASKS_TO_WAIT),
            )
        used_tools = self.recent and self.recent[-1].step == self.step - 1
        is_looping = self.finding and (self.finding.stop or self.finding.detector != "wait")
        if self.last is Kind.REPLY and used_tools and not is_looping:
            # It did the work, answered, and is asked again: that is a poll, by a person or not.
            at = replace(self.at, asked=self.step)
            return replace(self, at=at, statements=(), score=0, proof=0, last=Kind.MESSAGE)
        return replace(self, last=Kind.MESSAGE)

    def _after_reply(self, reply: Fingerprint) -> "LoopTracker":
        statement, stall = text.judge(reply, self.statements, self.last is Kind.MESSAGE, self.rules)
        statements = (*self.statements[1 - _MOST_STATEMENTS :], statement)
        watch = replace(self, step=self.step + 1, statements=statements, last=Kind.REPLY)
        if stall and "text" not in self.rules.disable:
            return watch._stalled(stall, reply.preview)
        # Words do not end a loop of calls, and a forced final answer does not lift its own stop.
        if self.finding and self.finding.detector == "text" and not self.finding.stop:
            return replace(watch, finding=None)
        return watch

    def _after_calls(self, print: Fingerprint) -> "LoopTracker":
        step = self.step + 1
        gain, stalls, sightings, flags, polled = Gain.NONE, [], [], 0, False
        for mark in print.marks:
            if mark.flags & Is.EXEMPT:
                continue
            sighting, verdict = self._judge(self._less_footer(mark), step, print.preview)
            sightings.append(sighting)
            flags |= mark.flags
            polled |= sighting.polls
            if isinstance(verdict, Stall):
                stalls.append(verdict)
            elif verdict > gain:
                gain = verdict
        if not sightings:
            return self._after_exempt(print)

        recent = (*self.recent, *sightings)[-_MOST_SIGHTINGS:]
        expired = 0
        while recent[expired].step <= step - WINDOW:
            expired += 1
        slept = flags & (Is.WAITS | Is.PENDING) or (polled and flags & Is.MAY_SLEEP)
        at = replace(self.at, slept=step) if slept else self.at
        if polled:
            at = replace(at, polled=step)
        watch = replace(
            self,
            step=step,
            recent=recent[expired:],
            last=Kind.CALLS,
            at=at,
            misses=self.misses + bool(flags & Is.NOTHING),
        )
        if gain >= Gain.TRIED:
            return watch._gained(gain)
        if gain is Gain.WAITED:
            # A sleep between two polls is part of the same wait.
            just_slept = self.recent and self.recent[-1].mark.flags & Is.SLEEP
            between_polls = flags & Is.SLEEP and not just_slept
            return watch if between_polls else watch._polled(print.preview)
        if stalls:
            worst = max(stalls, key=lambda stall: (stall.stop, stall.note, stall.weight))
            return watch._stalled(worst, print.preview)
        return watch

    def _after_exempt(self, print: Fingerprint) -> "LoopTracker":
        """An exempt tool is never a stall. Neither can it hide one, unless it brings news."""
        step = self.step + 1
        known = {(seen.mark.call, seen.mark.result) for seen in self.recent}
        news = [mark for mark in print.marks if (mark.call, mark.result) not in known]
        if not news:
            return self
        recent = (*self.recent, *(Sighting(step, mark, print.preview) for mark in news))
        watch = replace(self, step=step, recent=recent[-_MOST_SIGHTINGS:], last=Kind.CALLS)
        return watch._gained(Gain.CHANGED)

    def _less_footer(self, mark: Mark) -> Mark:
        """A counter that ends the results of several operations is the client's, and no news."""
        if mark.footer is None:
            return mark
        shape, body = mark.footer
        others = (seen.mark for seen in self.recent)
        operations = {m.operation for m in others if m.footer and m.footer[0] == shape}
        if len(operations - {mark.operation}) < _FOOTER_WITNESSES:
            return mark
        return replace(mark, result=body ^ mark.call, outline=body ^ mark.call)

    def _judge(self, mark: Mark, step: int, preview: str) -> tuple[Sighting, Stall | Gain]:
        result, gist, values = mark.result, mark.gist, mark.values
        related = [
            seen
            for seen in reversed(self.recent)
            if (other := seen.mark).gist == gist or other.values == values or other.result == result
        ]
        same = repeat.last_time(mark, related, self.step)
        past = Past(self.recent, related, same, self.at, self.gains, self.misses, self.told_to_wait)
        if same is None:
            first = Sighting(step, mark, preview, gains=self.gains)
            return first, judge_call(mark, past, self.rules)

        times = repeat.times(past, self.rules)
        excused = same.excused and times > 1
        # A compaction took the result from the model, so it may read it once more.
        if same.step <= self.at.compacted and not excused and not self.finding:
            return replace(same, step=step, excused=True), Gain.NONE
        verdict = judge_call(mark, past, self.rules)
        polls = verdict.detector == "wait" if isinstance(verdict, Stall) else verdict is Gain.WAITED
        gains = same.gains if min(same.times, times) >= self.rules.note_after else self.gains
        return Sighting(step, mark, preview, times, excused, gains, polls), verdict

    def _gained(self, gain: Gain) -> "LoopTracker":
        step, at = self.step, self.at
        worked = gain >= Gain.LEARNED
        stopped = self.finding is not None and self.finding.stop
        return replace(
            self,
            finding=self.finding if stopped and not worked else None,
            at=replace(
                at,
                tried=step,
                learned=step if worked else at.learned,
                changed=step if gain is Gain.CHANGED else at.changed,
            ),
            statements=(),
            gains=self.gains + 1,
            score=max(self.score - 1, 0),
            proof=max(self.proof - 1, 0),
            polls=0,
            misses=0 if worked else self.misses,
            noted_at=self.noted_at if step - self.noted_at < WINDOW else 0,
        )

    def _polled(self, preview: str) -> "LoopTracker":
        watch = replace(self, polls=self.polls + 1)
        count, limit = watch.polls + 1, self.rules.max_polls  # the first look was news
        if count < limit // 2 or "wait" in self.rules.disable:
            return watch
        stall = Stall("wait", count, 0, note=True, stop=count >= limit, scored=False)
        return watch._stalled(stall, preview)

    def _stalled(self, stall: Stall, preview: str) -> "LoopTracker":
        rules = self.rules
        # Capped, so that a thread which recovers is soon trusted again.
        score = min(self.score + stall.scored, rules.stop_after + 1)
        proof = min(self.proof + stall.weight, rules.stop_after)
        watch = replace(self, score=score, proof=proof)
        if not (stall.note or (stall.scored and score >= rules.note_after)):
            return watch

        since_note = self.step - self.noted_at if self.noted_at else 0
        proven = stall.weight > 0 and proof >= rules.stop_after - 1 and since_note >= _GRACE
        stop = (stall.stop and since_note > 0) or proven
        if self.finding and self.finding.stop and not stop:
            return watch
        new_loop = stall.note and stall.count == rules.note_after
        note_due = self.finding is None and (new_loop or not 0 < since_note < _NOTE_LASTS)
        # A wait that was doubted early is told again, well before its limit.
        note_due |= stall.detector == "wait" and stall.count == rules.max_polls // 2
        note_due &= not stop
        return replace(
            watch,
            finding=describe(stall, stop, score, preview, self.recent),
            note_due=note_due,
            noted_at=self.step if note_due else self.noted_at,
        )

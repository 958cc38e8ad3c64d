"""Finds the loops that no single thread shows, from what has passed through this replica.

Each of them starts afresh with every request, so the history that a request carries is no help:
a request that is sent again after each empty reply, threads that keep opening each other, a history
that is only a summary, and an agent with tools that rebuilds its one message. The state is in
memory only, and expires.
"""

import json
import threading
from dataclasses import dataclass, field

from cachetools import TTLCache
from msgspec.structs import replace

from loopguard.loops import Fingerprint, LoopRules, LoopTracker, fingerprint
from loopguard.loops.history import Stall
from loopguard.steps import Step
from loopguard.wire.response import ResponseSummary

_MAX_SESSIONS = 2_000
# A request that comes again after this long is a scheduled one, and no retry.
_FORGET_SECONDS = 240
# A reply without text that is billed for more than this may be a picture or speech.
_MAX_EMPTY_TOKENS = 250
_MAX_PROBE_TOKENS = 16  # a lower limit is set on purpose, as to warm a cache
_MAX_OPENINGS = 4  # a longer round of prompts is more likely a data set
_MAX_STEPS = 64
_MIN_QUOTE, _MAX_QUOTE = 20, 80  # characters of a reply, to look for in the next prompt


@dataclass(frozen=True, slots=True)
class RequestKey:
    session: tuple[int, str, str]  # its owner, name and attempt
    setting: int  # the model, system prompt and tools
    request: int  # equal for the same bytes
    opening: int | None  # for a thread's first request: who is asked what, counters aside


@dataclass(frozen=True, slots=True)
class FinishedTurn:
    reply: ResponseSummary
    prompt: str  # only if it was wanted
    steps: tuple[Fingerprint, ...]
    tracker: LoopTracker
    alone: bool
    stopped: bool
    resumes: int
    started_at: float
    ended_at: float


@dataclass(slots=True)
class _Session:
    resumes: int = 0
    empty_request: int = 0
    empty_replies: int = 0
    openings: dict[int, int] = field(default_factory=dict)  # how often; the latest is last
    steps: dict[int, None] = field(default_factory=dict)
    ended_at: float = 0
    quote: str = ""
    unanswered: bool = False  # the latest turn opened a thread, and its reply was a tool call
    rebuilt: LoopTracker | None = None
    latest: tuple[int, LoopTracker] | None = None  # of the last turn with tools, by its setting


class SessionLoops:
    def __init__(self, rules: LoopRules) -> None:
        self._rules = rules
        self._sessions: TTLCache[object, _Session] = TTLCache(_MAX_SESSIONS, _FORGET_SECONDS)
        self._lock = threading.Lock()  # large requests are judged in other threads

    def stall(self, key: RequestKey) -> tuple[Stall, int] | None:
        """The stall that this request would continue, and the session's count of resumes."""
        if (session := self._get(key)) is None:
            return None
        if session.empty_request == key.request:
            return Stall("empty reply", session.empty_replies), session.resumes
        if key.opening is None:
            return None
        if (times := session.openings.get(key.opening, 0)) > 1:
            return Stall("handed back", times), session.resumes
        if session.rebuilt and isinstance(session.rebuilt.verdict, Stall):
            return session.rebuilt.verdict, session.resumes
        return None

    def before_compaction(self, key: RequestKey) -> LoopTracker | None:
        """The tracker of the thread that a request with only a summary is likely to continue."""
        session = self._get(key)
        setting, tracker = session.latest if session and session.latest else (None, None)
        is_stopped = tracker and tracker.finding and tracker.finding.stop
        return tracker if setting == key.setting and not is_stopped else None

    def wants_text(self, key: RequestKey) -> bool:
        """Whether `record` will need the prompt and the reply's text."""
        session = self._get(key)
        if session is None:
            return False
        return session.empty_request == key.request or (
            key.opening is not None and session.unanswered
        )

    def record(self, key: RequestKey, turn: FinishedTurn) -> None:
        session = self._get(key)
        if session is None or session.resumes != turn.resumes:
            session = _Session(turn.resumes)
        reply = turn.reply
        is_empty = _looks_empty(reply)
        if session.empty_request == key.request and (is_empty or turn.stopped):
            session.empty_replies += 1
        elif is_empty:
            session.empty_request, session.empty_replies = key.request, 1
        elif session.empty_request == key.request:
            session.empty_request = 0

        if key.opening is None:
            self._record_steps(session, turn.steps)
        else:
            self._record_opening(session, key.opening, turn)
            self._record_action(session, turn)
        session.unanswered = key.opening is not None and bool(reply.calls)
        session.ended_at = turn.ended_at
        if turn.tracker.recent:
            session.latest = key.setting, turn.tracker
        session.quote = reply.text.strip()[:_MAX_QUOTE] if turn.alone else ""
        with self._lock:
            self._sessions[key.session] = session

    def _get(self, key: RequestKey) -> _Session | None:
        with self._lock:
            return self._sessions.get(key.session)

    def _record_steps(self, session: _Session, steps: tuple[Fingerprint, ...]) -> None:
        """Anything that no thread has done yet shows that the session is getting somewhere."""
        session.rebuilt = None
        for step in steps:
            identity = hash((step.digest, *[(mark.call, mark.result) for mark in step.marks]))
            if identity not in session.steps:
                session.openings = dict.fromkeys(session.openings, 1)
                session.steps[identity] = None
                if len(session.steps) > _MAX_STEPS:
                    del session.steps[next(iter(session.steps))]

    def _record_opening(self, session: _Session, opening: int, turn: FinishedTurn) -> None:
        openings = session.openings
        if opening not in openings:
            session.openings = dict.fromkeys([*list(openings)[1 - _MAX_OPENINGS :], opening], 1)
            return
        # Samples of one prompt come together or in parallel. Work that is handed over takes turns.
        takes_turns = next(reversed(openings)) != opening and turn.started_at >= session.ended_at
        was_handed = not turn.alone or (
            len(session.quote) >= _MIN_QUOTE and session.quote in turn.prompt
        )
        openings[opening] = openings.pop(opening) + bool(
            turn.stopped or (takes_turns and was_handed)
        )

    def _record_action(self, session: _Session, turn: FinishedTurn) -> None:
        """For an agent that never returns a call's result, but tells of it in its next prompt."""
        call = turn.reply.calls[0] if turn.reply.calls else None
        tracker = session.rebuilt or LoopTracker(self._rules)
        if turn.stopped and isinstance(stall := tracker.verdict, Stall):
            session.rebuilt = replace(tracker, verdict=Stall(stall.kind, stall.count + 1))
        elif (
            call
            and session.unanswered
            and (call.name in turn.prompt or '"action"' in call.arguments)
        ):
            written = json.dumps({"name": call.name, "arguments": call.arguments})
            text = call.arguments if '"action"' in call.arguments else written
            session.rebuilt = tracker.after(
                fingerprint(Step(text, prompt=turn.prompt), self._rules)
            )
        else:
            session.rebuilt = None


def _looks_empty(reply: ResponseSummary) -> bool:
    """A stream's text is kept only when it is wanted, so it takes the retry to be sure."""
    if reply.text.strip() or reply.calls or reply.usage is None:
        return False
    if reply.refused or reply.error:  # the provider's failure, which a client is right to retry
        return False
    if reply.hit_limit:  # all of it went on reasoning
        return reply.usage.output > _MAX_PROBE_TOKENS
    return reply.usage.output <= _MAX_EMPTY_TOKENS

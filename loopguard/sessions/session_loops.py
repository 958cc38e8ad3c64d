"""Finds the loops that no single thread shows, from what has passed through this replica.

Each of them starts afresh with every request, so the history that a request carries is no help:
a request that is sent again after each empty reply, threads that keep opening each other, a history
that is only a summary, and an agent with tools that rebuilds its one message. The state is in
memory only, and expires.
"""

import json
from collections import OrderedDict
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from loopguard.loops import Fingerprint, LoopTracker, fingerprint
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
_CALL_AND_RESULT = attrgetter("call", "result")

SessionKey = tuple[int, str, str]  # its owner, name and attempt


class RequestKey(msgspec.Struct, frozen=True, gc=False):
    """Hashes by which a request is compared with the others of its session."""

    session: SessionKey
    setting: int  # the model, system prompt and tools
    request: int  # equal for the same bytes
    opening: int | None  # for a thread's first request: who is asked what, counters aside


class FinishedTurn(msgspec.Struct, frozen=True):
    reply: ResponseSummary
    prompt: str  # only of a thread's first request
    steps: tuple[Fingerprint, ...]
    tracker: LoopTracker
    alone: bool
    stopped: bool
    resumes: int
    started_at: float
    ended_at: float


class SessionHistory(msgspec.Struct):
    """What one session's turns have shown since a person last resumed it."""

    resumes: int = 0
    ended_at: float = 0
    empty_request: int = 0  # the last request that got an empty reply, and how often it did
    empty_replies: int = 0
    # How often each opening has come, and hashes of the steps of all threads. The latest is last.
    openings: dict[int, int] = msgspec.field(default_factory=dict)
    steps: dict[int, None] = msgspec.field(default_factory=dict)
    quote: str = ""  # the start of the latest reply, if its call had neither tools nor history
    unanswered: bool = False  # the latest turn opened a thread, and its reply was a tool call
    rebuilt: LoopTracker | None = None  # of an agent that rebuilds its one message
    latest: tuple[int, LoopTracker] | None = None  # of the last turn with tools, by its setting

    def stall(self, key: RequestKey) -> Stall | None:
        """The stall that this request would continue."""
        if self.empty_request == key.request:
            return Stall("empty reply", self.empty_replies)
        if key.opening is None:
            return None
        if (times := self.openings.get(key.opening, 0)) > 1:
            return Stall("handed back", times)
        rebuilt = self.rebuilt
        return rebuilt.verdict if rebuilt and isinstance(rebuilt.verdict, Stall) else None

    def before_compaction(self, key: RequestKey) -> LoopTracker | None:
        """The tracker of the thread that a request with only a summary is likely to continue."""
        if self.latest is None:
            return None
        setting, tracker = self.latest
        return tracker if setting == key.setting and not tracker.stopped else None

    def wants_text(self, key: RequestKey) -> bool:
        """Whether `add` will need the prompt and the reply's text."""
        return self.empty_request == key.request or (self.unanswered and key.opening is not None)

    def add(self, key: RequestKey, turn: FinishedTurn) -> None:
        reply = turn.reply
        is_empty = _looks_empty(reply)
        if self.empty_request == key.request:
            if is_empty or turn.stopped:
                self.empty_replies += 1
            else:
                self.empty_request = 0
        elif is_empty:
            self.empty_request, self.empty_replies = key.request, 1

        if key.opening is None:
            self._add_steps(turn.steps)
            self.rebuilt, self.unanswered = None, False
        else:
            self._add_opening(key.opening, turn)
            self.rebuilt = self._rebuilt_after(turn)
            self.unanswered = bool(reply.calls)
        self.ended_at = turn.ended_at
        if turn.tracker.recent:
            self.latest = key.setting, turn.tracker
        self.quote = reply.text.strip()[:_MAX_QUOTE] if turn.alone else ""

    def _add_steps(self, steps: tuple[Fingerprint, ...]) -> None:
        """Anything that no thread has done yet shows that the session is getting somewhere."""
        for step in steps:
            identity = hash((step.digest, *map(_CALL_AND_RESULT, step.marks)))
            if identity not in self.steps:
                self.openings = dict.fromkeys(self.openings, 1)
                self.steps[identity] = None
                if len(self.steps) > _MAX_STEPS:
                    del self.steps[next(iter(self.steps))]

    def _add_opening(self, opening: int, turn: FinishedTurn) -> None:
        openings = self.openings
        if opening not in openings:
            self.openings = dict.fromkeys([*list(openings)[1 - _MAX_OPENINGS :], opening], 1)
            return
        # Samples of one prompt come together or in parallel. Work that is handed over takes turns.
        takes_turns = next(reversed(openings)) != opening and turn.started_at >= self.ended_at
        is_quoted = len(self.quote) >= _MIN_QUOTE and self.quote in turn.prompt
        was_handed_back = turn.stopped or (takes_turns and (is_quoted or not turn.alone))
        times = openings.pop(opening)
        openings[opening] = times + 1 if was_handed_back else times

    def _rebuilt_after(self, turn: FinishedTurn) -> LoopTracker | None:
        """For an agent that never returns a call's result, but tells of it in its next prompt."""
        tracker = self.rebuilt or LoopTracker(turn.tracker.rules)
        if turn.stopped and isinstance(stall := tracker.verdict, Stall):
            return replace(tracker, verdict=Stall(stall.kind, stall.count + 1))
        if not (self.unanswered and turn.reply.calls):
            return None
        call = turn.reply.calls[0]
        if '"action"' in call.arguments:
            text = call.arguments
        elif call.name in turn.prompt:
            text = json.dumps({"name": call.name, "arguments": call.arguments})
        else:
            return None
        return tracker.after(fingerprint(Step(text, prompt=turn.prompt), tracker.rules))


class SessionLoops:
    """The histories of recent sessions. Any thread may `find`; only the event loop may `record`."""

    def __init__(self) -> None:
        # Oldest first. A `TTLCache` needs a lock for reads, and is many times slower.
        self._sessions: OrderedDict[SessionKey, SessionHistory] = OrderedDict()

    def find(self, key: RequestKey, now: float) -> SessionHistory:
        history = self._sessions.get(key.session)
        return history if history and now - history.ended_at < _FORGET_SECONDS else SessionHistory()

    def record(self, key: RequestKey, turn: FinishedTurn) -> None:
        sessions = self._sessions
        history = self.find(key, turn.ended_at)
        if history.resumes != turn.resumes:
            history = SessionHistory(turn.resumes)
        history.add(key, turn)
        sessions[key.session] = history
        sessions.move_to_end(key.session)
        expired = turn.ended_at - _FORGET_SECONDS
        while len(sessions) > _MAX_SESSIONS or next(iter(sessions.values())).ended_at < expired:
            sessions.popitem(last=False)


def _looks_empty(reply: ResponseSummary) -> bool:
    """A stream's text is kept only when it is wanted, so it takes the retry to be sure."""
    if reply.calls or reply.text.strip() or reply.usage is None:
        return False
    if reply.refused or reply.error:  # the provider's failure, which a client is right to retry
        return False
    if reply.hit_limit:  # all of it went on reasoning
        return reply.usage.output > _MAX_PROBE_TOKENS
    return reply.usage.output <= _MAX_EMPTY_TOKENS

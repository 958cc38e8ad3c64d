"""Turns, and the links by which a later request finds the one that it extends.

The turns of a session form a tree: a retry or a fork is a second child. Each turn carries the
loop state after its own steps, so nothing is counted twice and siblings never mix.
"""

import msgspec
import sqlalchemy as sa
from xxhash import xxh3_64_intdigest

from loopguard.loops import Fingerprint, LoopRules, LoopTracker
from loopguard.sessions.session_loops import SessionLoops
from loopguard.store import turns
from loopguard.store.ledger import Ledger
from loopguard.store.records import Call
from loopguard.store.unit_of_work import Prefetch
from loopguard.wire.apis.base import Entry
from loopguard.wire.response import ToolCall

LinkKey = tuple[int, int]
# The cache has two generations. When the young one has this many keys, the old one is dropped.
# They are plain dicts because the ledger's thread reads them: a cachetools cache would need a lock.
_GENERATION = 5_000


class TurnRecord(msgspec.Struct, array_like=True):
    """What the ledger keeps of a turn. Add fields only at the end, with defaults."""

    session: str  # its name
    parent: str = ""
    fingerprints: tuple[Fingerprint, ...] = ()
    items: int = 0
    chain: int = 0
    pieces: bytes = b""
    model: str = ""  # as asked for
    alone: bool = False  # it had neither tools nor history
    resumes: int = 0  # the session's count, when it was judged
    cleared: bool = False  # by a person, after its steps
    note_due: bool = False  # for the next request, if this one was alone
    stopped: bool = False  # its thread has been given its stop
    counted: bool = False  # its usage is the provider's own figure
    calls: tuple[ToolCall, ...] = ()  # of a stored reply, with previews for arguments
    denied: bool = False  # the provider is still owed those calls' results, and we owe them
    called: int = 0  # the link of its reply's first tool call
    prompts: tuple[bytes, ...] = ()  # sketches of the latest, if it was alone
    stands_for: str = ""  # we answered it ourselves, and this is the provider's latest reply
    stored_tokens: int = 0  # the size of the history that the provider held before it


encode_record = msgspec.msgpack.Encoder().encode
decode_record = msgspec.msgpack.Decoder(TurnRecord).decode


class Turn(msgspec.Struct):
    """A call in memory: its row, its record, and its thread's loop state after it."""

    call: Call
    record: TurnRecord
    tracker: LoopTracker
    reply: Entry | None = None  # of a stored reply, which the next request will lack
    stops: int = 0  # how often this very request has been answered with the stop
    twin: str = ""  # another run's turn, which looked the same
    extended: bool = False
    released_at: float = 0  # when its reply reached the agent, if it waited for approval

    @property
    def history_tokens(self) -> int:
        """A turn that the provider never took leaves the stored history as it was."""
        return self.record.stored_tokens if self.call.state == "void" else self.call.tokens


def link_key(scope: int, *parts: object) -> LinkKey:
    """Links are stored, so this hash must never change. It has 63 bits, to fit a column."""
    return scope, xxh3_64_intdigest(repr(parts).encode(errors="replace")) >> 1


def link_scope(*parts: str) -> int:
    return xxh3_64_intdigest("\n".join(parts).encode(errors="replace")) >> 1


class TurnCache:
    """Recent turns in memory, and the rest rebuilt from the ledger."""

    def __init__(self, ledger: Ledger, rules: LoopRules) -> None:
        self.rules = rules
        self.session_loops = SessionLoops()
        self._ledger = ledger
        self._young: dict[LinkKey | str, Turn] = {}
        self._old: dict[LinkKey | str, Turn] = {}

    def recall(self, key: LinkKey | str) -> Turn | None:
        return self._young.get(key) or self._old.get(key)

    def remember(self, turn: Turn, keys: list[LinkKey]) -> None:
        if len(self._young) > _GENERATION:
            self._old, self._young = self._young, {}
        self._young[turn.call.id] = turn
        for key in keys:
            self._young[key] = turn

    async def look_up(self, keys: list[LinkKey]) -> dict[LinkKey, str]:
        """The ids of the turns behind these links. Memory has those that are still in flight."""
        found = {key: turn.call.id for key in keys if (turn := self.recall(key))}
        if keys and not self._ledger.down:
            for key, call_id in await self._ledger.run(lambda work: work.links(keys), Prefetch()):
                found[key] = max(call_id, found.get(key, ""))
        return found

    async def load(self, call_id: str) -> Turn | None:
        if known := self.recall(call_id):
            return known
        ancestry = await self._ledger.run(lambda work: self._ancestry(work.connection, call_id))
        if not ancestry:
            return None
        ancestor = self.recall(ancestry[-1][1].parent)
        tracker = ancestor.tracker if ancestor else LoopTracker(self.rules)
        for _, record in reversed(ancestry):
            for seen in record.fingerprints:
                tracker = tracker.after(seen)
            tracker = tracker.cleared() if record.cleared else tracker
        call, record = ancestry[0]
        reply = Entry("assistant", calls=list(record.calls)) if record.calls else None
        turn = Turn(call, record, tracker, reply)
        self.remember(turn, [])
        return turn

    def _ancestry(self, connection: sa.Connection, call_id: str) -> list[tuple[Call, TurnRecord]]:
        """A turn and its ancestors, back to one in memory or as far as the detectors look."""
        first = turns.find(connection, call_id)
        calls = {call_id: first} if first else {}
        ancestry: list[tuple[Call, TurnRecord]] = []
        fingerprints = 0
        batch = 8  # an ancestor in memory is usually near, so read few rows at first
        while (call := calls.get(call_id)) and call.memo and fingerprints < self.rules.memory:
            record = decode_record(call.memo)
            ancestry.append((call, record))
            fingerprints += max(len(record.fingerprints), 1)
            call_id = record.parent
            if not call_id or self.recall(call_id):
                break
            if call_id not in calls:
                calls |= {c.id: c for c in turns.in_thread_of(connection, call, call_id, batch)}
                batch = self.rules.memory
        return ancestry

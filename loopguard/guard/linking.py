"""Which session and thread a request belongs to, and which turn it extends."""

import contextlib
import os
import time
from dataclasses import dataclass, field

from xxhash import xxh3_64_hexdigest

from loopguard.guard.targets import NAME
from loopguard.guard.turns import LinkKey, Turn, Turns, link_key, link_scope
from loopguard.store.book import Wants
from loopguard.store.ledger import Ledger, LedgerDown
from loopguard.store.records import Caller
from loopguard.wire.api import ConversationApi
from loopguard.wire.clients import Client
from loopguard.wire.reading import Reading
from loopguard.wire.request import UNIQUE_ID_LENGTH, Request

POOL_IDLE_SECONDS = 600
ALONE = "-"  # the thread of calls with neither tools nor history
# A request's parent is looked for before each of its last few replies.
_REPLIES_TRIED = 4
_MOST_POOLS = 10_000


@dataclass(slots=True)
class Lineage:
    session: str  # its name
    thread: str
    scope: int  # of its links
    owner: int  # the scope of links that hold across sessions
    alone: bool = False
    parent: Turn | None = None
    start: int = 0  # the first item that the parent did not have
    extends: bool = False  # what comes before `start` is the parent's request, unchanged
    compacted: bool = False
    same: Turn | None = None  # an earlier try of this very request
    keys: list[LinkKey] = field(default_factory=list)  # by which this turn will be found

    @property
    def alone_key(self) -> LinkKey:
        return link_key(self.owner, "alone", self.session)

    def reply_keys(self, request: Request, reading: Reading) -> list[LinkKey]:
        keys = []
        if reading.id and request.options.stored:
            keys.append(link_key(self.owner, "reply", reading.id))
        if reading.calls and reading.calls[0].id:
            keys.append(link_key(self.scope, "call", reading.calls[0].id))
        return keys


def _usable(name: str) -> str:
    return (
        name
        if not name or NAME.fullmatch(name)
        else xxh3_64_hexdigest(name.encode(errors="replace"))
    )


def _new_name() -> str:
    return "auto-" + os.urandom(5).hex()


class Linker:
    def __init__(self, ledger: Ledger, turns: Turns) -> None:
        self._ledger, self.turns = ledger, turns
        self._pools: dict[int, tuple[str, float]] = {}

    async def stored_reply(self, caller: Caller, reply_id: str) -> Turn | None:
        return await self._by_link(link_key(link_scope(caller.key_id), "reply", reply_id))

    async def link(
        self, request: Request | None, client: Client, named: str, caller: Caller, credential: str
    ) -> Lineage:
        owner = link_scope(caller.key_id)
        keys: list[LinkKey] = []
        if not named and client.parent:
            # A nested sub-agent names only the sub-agent above it.
            above = await self._by_link(link_key(owner, "member", client.parent))
            named = above.memo.session if above else _usable(client.parent)
            keys.append(link_key(owner, "member", client.session))
        named = named or _usable(client.session)
        scope = link_scope(caller.key_id, named or "", "" if named else credential)
        thread = (
            client.thread
            and xxh3_64_hexdigest(f"{client.session} {client.thread}".encode(errors="replace"))[:8]
        )
        lineage = Lineage(named, thread, scope, owner, keys=keys)
        if request is not None and isinstance(request.api, ConversationApi):
            with contextlib.suppress(LedgerDown):  # the request's own history still serves
                await self._link_conversation(request, client, lineage)
        kin = lineage.parent or lineage.same
        lineage.session = named or (kin.memo.session if kin else "")
        if not lineage.session:
            tools = request is not None and request.has_tools
            lineage.session = _new_name() if tools else await self._pool(lineage)
        if lineage.alone and not client.side:
            lineage.parent = await self._by_link(lineage.alone_key)
        return lineage

    async def _by_link(self, key: LinkKey) -> Turn | None:
        known = self.turns.recall(key)
        if known and not self._ledger.database.shared:
            return known
        with contextlib.suppress(LedgerDown):
            found = await self.turns.look_up([key])
            return await self.turns.load(found[key]) if found else None
        return known

    async def _pool(self, lineage: Lineage) -> str:
        """Unlinked calls without tools share a session until their credential falls idle."""
        scope, key = lineage.scope, link_key(lineage.scope, "pool")
        lineage.keys.append(key)
        name, seen_at = self._pools.get(scope, ("", 0.0))
        if time.time() - seen_at > POOL_IDLE_SECONDS:
            name = _new_name()
            with contextlib.suppress(LedgerDown):
                name = await self._stored_pool(key) or name
            raced, seen_at = self._pools.get(scope, ("", 0.0))
            name = raced if time.time() - seen_at <= POOL_IDLE_SECONDS else name
        if len(self._pools) > _MOST_POOLS:
            self._pools.clear()
        self._pools[scope] = (name, time.time())
        return name

    async def _stored_pool(self, key: LinkKey) -> str:
        turn = await self._by_link(key)
        if turn is None:
            return ""
        name = turn.call.session_id
        session = await self._ledger.run(lambda book: book.session(name), Wants((name,)))
        return (
            session.name
            if session and time.time() - session.updated_at <= POOL_IDLE_SECONDS
            else ""
        )

    async def _link_conversation(self, request: Request, client: Client, lineage: Lineage) -> None:
        scope, own_thread, options = lineage.scope, lineage.thread, request.options
        starts = request.reply_starts(_REPLIES_TRIED)
        lineage.alone = not (starts or request.has_tools or request.stateful)
        own = link_key(scope, "chain", own_thread, request.chain())
        lineage.keys.append(own)
        if (tail := request.tail()) is not None:
            lineage.keys.append(link_key(self._tail_scope(lineage), "tail", own_thread, tail))
        lineage.thread = own_thread or (ALONE if lineage.alone else f"{request.root():016x}"[:8])
        latest = link_key(scope, "thread", lineage.thread)
        if options.conversation:
            latest = link_key(lineage.owner, "conversation", options.conversation)
        if not client.side and not lineage.alone and (request.has_tools or not own_thread):
            lineage.keys.append(latest)

        if request.stateful:
            stored = (
                link_key(lineage.owner, "reply", options.previous) if options.previous else latest
            )
            self._adopt(lineage, await self._by_link(stored), request.start, extends=True)
        elif starts:
            await self._find_parent(request, lineage, own_thread, starts, own, latest)
        elif own_thread and request.has_tools and not client.side:
            before = await self._by_link(latest)
            if before and before.memo.items > len(request.marks) - request.start:
                self._adopt(lineage, before, len(request.marks), extends=False)
                lineage.compacted = True
        if starts or request.stateful:
            lineage.same = lineage.same or self.turns.recall(own)
        parent = lineage.parent
        if lineage.same and parent and lineage.same.memo.session != parent.memo.session:
            lineage.same = None  # another run that happens to look the same
        if parent and not own_thread and not parent.memo.alone:
            lineage.thread = parent.call.thread

    def _tail_scope(self, lineage: Lineage) -> int:
        # Not by credential, which a login may renew in mid-run.
        return lineage.scope if lineage.session else lineage.owner

    def _adopt(self, lineage: Lineage, parent: Turn | None, start: int, extends: bool) -> None:
        lineage.parent, lineage.start, lineage.extends = (
            parent,
            start,
            extends and parent is not None,
        )

    async def _find_parent(
        self,
        request: Request,
        lineage: Lineage,
        thread: str,
        starts: list[int],
        own: LinkKey,
        latest: LinkKey,
    ) -> None:
        scope, turns = lineage.scope, self.turns

        def keys_at(start: int) -> tuple[LinkKey, LinkKey, LinkKey]:
            return (
                link_key(scope, "call", request.first_call_id(start)),
                link_key(scope, "chain", thread, request.chain(start)),
                link_key(self._tail_scope(lineage), "tail", thread, request.tail(start)),
            )

        # Nearly always the parent is the turn before, and is in memory. Of several runs with
        # the same history, it is the one whose reply had this tool call.
        chain = request.chain(starts[0])
        called = turns.recall(link_key(scope, "call", request.first_call_id(starts[0])))
        if not (called and called.memo.chain == chain and thread in ("", called.call.thread)):
            called = None
        trusted = lineage.session or not self._ledger.database.shared
        parent = called or (
            turns.recall(link_key(scope, "chain", thread, chain)) if trusted else None
        )
        if parent and parent.call.state != "held":
            return self._adopt(lineage, parent, starts[0], extends=True)

        candidates = [(start, keys_at(start)) for start in starts]
        found = await turns.look_up([own, latest, *(key for _, keys in candidates for key in keys)])
        lineage.same = await turns.load(found[own]) if own in found else None
        size = len(request.marks) - request.start
        for start, keys in candidates:
            called, chained, tailed = [
                await turns.load(found[k]) if k in found else None for k in keys
            ]
            if called and thread not in ("", called.call.thread):
                called = None
            if called and called.memo.chain == request.chain(start):
                return self._adopt(lineage, called, start, extends=True)
            if chained:
                return self._adopt(lineage, chained, start, extends=True)
            # The client trimmed or rewrote what came before. Short ids recur among runs.
            last = request.last_spoken(start)
            unique_tail = lineage.session or (last is not None and request.marks[last].unique)
            unique_call = len(request.first_call_id(start)) >= UNIQUE_ID_LENGTH
            if tailed and not unique_tail and found.get(latest) != tailed.call.id:
                tailed = None
            if parent := tailed or (called if unique_call else None):
                lineage.compacted = size < parent.memo.items
                return self._adopt(lineage, parent, start, extends=False)
        before = await turns.load(found[latest]) if latest in found and not lineage.same else None
        if before and size <= before.memo.items and (lineage.session or size == before.memo.items):
            lineage.compacted = size < before.memo.items
            self._adopt(lineage, before, starts[0], extends=False)
        return None

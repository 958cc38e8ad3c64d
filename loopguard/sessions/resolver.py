"""Works out which session and thread a request belongs to."""

import contextlib
import os
import time

from xxhash import xxh3_64_hexdigest

from loopguard.sessions.lineage import Lineage
from loopguard.sessions.parent_search import ParentSearch
from loopguard.sessions.turn_cache import LinkKey, Turn, TurnCache, link_key, link_scope
from loopguard.store.ledger import Ledger, LedgerDown
from loopguard.store.records import NAME, Caller
from loopguard.store.unit_of_work import Prefetch
from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.clients import ClientInfo
from loopguard.wire.request import Request

POOL_IDLE_SECONDS = 600
ALONE = "-"  # the thread of calls with neither tools nor history
# A request's parent is looked for before each of its last few replies.
_REPLIES_TRIED = 4
_MAX_POOLS = 10_000


def _usable(name: str) -> str:
    return (
        name
        if not name or NAME.fullmatch(name)
        else xxh3_64_hexdigest(name.encode(errors="replace"))
    )


def _new_name() -> str:
    return "auto-" + os.urandom(5).hex()


class SessionResolver:
    def __init__(self, ledger: Ledger, turns: TurnCache) -> None:
        self._ledger, self.turns = ledger, turns
        self._shared = ledger.database.shared
        self._pools: dict[int, tuple[str, float]] = {}

    async def stored_reply(self, caller: Caller, reply_id: str) -> Turn | None:
        return await self._by_link(link_key(link_scope(caller.key_id), "reply", reply_id))

    async def link(
        self,
        request: Request | None,
        client: ClientInfo,
        named: str,
        caller: Caller,
        credential: str,
    ) -> Lineage:
        owner = link_scope(caller.key_id)
        keys: list[LinkKey] = []
        if not named and client.parent:
            # A nested sub-agent names only the sub-agent above it.
            above = await self._by_link(link_key(owner, "member", client.parent))
            named = above.memo.session if above else _usable(client.parent)
            keys.append(link_key(owner, "member", client.session))
        named = named or _usable(client.session)
        scope = link_scope(caller.key_id, named, "" if named else credential, client.attempt)
        thread = (
            client.thread
            and xxh3_64_hexdigest(f"{client.session} {client.thread}".encode(errors="replace"))[:8]
        )
        lineage = Lineage(named, thread, scope, owner, client.attempt, keys=keys)
        side = client.side or request is None or not isinstance(request.api, ConversationApi)
        if request is not None and request.api.history_field:
            with contextlib.suppress(LedgerDown):  # the request's own history still serves
                await self._link_history(request, side, lineage)
        kin = lineage.parent or lineage.same
        lineage.session = named or (kin.memo.session if kin else "")
        if not lineage.session:
            tools = request is not None and request.has_tools
            lineage.session = _new_name() if tools else await self._pool(lineage)
        if lineage.alone and not side:
            lineage.parent = await self._by_link(lineage.alone_key)
        return lineage

    async def _by_link(self, key: LinkKey) -> Turn | None:
        known = self.turns.recall(key)
        if known and not self._shared:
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
        if len(self._pools) > _MAX_POOLS:
            self._pools.clear()
        self._pools[scope] = (name, time.time())
        return name

    async def _stored_pool(self, key: LinkKey) -> str:
        turn = await self._by_link(key)
        if turn is None:
            return ""
        name = turn.call.session_id
        session = await self._ledger.run(lambda work: work.session(name), Prefetch((name,)))
        return (
            session.name
            if session and time.time() - session.updated_at <= POOL_IDLE_SECONDS
            else ""
        )

    async def _link_history(self, request: Request, side: bool, lineage: Lineage) -> None:
        scope, own_thread, options = lineage.scope, lineage.thread, request.options
        starts = request.reply_starts(_REPLIES_TRIED)
        lineage.alone = not (starts or request.has_tools or request.stateful)
        lineage.thread = own_thread or (ALONE if lineage.alone else f"{request.root():016x}"[:8])
        own = lineage.chain_key(own_thread, request.chain())
        latest = link_key(scope, "thread", lineage.thread)
        if options.conversation:
            latest = link_key(lineage.owner, "conversation", options.conversation)
        lineage.keys.append(own)
        if (tail := request.tail()) is not None:
            lineage.keys.append(lineage.tail_key(own_thread, tail))
        if starts and request.api.calls_lack_ids:
            lineage.keys.append(lineage.outline_key(own_thread, request.outline()))
        if not side and not lineage.alone and (request.has_tools or not own_thread):
            lineage.keys.append(latest)

        if request.stateful:
            stored = link_key(lineage.owner, "reply", options.previous)
            parent = await self._by_link(stored if options.previous else latest)
            lineage.follow(parent, request.start, extends=True)
        elif starts:
            search = ParentSearch(self.turns, request, lineage, own_thread)
            if not search.in_memory(starts[0], bool(lineage.session) or not self._shared):
                await search.in_ledger(starts, own, latest)
        elif own_thread and request.has_tools and not side:
            before, size = await self._by_link(latest), len(request.marks) - request.start
            if before and before.memo.items > size:  # nothing is left but a summary
                lineage.follow(before, len(request.marks), extends=False, size=size)
        if starts or request.stateful:
            lineage.same = lineage.same or self.turns.recall(own)
        elif not lineage.session and request.has_tools:
            lineage.twin = self.turns.recall(own)

        if parent := lineage.parent:
            parent.extended = True
            if lineage.same and lineage.same.memo.session != parent.memo.session:
                lineage.twin, lineage.same = lineage.same, None
            if not own_thread and not parent.memo.alone:
                lineage.thread = parent.call.thread

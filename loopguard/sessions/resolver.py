"""Works out which session and thread a request belongs to."""

import asyncio
import contextlib
import time

from xxhash import xxh3_64_hexdigest

from loopguard.sessions import project
from loopguard.sessions.lineage import Lineage
from loopguard.sessions.parent_search import ParentSearch
from loopguard.sessions.pools import Pools, is_idle, new_session_name
from loopguard.sessions.turn_cache import LinkKey, Turn, TurnCache, link_key, link_scope
from loopguard.store.ledger import Ledger, LedgerDown
from loopguard.store.records import NAME, Caller
from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.clients import ClientInfo
from loopguard.wire.request import Request

ALONE = "-"  # the thread of calls with neither tools nor history
# Where a summary is looked for: in this many opening items, and in the longest lines of each.
_SUMMARY_ITEMS, _SUMMARY_LINES, _SUMMARY_SEARCHED = 3, 30, 50_000
# A title call belongs to the session that its client began at most this long before.
_DETACHED_SECONDS = 10
_DETACHED_TRIES, _DETACHED_PAUSE_SECONDS = 10, 0.1


def _hashed(name: str) -> str:
    return xxh3_64_hexdigest(name.encode(errors="replace"))


def _usable(name: str) -> str:
    """Hash a client's id if it cannot be a session's name as it is."""
    return name if not name or NAME.fullmatch(name) else _hashed(name)


class SessionResolver:
    def __init__(self, ledger: Ledger, turns: TurnCache) -> None:
        self._ledger = ledger
        self.turns = turns  # replaced when the loop rules change, so nothing else may keep it
        self._shared = ledger.database.shared
        self._pools = Pools(ledger)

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
        """Find a request's session, thread and parent. `named` is from our URL or header."""
        owner = link_scope(caller.key_id)
        keys: list[LinkKey] = []
        if not named and client.parent:
            # A nested sub-agent names only the sub-agent above it.
            above = await self._by_link(link_key(owner, "member", client.parent))
            named = above.record.session if above else _usable(client.parent)
            keys.append(link_key(owner, "member", client.session))
        if not named and client.detached:
            key = link_key(owner, "installation", client.installation)
            named = await self._latest_of_installation(key)
        named = named or _usable(client.session)
        scope = link_scope(caller.key_id, named, "" if named else credential, client.attempt)
        thread = _hashed(f"{client.session} {client.thread}")[:8] if client.thread else ""
        lineage = Lineage(named, thread, scope, owner, client.attempt, keys=keys)
        side = client.side or request is None or not isinstance(request.api, ConversationApi)
        if request is not None and request.api.history_field:
            await self._link_history(request, side, lineage)
        if not named:
            await self._infer(request, client, lineage)
        if client.project:
            lineage.project = project.from_header(client)
        elif request is not None and request.has_tools and not lineage.extends:
            lineage.project = project.from_prompt(client, request)
        if client.installation and not side and not lineage.parent:
            lineage.keys.append(link_key(owner, "installation", client.installation))
        if lineage.alone and not side:
            lineage.parent = await self._by_link(lineage.alone_key)
        return lineage

    async def _by_link(self, key: LinkKey) -> Turn | None:
        """The latest turn behind a link. With a shared ledger, another replica may have it."""
        known = self.turns.recall(key)
        if known and not self._shared:
            return known
        with contextlib.suppress(LedgerDown):
            found = await self.turns.look_up([key])
            return await self.turns.load(found[key]) if found else None
        return known

    async def _latest_of_installation(self, key: LinkKey) -> str:
        """Name the session that a client has just begun. Its first call may be just behind us."""
        for _ in range(_DETACHED_TRIES):
            turn = await self._by_link(key)
            if turn and time.time() - turn.call.started_at < _DETACHED_SECONDS:
                return turn.record.session
            await asyncio.sleep(_DETACHED_PAUSE_SECONDS)
        return ""

    async def _infer(self, request: Request | None, client: ClientInfo, lineage: Lineage) -> None:
        """Choose the session of a request that names none."""
        has_tools = request is not None and request.has_tools
        lineage.may_summarise = not has_tools and not lineage.alone
        if related := lineage.parent or lineage.same:
            lineage.session = related.record.session
            if lineage.parent and not has_tools:
                self._pools.note_conversation(client.name, lineage)
            return
        if request is not None and request.api.history_field and not lineage.alone:
            with contextlib.suppress(LedgerDown):
                lineage.session = await self._session_before_compaction(request, lineage)
        if not lineage.session and has_tools:
            lineage.session = new_session_name()
        elif not lineage.session:
            lineage.may_summarise = True
            lineage.session = await self._pools.session_for(
                self.turns, request, client.name, lineage
            )

    async def _session_before_compaction(self, request: Request, lineage: Lineage) -> str:
        """Name the session that a request summarises, or whose summary it opens with."""
        opening = link_key(lineage.scope, "opening", request.root())
        if request.has_tools:
            lineage.keys.append(opening)
        keys = [] if request.has_tools else [opening]
        for index in range(request.start, len(request.items))[:_SUMMARY_ITEMS]:
            if (entry := request.entry(index)).role == "user":
                for text in entry.texts[-_SUMMARY_ITEMS:]:
                    keys += lineage.summary_keys(text[:_SUMMARY_SEARCHED], _SUMMARY_LINES)
        found = await self.turns.look_up(keys)
        turn = await self.turns.load(max(found.values())) if found else None
        if turn is None or (is_idle(turn.call.started_at) and not request.reply_starts(1)):
            return ""  # a new task may well quote an old answer
        return turn.record.session

    async def _link_history(self, request: Request, side: bool, lineage: Lineage) -> None:
        """Set a request's thread, find its parent, and list the links that will lead to it."""
        own_thread, options, keys = lineage.thread, request.options, lineage.keys
        starts, stateful = request.reply_starts(1), request.stateful
        lineage.first = not (starts or stateful)
        lineage.alone = lineage.first and not request.has_tools
        lineage.thread = own_thread or (ALONE if lineage.alone else f"{request.root():016x}"[:8])
        own = lineage.chain_key(own_thread, request.chain())
        if options.conversation:
            latest = link_key(lineage.owner, "conversation", options.conversation)
        else:
            latest = link_key(lineage.scope, "thread", lineage.thread)
        keys.append(own)
        if (tail := request.tail()) is not None:
            keys.append(lineage.tail_key(own_thread, tail))
        if starts and request.api.calls_lack_ids:
            keys.append(lineage.outline_key(own_thread, request.outline()))
        if not side and not lineage.alone and (request.has_tools or not own_thread):
            keys.append(latest)

        if stateful:
            stored = link_key(lineage.owner, "reply", options.previous)
            parent = await self._by_link(stored if options.previous else latest)
            lineage.follow(parent, request.start, extends=True)
        elif starts:
            search = ParentSearch(self.turns, request, lineage, own_thread)
            if not search.in_memory(starts[0], bool(lineage.session) or not self._shared):
                try:
                    await search.in_ledger(own, latest)
                except LedgerDown:
                    return  # the request's own history still serves
        elif own_thread and request.has_tools and not side:
            before, size = await self._by_link(latest), len(request.digests) - request.start
            if before and before.record.items > size:  # nothing is left but a summary
                lineage.follow(before, len(request.digests), extends=False, size=size)
        if not lineage.first:
            lineage.same = lineage.same or self.turns.recall(own)
        elif not lineage.session:
            lineage.twin = self.turns.recall(own)

        if parent := lineage.parent:
            parent.extended = True
            if lineage.same and lineage.same.record.session != parent.record.session:
                lineage.twin, lineage.same = lineage.same, None
            if not own_thread and not parent.record.alone:
                lineage.thread = parent.call.thread

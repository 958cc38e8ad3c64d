"""Finds the turn that a request with history extends.

The evidence, best first: all that precedes one of its replies is an earlier request; the reply's
tool call is one that we saw go by; the step before the reply ended an earlier request; without
ids, an earlier request had the same calls, whatever their results; the conversation opens
as a known thread does and has shrunk.
"""

from loopguard.sessions.lineage import Lineage
from loopguard.sessions.turn_cache import LinkKey, Turn, TurnCache
from loopguard.wire.apis.base import is_unique
from loopguard.wire.request import Request


class ParentSearch:
    """Sets the lineage's parent. `thread` is the client's own id for the thread, or empty."""

    def __init__(self, turns: TurnCache, request: Request, lineage: Lineage, thread: str) -> None:
        self._turns, self._request, self._lineage, self._thread = turns, request, lineage, thread

    def in_memory(self, start: int, trusted: bool) -> bool:
        """Try the usual case, in which the parent is cached. Returns whether it was found.

        `trusted` means that no other replica can have a newer turn with the same history.
        """
        recall, chain = self._turns.recall, self._request.chain(start)
        call_keys = self._call_keys(start, chain)
        parent = next(filter(None, map(recall, call_keys)), None)
        if parent and not self._call_is_unique(start):
            parent = self._unextended(parent, like=parent.record.called)
        if parent is None and trusted:
            parent = self._unextended(recall(self._lineage.chain_key(self._thread, chain)))
        if parent is None or parent.call.state == "held" or parent.record.chain != chain:
            return False
        if self._thread in ("", parent.call.thread):
            self._lineage.follow(parent, start, extends=True)
        return self._lineage.parent is not None

    async def in_ledger(self, starts: list[int], own: LinkKey, latest: LinkKey) -> None:
        """Try every kind of evidence, before each of the replies that begin at `starts`."""
        request, lineage = self._request, self._lineage
        size = len(request.marks) - request.start
        candidates = [(start, self._keys(start)) for start in starts]
        every = [own, latest, *(key for _, keys in candidates for key in keys)]
        lacks_ids = request.api.calls_lack_ids
        outlined = (
            [lineage.outline_key(self._thread, request.outline(starts[0]))] if lacks_ids else []
        )
        found = await self._turns.look_up(every + outlined)

        async def load(*keys: LinkKey) -> Turn | None:
            call_id = next((found[key] for key in keys if key in found), None)
            return await self._turns.load(call_id) if call_id else None

        lineage.same = await load(own)
        for start, (chain_key, tail_key, *call_keys) in candidates:
            chained, called = await load(chain_key), await load(*call_keys)
            if called and self._thread not in ("", called.call.thread):
                called = None
            if called and called.record.chain == request.chain(start):
                return lineage.follow(called, start, extends=True)
            # A client that keeps only its last step always seems to extend the first request.
            same_session = chained and called and chained.record.session == called.record.session
            expected = (0, *(key for _, key in call_keys))
            answered_otherwise = chained and same_session and chained.record.called not in expected
            if chained and not answered_otherwise:
                return lineage.follow(self._unextended(chained), start, extends=True)
            tailed = await load(tail_key)
            if tailed and not self._tail_is_unique(start) and found.get(latest) != tailed.call.id:
                tailed = None
            if not (answered_otherwise or self._call_is_unique(start)):
                called = None  # short ids recur among runs
            masked = await load(*outlined) if start == starts[0] else None
            if parent := tailed or called or masked:
                return lineage.follow(parent, start, extends=False, size=size)
        before = None if lineage.same else await load(latest)
        shrunk = before and lineage.session and size < before.record.items
        # With no ids to go by, this is all that shows a window sliding over one conversation.
        slid = before and lacks_ids and size == before.record.items
        if shrunk or (slid and not request.tail()):
            lineage.follow(before, starts[-1 if shrunk else 0], extends=False, size=size)
        return None

    def _call_keys(self, start: int, chain: int) -> list[LinkKey]:
        call = self._request.first_call(start)
        if call is None:
            return []
        keys = [self._lineage.call_key(call, chain)]
        if call.id and self._request.api.calls_lack_ids:  # the client has made one up
            keys.append(self._lineage.call_key(call._replace(id=""), chain))
        return keys

    def _keys(self, start: int) -> list[LinkKey]:
        chain = self._request.chain(start)
        tail_key = self._lineage.tail_key(self._thread, self._request.tail(start))
        return [
            self._lineage.chain_key(self._thread, chain),
            tail_key,
            *self._call_keys(start, chain),
        ]

    def _call_is_unique(self, start: int) -> bool:
        call = None if self._request.api.calls_lack_ids else self._request.first_call(start)
        return call is not None and is_unique(call.id)

    def _tail_is_unique(self, start: int) -> bool:
        last = self._request.last_spoken(start)
        return bool(self._lineage.session) or (
            last is not None and self._request.marks[last].unique
        )

    def _unextended(self, turn: Turn | None, like: int | None = None) -> Turn | None:
        """Among runs with the same history, return the latest turn that nothing has continued.

        One with this request's system prompt and tools comes first, since different programs
        can be given the same task. `like` is the link of the tool call that it must have made.
        """
        if turn is None or not turn.twin:
            return turn
        pieces, fallback = self._request.piece_keys(), None
        candidate: Turn | None = turn
        while candidate:
            spent = candidate.extended or candidate.call.state == "void"
            if not spent and like in (None, candidate.record.called):
                if candidate.record.pieces == pieces:
                    return candidate
                fallback = fallback or candidate
            candidate = self._turns.recall(candidate.twin)
        return fallback or turn

"""Finds the turn that a request with history extends.

The evidence, best first: all that precedes one of its replies is an earlier request; the reply's
tool call is one that we saw go by; the step before the reply ended an earlier request; without
ids, an earlier request had the same calls, whatever their results; the conversation opens
as a known thread does and has shrunk.
"""

import msgspec

from loopguard.sessions.lineage import Lineage
from loopguard.sessions.turn_cache import LinkKey, Turn, TurnCache
from loopguard.wire.apis.base import is_unique
from loopguard.wire.request import Request
from loopguard.wire.response import ToolCall

# A request's parent is looked for before each of its last few replies.
_REPLIES_TRIED = 4


class ParentSearch(msgspec.Struct):
    """Sets the parent of one request's lineage."""

    _turns: TurnCache
    _request: Request
    _lineage: Lineage
    _thread: str  # the client's own id for the thread, or empty

    def in_memory(self, start: int, trusted: bool) -> bool:
        """Try the usual case, in which the parent is cached. Returns whether it was found.

        `trusted` means that no other replica can have a newer turn with the same history.
        """
        recall, chain = self._turns.recall, self._request.chain(start)
        call = self._request.first_call(start)
        parent = next(filter(None, map(recall, self._call_keys(call, chain))), None)
        if parent and not self._is_unique(call):
            parent = self._unextended(parent, like=parent.record.called)
        if parent is None and trusted:
            parent = self._unextended(recall(self._lineage.chain_key(self._thread, chain)))
        if parent is None or parent.call.state == "held" or parent.record.chain != chain:
            return False
        if self._thread not in ("", parent.call.thread):
            return False
        self._lineage.follow(parent, start, extends=True)
        return True

    async def in_ledger(self, own: LinkKey, latest: LinkKey) -> None:
        """Try every kind of evidence, before each of the last few replies.

        `own` is the link of this very request, and `latest` that of its thread's latest turn.
        """
        request, lineage = self._request, self._lineage
        starts = request.reply_starts(_REPLIES_TRIED)
        size = len(request.digests) - request.start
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
            if not (answered_otherwise or self._is_unique(request.first_call(start))):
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

    def _call_keys(self, call: ToolCall | None, chain: int) -> list[LinkKey]:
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
            *self._call_keys(self._request.first_call(start), chain),
        ]

    def _is_unique(self, call: ToolCall | None) -> bool:
        return call is not None and not self._request.api.calls_lack_ids and is_unique(call.id)

    def _tail_is_unique(self, start: int) -> bool:
        last = self._request.last_spoken(start)
        return bool(self._lineage.session) or (
            last is not None and self._request.digests[last].unique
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

"""Replaces a forwarded call's hold with its cost: once, and however the call ends."""

import logging
import time
from typing import Self

from msgspec.structs import replace

from loopguard.guard import billing
from loopguard.guard.flow import Flow
from loopguard.guard.services import Services
from loopguard.guard.writer import Admission
from loopguard.sessions.learning import learn
from loopguard.sessions.turn_cache import Turn, encode_memo
from loopguard.store.accounting import Settlement
from loopguard.store.records import Call, Link
from loopguard.wire.meter import Meter
from loopguard.wire.response import ResponseSummary

log = logging.getLogger("loopguard")


class OpenCall:
    """A call that holds money. Use with `async with`; the relay tells it what it has seen."""

    def __init__(self, services: Services, flow: Flow, admission: Admission) -> None:
        self._services, self._flow, self.admission = services, flow, admission
        twin = admission.call.lineage.twin
        self.turn = Turn(admission.row, admission.record, admission.decision.tracker)
        self.turn.twin = twin.call.id if twin else ""
        self.sent = False  # the provider may have the request
        self.meter: Meter | None = None
        self.streamed = False
        self.settled = False
        self.began = time.monotonic()

    async def __aenter__(self) -> Self:
        self._services.resolver.turns.remember(self.turn, self.admission.call.lineage.keys)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.settle(whole=False)

    async def settle(self, whole: bool = True) -> None:
        """Charge the call, unless that has been done. `whole`: the provider ended the reply."""
        if self.settled:
            return
        self.settled = True
        admission, result, turn = self.admission, self._flow.result, self.turn
        call, turns = admission.call, self._services.resolver.turns
        result.latency = time.monotonic() - self.began
        summary, row = ResponseSummary(), billing.in_full(turn.call)
        keys = list(call.lineage.keys)
        try:
            summary = self.meter.close() if self.meter else summary
            row = self._cost(summary, whole)
            if row.state != "void" and call.request is not None:
                is_turn, is_step = not admission.side, admission.reply_is_step
                keys += learn(turns, turn, call.request, call.lineage, summary, is_turn, is_step)
        except Exception:
            log.exception("A reply could not be metered, so all that it held is charged")
        turn.call = replace(row, status=result.status, memo=encode_memo(turn.memo))
        turns.remember(turn, keys)
        result.usd, result.summary = row.usd, summary
        failed = result.broke_off or result.status >= 400 or summary.refused
        settlement = Settlement(
            turn.call,
            call.lineage.session,
            call.caller,
            links=[Link(scope, key, row.id) for scope, key in keys],
            notes=[] if admission.stored else admission.notes,
            failed=summary.refused,
            provider_failed=failed,
            answered=whole and not failed and call.has_tools and not summary.calls,
        )
        await self._services.settle(settlement, call.periods)

    def _cost(self, summary: ResponseSummary, whole: bool) -> Call:
        held, call, flow = self.turn.call, self.admission.call, self._flow
        if not self.sent or flow.result.status >= 300:
            return billing.void(held)
        if call.request is None or call.bound is None:
            return replace(held, state="settled", ended_at=time.time())
        options = call.request.options
        if summary.usage is not None and summary.final:
            self.turn.memo.counted = True
            prices, provider = self._services.prices, flow.upstream.provider
            return billing.reported(held, summary, prices, provider, options.model)
        if options.background or not (whole or options.stream):
            return billing.in_full(held)
        seconds, capped = time.monotonic() - self.began, self.admission.decision.capped
        if summary.refused:
            return billing.refused(held, call.bound, summary.usage, seconds)
        if capped and whole and summary.usage is None:
            return billing.in_full(held)  # it ran to its end, and may have thought up to its limit
        size = self.meter.size if self.meter else 0
        written = billing.most_written(size, seconds, streamed=self.streamed, cautious=capped)
        return billing.estimated(held, call.bound, summary.usage, written)

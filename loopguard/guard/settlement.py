"""Replaces a forwarded call's hold with its cost: once, and however the call ends."""

import functools
import logging
import time
from typing import Self

from msgspec.structs import replace

from loopguard.guard import billing
from loopguard.guard.flow import Flow
from loopguard.guard.prepare import models_named
from loopguard.guard.services import Services
from loopguard.guard.writer import Admission
from loopguard.policy.decision import Forward
from loopguard.sessions.learning import learn
from loopguard.sessions.turn_cache import Turn, encode_record
from loopguard.spend.bound import CostBound
from loopguard.spend.model_names import is_same_model
from loopguard.spend.output import OutputGauge
from loopguard.store.accounting import Settlement
from loopguard.store.records import Call, Link
from loopguard.units import format_usd
from loopguard.wire.meter import Meter
from loopguard.wire.request import Request
from loopguard.wire.response import ResponseSummary

log = logging.getLogger("loopguard")

# How long a provider takes to notice that we have closed a stream.
CLOSE_SECONDS = 1
# A crowd of calls slows each one. A probe goes alone, so its time says more.
_AT_ONCE_SECONDS, _PROBE_AT_ONCE_SECONDS = 2, 0.4
_SLOW_SECONDS = 4
_GATEWAY_TIMEOUTS = (504, 524, 598)
# After a wait, these too mean that a gateway lost a model that was running.
_GATEWAY_ERRORS = (408, 499, 502, 520)
_MIN_BYTES_PER_TOKEN = 3


class OpenCall:
    """A call that holds money. Use with `async with`; the relay tells it what it has seen."""

    def __init__(
        self, services: Services, flow: Flow, admission: Admission, decision: Forward
    ) -> None:
        self.services, self.flow = services, flow
        self.admission, self.decision = admission, decision
        twin = admission.call.lineage.twin
        self.turn = Turn(admission.row, admission.record, decision.tracker)
        self.turn.twin = twin.call.id if twin else ""
        self.sent = False  # the provider may have the request
        self.meter: Meter | None = None
        self.streamed = False
        self.settled = False
        self.began = time.monotonic()
        self.hold = decision.hold  # as the ledger has it
        bound = admission.call.bound
        self.top_rate = admission.call.top_rate * (bound.choices if bound else 1)
        self._flagged = ""
        self._is_probe = services.outages.is_down(flow.upstream)

    @functools.cached_property
    def gauge(self) -> OutputGauge:
        return OutputGauge(self.top_rate, self.began)

    async def __aenter__(self) -> Self:
        self.services.resolver.turns.remember(self.turn, self.admission.call.lineage.keys)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.settle(whole=False)

    def reply_began(self, meter: Meter, streamed: bool) -> None:
        self.meter, self.streamed = meter, streamed
        if self._is_probe:
            self.services.outages.answering(self.flow.upstream)

    def first_chunk_came(self) -> None:
        self.flow.result.first_chunk = time.monotonic() - self.began

    async def charge_for_now(self) -> None:
        """Charge the whole hold as an estimate, which `settle` may still replace."""
        call = self.admission.call
        settlement = Settlement(self._whole_hold(), call.lineage.session, call.caller)
        await self.services.settle(settlement, call.periods)

    async def settle(self, whole: bool = True) -> None:
        """Charge the call, unless that has been done. `whole`: the provider ended the reply."""
        if self.settled:
            return
        self.settled = True
        admission, result, turn = self.admission, self.flow.result, self.turn
        call, turns = admission.call, self.services.resolver.turns
        result.latency = time.monotonic() - self.began
        keys, row = list(call.lineage.keys), None
        summary = self.meter.reading if self.meter else ResponseSummary()
        self._tell_outages(whole)
        try:
            if self.meter is not None:
                summary = self.meter.close()
            row = self._cost(summary, whole)
            if row.state != "void" and call.request is not None:
                is_turn, is_step = not admission.side, admission.reply_is_step
                keys += learn(turns, turn, call.request, call.lineage, summary, is_turn, is_step)
        except Exception:
            log.exception("A reply could not be metered, so all that it held is charged")
        row = row or self._whole_hold()
        turn.call = replace(row, status=result.status, memo=encode_record(turn.record))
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
            flagged=self._flagged,
        )
        if self.services.has_model_budgets and row.state == "settled":
            self._charge_models_that_ran(settlement, summary)
        # Not only those that it was held in: a budget added since may include an estimate of it.
        periods = self.services.periods_of(call.caller, call.row.started_at)
        await self.services.settle(settlement, periods)

    def _charge_models_that_ran(self, settlement: Settlement, summary: ResponseSummary) -> None:
        """Move the call to the budgets of the models that ran.

        It was held against each fallback that it names. A router may have picked yet another.
        """
        call, held = self.admission.call, self.admission.call.periods
        ran = _models_that_ran(models_named(call.row.model, call.request), summary)
        due = self.services.periods_covering(
            call.caller, self.flow.upstream.provider, (call.row.model, *ran), call.row.started_at
        )
        due_ids, held_ids = {p.id for p in due}, {p.id for p in held}
        settlement.added_periods = [p.id for p in due if p.budget.models and p.id not in held_ids]
        settlement.dropped_periods = [p.id for p in held if p.budget.models and p.id not in due_ids]

    def _cost(self, summary: ResponseSummary, whole: bool) -> Call:
        held, call, result = self.turn.call, self.admission.call, self.flow.result
        if not self.sent or (result.status >= 300 and not self._timed_out):
            return billing.void(held)
        if self._closed_at_once and self.services.outages.is_down(self.flow.upstream):
            return billing.void(held)
        if call.request is None or call.bound is None:
            return replace(held, state="settled", ended_at=time.time())
        if summary.usage is not None and summary.final:
            return self._reported(summary, call.request.options.model)
        if self._may_run_on(call.request, whole) and not self._closed_at_once:
            return self._whole_hold()
        return self._likely(call.bound, summary, closing=not whole)

    def _reported(self, summary: ResponseSummary, model: str) -> Call:
        prices, provider = self.services.prices, self.flow.upstream.provider
        row = billing.reported(self.turn.call, summary, prices, provider, model)
        if not billing.is_implausible(row, self.hold.input_tokens, self.hold.max_output_tokens):
            self.turn.record.counted = True
            return row
        charged = self._whole_hold()
        self._flagged = (
            f"The provider reported {row.input_tokens:,} tokens in and {row.output_tokens:,} out "
            f"({format_usd(row.usd)}) for a request that allowed {self.hold.input_tokens:,} and "
            f"{self.hold.max_output_tokens:,}. It was charged {format_usd(charged.usd)}. Check the "
            "provider's bill, and correct this with: loopguard adjust"
        )
        return charged

    def _whole_hold(self) -> Call:
        hold = self.hold
        return billing.estimate(
            self.turn.call, hold.whole_usd, hold.input_tokens, hold.max_output_tokens
        )

    def _likely(self, bound: CostBound, summary: ResponseSummary, closing: bool) -> Call:
        if self.meter is not None:
            self.gauge.add(self.meter.take_output(), time.monotonic())
        written = self.gauge.tokens(time.monotonic())
        if self.meter is not None and not self.streamed:
            written = max(written, self.meter.size // _MIN_BYTES_PER_TOKEN)
        if summary.hit_limit:
            written = self.hold.max_output_tokens
        elif closing:
            written += CLOSE_SECONDS * self.top_rate
        written = min(written, self.hold.max_output_tokens)
        return billing.likely(self.turn.call, bound, summary.usage, written)

    def _may_run_on(self, request: Request, whole: bool) -> bool:
        """Whether the model may go on writing, unseen, after the call has ended for us."""
        if request.options.background or self._timed_out:
            return True
        settings = self.admission.call.settings
        if settings.session.holds == "worst_case" and self.decision.capped:
            return not (self.meter and self.meter.reading.refused)  # no rate is relied on
        return not whole and (
            not request.options.stream or self.flow.upstream.host_info.writes_after_close
        )

    @property
    def _closed_at_once(self) -> bool:
        """Whether the provider hung up without a word, too soon for the model to have run."""
        result, seconds = self.flow.result, time.monotonic() - self.began
        soon = seconds < (_PROBE_AT_ONCE_SECONDS if self._is_probe else _AT_ONCE_SECONDS)
        return result.broke_off and not result.headers and soon

    @property
    def _timed_out(self) -> bool:
        """Whether a gateway gave up on a model that may have been running."""
        status = self.flow.result.status
        slow = time.monotonic() - self.began > _SLOW_SECONDS
        return status in _GATEWAY_TIMEOUTS or (status in _GATEWAY_ERRORS and slow)

    def _tell_outages(self, whole: bool) -> None:
        outages, upstream, result = self.services.outages, self.flow.upstream, self.flow.result
        if self.sent and (result.broke_off or self._timed_out):
            outages.failed(upstream, time.monotonic() - self.began, timed_out=self._timed_out)
        elif self.sent and whole:
            outages.succeeded(upstream)


def _models_that_ran(named: list[str], summary: ResponseSummary) -> list[str]:
    """Return the models that ran, both as the reply spells them and as the request named them.

    If the reply's model is none that we recognise, it could be any of those named.
    """
    reported = [name for name in (summary.model, *(u.model for u in summary.extra)) if name]
    if not any(is_same_model(name, summary.model) for name in named):
        return reported + named
    return reported + [n for n in named if any(is_same_model(n, name) for name in reported)]

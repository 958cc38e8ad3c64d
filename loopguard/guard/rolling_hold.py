"""Keeps a stream's hold ahead of its output, and says when it cannot."""

import asyncio
import time
from collections.abc import Callable

from msgspec.structs import replace

from loopguard.guard import token_count, writer
from loopguard.guard.settlement import CLOSE_SECONDS, OpenCall
from loopguard.guard.stream_watch import StreamWatch
from loopguard.policy import holds
from loopguard.policy.decision import Hold, Stop
from loopguard.store.unit_of_work import Prefetch
from loopguard.wire.body import loads

_CHECK_SECONDS = 0.25
# How long the next check may take to come and be answered, on a busy machine.
_NEXT_CHECK_SECONDS = 1
# The hold is extended when it is less than this far ahead, at the top rate.
_EXTEND_SECONDS = 3
_NO_LEDGER = Stop(
    "database",
    "LoopGuard's database did not answer, and a capped reply cannot go on without it. Try again.",
    halts=False,
)


class RollingHold:
    """Calls `on_risk` when the caps come near, and has `watch` end the stream when they run out."""

    def __init__(
        self, open_call: OpenCall, watch: StreamWatch, on_risk: Callable[[], None]
    ) -> None:
        self._services, self._open = open_call.services, open_call
        self._watch, self._on_risk = watch, on_risk
        request, decision = open_call.admission.call.request, open_call.decision
        self._has_no_limit = request is not None and not (request.options.limit or decision.limit)
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(_CHECK_SECONDS, self._check)
        self._extending: asyncio.Future[holds.Extension | None] | None = None
        self._asked_at = 0.0
        self._at_risk = decision.at_risk  # from then on, new tool calls are held back
        self._reserves = False
        self._counting: asyncio.Task[None] | None = None

    def close(self) -> None:
        self._timer.cancel()
        self._extending = None
        if self._counting is not None:
            self._counting.cancel()

    def _check(self) -> None:
        if self._open.settled:
            return
        self._timer = self._loop.call_later(_CHECK_SECONDS, self._check)
        if self._extending is not None:
            if time.monotonic() - self._asked_at > CLOSE_SECONDS:
                self._close_if_exhausted(_NO_LEDGER)
            return
        admission, meter = self._open.admission, self._open.meter
        call, row = admission.call, admission.row
        hold = self._open.hold
        if meter is not None and meter.reading.usage is not None and call.bound is not None:
            hold = holds.with_reported_input(hold, call.bound, meter.reading.usage)
        written, rate = self._progress()
        if self._at_risk and self._counting is None and self._open.gauge.sample:
            self._counting = asyncio.create_task(self._calibrate())
        if self._has_no_limit:  # the most that its model can write was only a guess
            beyond = written + 2 * _EXTEND_SECONDS * rate
            hold = replace(hold, max_output_tokens=max(hold.max_output_tokens, beyond))
        unchanged = not self._began_tool_call() and hold == self._open.hold
        if unchanged and self._covers(hold, written + _EXTEND_SECONDS * rate):
            return
        periods = self._services.periods_of(call.caller, row.started_at)
        self._asked_at, progress = time.monotonic(), holds.Progress(written, rate, self._reserves)
        self._extending = self._services.ledger.run(
            lambda work: writer.extend_hold(work, call, periods, hold, progress),
            Prefetch((call.lineage.session,), (row.id,), tuple(row.period_ids)),
        )
        self._extending.add_done_callback(self._extended)

    def _extended(self, future: asyncio.Future[holds.Extension | None]) -> None:
        extension = None if future.cancelled() or future.exception() else future.result()
        if future is not self._extending or self._open.settled:
            return
        self._extending = None
        if extension is None:
            self._close_if_exhausted(_NO_LEDGER)
            return
        self._open.hold = extension.hold
        if extension.at_risk and not self._at_risk:
            self._watch.update_gauge()
            self._began_tool_call()
            self._at_risk = True
            self._on_risk()
        if extension.stop is not None:
            self._close_if_exhausted(extension.stop)

    def _began_tool_call(self) -> bool:
        """Note whether a tool call has begun to reach the agent, and return True if that is new."""
        capped, kind = self._open.admission.decision.capped, self._open.gauge.last_kind
        is_new = capped and kind == "arguments" and not (self._at_risk or self._reserves)
        self._reserves |= is_new
        return is_new

    async def _calibrate(self) -> None:
        """Near a cap a high estimate would cut streams early, so have some output counted."""
        request, gauge = self._open.admission.call.request, self._open.gauge
        text = loads(b'"' + gauge.sample + b'"')
        if request is not None and isinstance(text, str):
            model = request.options.model
            gauge.calibrate(await token_count.of_text(self._open.flow, request.api, model, text))

    def _close_if_exhausted(self, stop: Stop) -> None:
        """Close the stream if its hold would not last through a late next check and the close."""
        if stop is _NO_LEDGER and not self._open.admission.decision.capped:
            return
        written, rate = self._progress()
        needed = written + (CLOSE_SECONDS + _NEXT_CHECK_SECONDS) * rate
        hold = self._open.hold
        with_reserve = replace(hold, output_tokens=hold.output_tokens + hold.reserved_tokens)
        if not self._covers(with_reserve, needed):
            self._watch.end(stop)

    def _progress(self) -> tuple[int, int]:
        """The tokens written, and the rate to plan with: the top rate, or a higher one seen."""
        self._watch.update_gauge()
        now = time.monotonic()
        written = self._open.gauge.tokens(now)
        return written, max(self._open.top_rate, round(written / (now - self._open.began)))

    @staticmethod
    def _covers(hold: Hold, tokens: float) -> bool:
        return hold.output_tokens >= min(tokens, hold.max_output_tokens)

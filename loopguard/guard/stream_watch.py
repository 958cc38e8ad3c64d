"""Watches a stream's output, and ends the stream when its hold runs out or it repeats itself."""

import asyncio
import contextlib
import time

from loopguard.guard import writer
from loopguard.guard.settlement import OpenCall
from loopguard.loops import Finding
from loopguard.loops.repetition import RepetitionDetector
from loopguard.policy.decision import Stop
from loopguard.store.ledger import LedgerDown
from loopguard.store.unit_of_work import Prefetch
from loopguard.wire.output import Output, runs

# Output is examined in batches, which costs far less than doing so for each chunk.
_BATCH_SECONDS, _BATCH_BYTES = 0.25, 4_096


class EndEarly(Exception):
    """Raised through the copy loop, to close the provider's stream."""


class StreamWatch:
    """A filter. Once `stop` is set the copy ends, by `EndEarly` or by `timeout` expiring."""

    def __init__(self, open_call: OpenCall, timeout: asyncio.Timeout) -> None:
        self._open, self._timeout = open_call, timeout
        self._settings = open_call.admission.call.settings
        self._detector = RepetitionDetector(self._settings.loops)
        self._finding: Finding | None = None
        self._fed_at, self._examined_at = open_call.began, 0.0
        self._unexamined: Output = []  # the gauge has had it, and the detector has not
        self._unexamined_bytes = 0
        self.stop: Stop | None = None

    def end(self, stop: Stop) -> None:
        """End the stream from outside the copy loop."""
        if self.stop is None and not self._timeout.expired():
            self.stop = stop
            self._timeout.reschedule(0)

    async def feed(self, data: bytes, last: bool) -> bytes:
        self._fed_at = time.monotonic()
        self._unexamined_bytes += len(data)
        is_due = last or self._fed_at - self._examined_at > _BATCH_SECONDS
        if is_due or self._unexamined_bytes > _BATCH_BYTES:
            await self._examine()
        if self.stop is not None and not (last or self._open.settled):
            raise EndEarly
        return data

    def update_gauge(self) -> None:
        """Bring the call's gauge up to date with what has been streamed."""
        output = self._open.meter.take_output() if self._open.meter else []
        self._open.gauge.add(output, self._fed_at)
        self._unexamined += output

    async def _examine(self) -> None:
        """Look for repetition. Only `feed` may do so, as it alone can raise `EndEarly`."""
        self.update_gauge()
        output, self._unexamined = self._unexamined, []
        self._examined_at, self._unexamined_bytes = self._fed_at, 0
        for kind, deltas in runs(output):
            if self._finding is None and (finding := self._detector.feed(kind, b"".join(deltas))):
                await self._repeats(finding)

    async def _repeats(self, finding: Finding) -> None:
        self._finding = finding
        stop = Stop(
            "loop",
            f"Stopped a loop: {finding.summary}. Give it new instructions, or if that was meant, "
            f'add to loopguard.toml: [loops] disable = ["{finding.detector}"]',
            f"stopped a loop: {finding.summary}.",
        )
        if self._settings.observe:
            await self.record(stop)
        else:
            self.stop = stop

    async def record(self, stop: Stop) -> None:
        admission, finding = self._open.admission, self._finding
        with contextlib.suppress(LedgerDown):
            await self._open.services.ledger.run(
                lambda work: writer.record_cut(work, admission, stop, finding),
                Prefetch((admission.session.name,)),
            )

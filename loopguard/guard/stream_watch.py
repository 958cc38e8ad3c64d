"""Watches a stream's output, and ends the stream when its hold runs out or it repeats itself."""

import asyncio
import contextlib
import time

from loopguard.guard import writer
from loopguard.guard.services import Services
from loopguard.guard.settlement import OpenCall
from loopguard.loops import Finding
from loopguard.loops.repetition import RepetitionDetector
from loopguard.policy.decision import Stop
from loopguard.store.ledger import LedgerDown
from loopguard.store.unit_of_work import Prefetch


class EndEarly(Exception):
    """Raised through the copy loop, to close the provider's stream."""


class StreamWatch:
    """A filter. Once `stop` is set the copy ends, by `EndEarly` or by `timeout` expiring."""

    def __init__(self, services: Services, open_call: OpenCall, timeout: asyncio.Timeout) -> None:
        self._services, self._open, self._timeout = services, open_call, timeout
        self._settings = open_call.admission.call.settings
        self._detector = RepetitionDetector(self._settings.loops)
        self._finding: Finding | None = None
        self.stop: Stop | None = None

    def end(self, stop: Stop) -> None:
        """End the stream from outside the copy loop."""
        if self.stop is None and not self._timeout.expired():
            self.stop = stop
            self._timeout.reschedule(0)

    async def feed(self, data: bytes, last: bool) -> bytes:
        open_call = self._open
        if open_call.meter is not None and (output := open_call.meter.take_output()):
            open_call.gauge.add(output, time.monotonic())
            for kind, delta in output:
                if self._finding is None and (finding := self._detector.feed(kind, delta)):
                    await self._repeats(finding)
        if self.stop is not None and not (last or open_call.settled):
            raise EndEarly
        return data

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
            await self._services.ledger.run(
                lambda work: writer.record_cut(work, admission, stop, finding),
                Prefetch((admission.session.name,)),
            )

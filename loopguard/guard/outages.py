"""Notices an upstream that keeps losing calls, and lets one call at a time probe it."""

import asyncio
import contextlib
import logging
import time
from dataclasses import dataclass, field

from cachetools import LRUCache, TTLCache

from loopguard.config.upstreams import Upstream
from loopguard.guard.responses import Refusal

log = logging.getLogger("loopguard")

# This many lost calls in a row are an outage.
_FAILURES = 3
# How long a probe has the upstream to itself, and how long other calls wait for its result.
_PROBE_SECONDS = 2
_FORGET_SECONDS = 60
# After a gateway's timeout, that upstream's streams take whole holds for this long.
_TIMEOUT_MEMORY_SECONDS = 600
_MAX_UPSTREAMS = 1_000


@dataclass
class _Failures:
    count: int = 0
    last_at: float = 0
    longest: float = 0  # seconds that a call lasted before it was lost
    probe_began: float = 0  # zero while no probe is in flight
    first_probe_began: float = 0  # of those since the last failure
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def notify(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    def is_over(self, now: float) -> bool:
        """Whether a probe has outlived the lost calls, or nothing has been lost for a while."""
        survived = now - self.first_probe_began if self.first_probe_began else 0
        return survived > 2 * self.longest + _PROBE_SECONDS or now - self.last_at > _FORGET_SECONDS


class Outages:
    def __init__(self) -> None:
        self._failing: LRUCache[str, _Failures] = LRUCache(_MAX_UPSTREAMS)
        self._timed_out: TTLCache[str, bool] = TTLCache(_MAX_UPSTREAMS, _TIMEOUT_MEMORY_SECONDS)

    def timed_out_recently(self, upstream: Upstream) -> bool:
        """Whether its gateway gave up on a call. Closing a stream may not stop the model there."""
        return upstream.url in self._timed_out

    def is_down(self, upstream: Upstream) -> bool:
        failures = self._current_failures(upstream)
        return failures is not None and failures.count >= _FAILURES

    def _current_failures(self, upstream: Upstream) -> _Failures | None:
        """Its run of lost calls, if any. One that is over is forgotten."""
        failures = self._failing.get(upstream.url) if self._failing else None
        if failures is not None and failures.is_over(time.monotonic()):
            self.succeeded(upstream)
            return None
        return failures

    async def wait_for_turn(self, upstream: Upstream, session: str) -> None:
        """Return if the call may go, as the probe or after a good one. Else raise `Refusal`."""
        failures = self._failing[upstream.url]
        if time.monotonic() - failures.probe_began < _PROBE_SECONDS:
            count = failures.count
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(failures.changed.wait(), _PROBE_SECONDS)
            if not self.is_down(upstream):
                return
            if failures.count > count or time.monotonic() - failures.probe_began < _PROBE_SECONDS:
                text = (
                    f"The upstream {upstream.name} at {upstream.host} has lost its last "
                    f"{failures.count} calls, so this one was not sent. Try again."
                )
                raise Refusal(503, "outage", text, session)
        failures.probe_began = time.monotonic()
        failures.first_probe_began = failures.first_probe_began or failures.probe_began

    def failed(self, upstream: Upstream, seconds: float, timed_out: bool) -> None:
        """A call was lost, `seconds` after it was sent."""
        if timed_out:
            self._timed_out[upstream.url] = True
        failures = self._failing[upstream.url] = self._current_failures(upstream) or _Failures()
        failures.count += 1
        failures.last_at, failures.longest = time.monotonic(), max(failures.longest, seconds)
        failures.probe_began = failures.first_probe_began = 0
        failures.notify()
        if failures.count == _FAILURES:
            log.warning("The upstream %s is losing calls. One at a time probes it.", upstream.name)

    def answering(self, upstream: Upstream) -> None:
        """A probe's reply has begun. Others may go, though one more loss stops them again."""
        if failures := self._failing.get(upstream.url):
            log.warning("The upstream %s is answering again.", upstream.name)
            failures.count = min(failures.count, _FAILURES - 1)
            failures.notify()

    def succeeded(self, upstream: Upstream) -> None:
        failures = self._failing.pop(upstream.url, None) if self._failing else None
        if failures is not None:
            failures.notify()

"""Watches the session and the clock while something runs."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

from loopguard.runner.failures import Exit, PhaseCapReached, RunFailed
from loopguard.runner.folder import PhaseProgress, RunFolder
from loopguard.runner.output import DeferredLog, say
from loopguard.runner.session import GuardUnreachable, SessionClient, SessionEvent, SessionStatus
from loopguard.runner.workflow import Phase
from loopguard.units import format_duration

_POLL_SECONDS = 0.4
_SAVE_SECONDS = 5
_OUTAGE_SECONDS = 120
_SETTLE_SECONDS = 8
_MAX_OVERTIME_SECONDS = 60


class Monitor:
    """Keeps the run's clocks, prints the session's events, and raises when the run must end."""

    def __init__(self, session: SessionClient, folder: RunFolder, timeout: float | None) -> None:
        self.session, self._folder, self._timeout = session, folder, timeout
        self.interruption: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._seen_events = {event.id for event in session.status.events}
        self.events: list[SessionEvent] = []  # all that we have read; a status has only the latest
        self._ticked_at = self._saved_at = time.monotonic()
        self._clock_stopped = False
        self._told_of_lowering = False
        self.log = DeferredLog()

    def interrupt(self, how: str) -> None:
        if not self.interruption.done():
            self.interruption.set_result(how)

    async def until(
        self,
        done: asyncio.Future[Any],
        phase: Phase | None = None,
        should_stop: Callable[[], bool] = lambda: False,
        is_timed: Callable[[], bool] = lambda: True,
    ) -> None:
        """Wait for `done`, or until `should_stop`. A `phase` is charged for the time.

        Raises `RunFailed` if a person ends the run, or a time cap does while `is_timed`.
        """
        reading: asyncio.Task[None] | None = None
        try:
            while True:
                await asyncio.wait(
                    [done, self.interruption],
                    timeout=_POLL_SECONDS,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                self._tick(self._folder.state.phases[phase.account] if phase else None)
                if should_stop() or done.done():
                    return self._raise_if_interrupted()
                self.raise_if_stopped()
                if is_timed() and (failure := self.time_cap_reached(phase, overtime=True)):
                    raise failure
                # In the background, so that a silent server cannot hold up a time-out or Ctrl-C.
                if reading is None or reading.done():
                    reading = asyncio.create_task(self._read_if_able())
        finally:
            if reading is not None:
                reading.cancel()

    async def until_answered(self, done: asyncio.Future[None]) -> None:
        """Wait for a person, with the clock stopped."""
        self._clock_stopped = True
        try:
            await self.until(done, is_timed=lambda: False)
        finally:
            self._clock_stopped = False

    async def sleep_until(self, moment: float, phase: Phase) -> None:
        """Wait for a time of day, so that a laptop's sleep counts, or until a time cap."""
        never: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        await self.until(
            never, phase, lambda: time.time() >= moment or self.seconds_left(phase) <= 0
        )

    async def settled(self) -> SessionStatus:
        """Return the session once no call is in flight. Waits out a restart of a team's server."""
        began = time.monotonic()
        while True:
            waited = time.monotonic() - began
            try:
                status = await self._read()
                if not status.in_flight or waited > _SETTLE_SECONDS:
                    return status
            except GuardUnreachable as error:
                if error.is_permanent or waited > _OUTAGE_SECONDS or self.interruption.done():
                    self._raise_if_interrupted()
                    raise RunFailed(Exit.AGENT, "server", str(error)) from None
                self._tick(None)
                self.raise_if_ended(overtime=True)
                await asyncio.sleep(1)
            await asyncio.sleep(0.1)

    async def read_for_summary(self) -> bool:
        """Read the session a last time, and return whether the server could be reached."""
        try:
            if (await self._read()).in_flight:
                await self.settled()
        except (GuardUnreachable, RunFailed):
            return False
        return True

    async def _read(self) -> SessionStatus:
        status = await self.session.read()
        self._folder.state.turns = status.turns
        for event in status.events:
            if event.id not in self._seen_events and event.kind not in ("gate", "run_finished"):
                self._seen_events.add(event.id)
                self.events.append(event)
                self._print(event)
        return status

    def _print(self, event: SessionEvent) -> None:
        if event.kind in ("ask", "pause"):  # a person is needed, so it cannot be held back
            say(event.text)
        elif event.kind != "lowered":
            self.log.add(event.text)
        elif not self._told_of_lowering:  # near a cap, it happens to every call
            self._told_of_lowering = True
            self.log.add(event.text)

    async def _read_if_able(self) -> None:
        with contextlib.suppress(GuardUnreachable):
            await self._read()

    def _tick(self, progress: PhaseProgress | None) -> None:
        """Add the time since the last tick to the clocks, unless a person is being waited for."""
        now = time.monotonic()
        passed, self._ticked_at = now - self._ticked_at, now
        if not (self._clock_stopped or self.session.status.waiting_since):
            self._folder.state.seconds += passed
            if progress is not None:
                progress.seconds += passed
        if now - self._saved_at > _SAVE_SECONDS:
            self._saved_at = now
            self._folder.save()

    def _raise_if_interrupted(self) -> None:
        if self.interruption.done():
            raise RunFailed(Exit.PERSON, "interrupted", f"Ended by {self.interruption.result()}.")

    def raise_if_stopped(self) -> None:
        """Raise `RunFailed` if a person has ended the run."""
        status = self.session.status
        self._raise_if_interrupted()
        if (status.state, status.reason) == ("stopped", "operator"):
            raise RunFailed(Exit.PERSON, "operator", status.message or "")

    def raise_if_ended(self, phase: Phase | None = None, overtime: bool = False) -> None:
        """Raise `RunFailed` if a person or a time cap has ended the run."""
        self._tick(None)
        self.raise_if_stopped()
        if failure := self.time_cap_reached(phase, overtime):
            raise failure

    def _clocks(self, phase: Phase | None) -> list[tuple[float, float, Phase | None]]:
        """Return the seconds used and allowed for each time cap: the run's, then the phase's."""
        status, state = self.session.status, self._folder.state
        limits = [limit for limit in (status.timeout, self._timeout) if limit is not None]
        clocks: list[tuple[float, float, Phase | None]] = []
        if limits:
            clocks.append((state.seconds, min(limits), None))
        if phase and (limit := status.phase(phase.account).timeout or phase.timeout):
            clocks.append((state.phases[phase.account].seconds, limit, phase))
        return clocks

    def seconds_left(self, phase: Phase) -> float:
        return min((limit - used for used, limit, _ in self._clocks(phase)), default=math.inf)

    def time_cap_reached(self, phase: Phase | None, overtime: bool) -> RunFailed | None:
        """Return the failure for a time cap that has passed. Overtime is for a final answer.

        The guard acts only on calls, so an agent that hangs has to be ended from here.
        """
        for used, limit, owner in self._clocks(phase):
            extra = min(limit / 10, _MAX_OVERTIME_SECONDS) if overtime else 0
            if used >= limit + extra:
                who = f"Phase {owner.name}" if owner else "The run"
                message = f"{who} reached its time cap (timeout) of {format_duration(limit)}."
                return (PhaseCapReached if owner else RunFailed)(Exit.CAP, "timeout", message)
        return None

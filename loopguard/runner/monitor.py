"""Watches the session and the clock while something runs."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

from loopguard.runner.attempt_log import AttemptLog
from loopguard.runner.failures import Exit, PhaseCapReached, RunFailed
from loopguard.runner.folder import PhaseProgress, RunFolder
from loopguard.runner.outcome import NO_CALLS, made_calls, met_cap
from loopguard.runner.output import DeferredLog, say, warn
from loopguard.runner.process import ProcessGroup
from loopguard.runner.session import GuardUnreachable, SessionClient, SessionEvent, SessionStatus
from loopguard.runner.tap import Tap
from loopguard.runner.workflow import Phase
from loopguard.units import format_duration

_POLL_SECONDS = 0.4
_SAVE_SECONDS = 5
_OUTAGE_SECONDS = 120
_SETTLE_SECONDS = 8
_MAX_OVERTIME_SECONDS = 60
# How long a stopped agent has to print its last words and exit by itself.
_STOPPED_SECONDS = 5
# A stopped thread may be a sub-agent, whose parent is busy with a slow tool.
_STOPPED_THREAD_SECONDS = 900
_MAX_REFUSALS = 3
# Agents check for updates and start tool servers, so a short use of the network proves nothing.
_BYPASS_SECONDS = 20
_FIRST_CALL_SECONDS = 120  # with --require-guard


class Monitor:
    def __init__(self, session: SessionClient, folder: RunFolder, timeout: float | None) -> None:
        self.session, self._folder, self._timeout = session, folder, timeout
        self.interruption: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._seen_events = {event.id for event in session.status.events}
        self.events: list[SessionEvent] = []  # all that we have read; a status has only the latest
        self._ticked_at = self._saved_at = time.monotonic()
        self._clock_stopped = False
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
                needs_person = event.kind in ("ask", "pause")
                (say if needs_person else self.log.add)(event.text)
        return status

    async def _read_if_able(self) -> None:
        with contextlib.suppress(GuardUnreachable):
            await self._read()

    def _tick(self, progress: PhaseProgress | None) -> None:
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
            if used >= limit + (min(limit / 10, _MAX_OVERTIME_SECONDS) if overtime else 0):
                who = f"Phase {owner.name}" if owner else "The run"
                message = f"{who} reached its time cap (timeout) of {format_duration(limit)}."
                return (PhaseCapReached if owner else RunFailed)(Exit.CAP, "timeout", message)
        return None


class AgentWatch:
    """Waits for one start of the agent to exit, or until it is clear that it can do no more.

    No cap or loop ends an interactive agent. Its calls are refused, and the person leaves it.
    """

    def __init__(
        self, monitor: Monitor, group: ProcessGroup, log: AttemptLog, tap: Tap, requires_guard: bool
    ) -> None:
        self._monitor, self._group, self._log, self._tap = monitor, group, log, tap
        self._requires_guard = requires_guard
        self._before = self._at_last_turn = monitor.session.status
        self._began = self._unstuck_at = time.monotonic()
        self._bypassing_since: float | None = None
        self._warned = False
        self._interactive = False

    async def until_exit(self, phase: Phase) -> None:
        try:
            await self._monitor.until(
                self._group.exited, phase, lambda: self._poll(phase), lambda: not self._interactive
            )
        finally:
            self._monitor.log.defer(False)
            self._tap.time_cap_message = ""

    def _poll(self, phase: Phase) -> bool:
        """Return whether to end the agent."""
        group, monitor = self._group, self._monitor
        group.poll()
        monitor.log.defer(group.interactive)
        # It stays so, since a line editor leaves raw mode while the agent works.
        self._interactive |= group.interactive
        if group.interrupted:
            monitor.interrupt("Ctrl-C")
        if self._interactive:
            reached = monitor.time_cap_reached(phase, overtime=True)
            self._tap.time_cap_message = reached.message if reached else ""
            return False
        status = monitor.session.status
        if not made_calls(self._before, status) and self._log.provider_error is None:
            return self._is_unguarded()
        return self._is_stuck(status)

    def _is_unguarded(self) -> bool:
        """Tell an agent that goes round the proxy from one that is only slow to start."""
        now = time.monotonic()
        if not self._warned and self._group.connects_beyond(self._tap.own_ports):
            self._bypassing_since = self._bypassing_since or now
            if now - self._bypassing_since > _BYPASS_SECONDS:
                self._warned = True
                warn("the agent is using the network, and so far " + NO_CALLS)
        return self._requires_guard and (self._warned or now - self._began > _FIRST_CALL_SECONDS)

    def _is_stuck(self, status: SessionStatus) -> bool:
        """Return whether the guard has stopped the agent, and it has had its time to exit."""
        now = time.monotonic()
        if status.turns != self._at_last_turn.turns:
            self._at_last_turn = status
        insists = status.refused_calls - self._at_last_turn.refused_calls >= _MAX_REFUSALS
        stopped = status.state == "stopped" and not status.in_flight
        in_loop = status.reason == "loop"
        stuck = stopped if in_loop else met_cap(self._before, status) and (stopped or insists)
        if not stuck:
            self._unstuck_at = now
        has_parent = in_loop and len(self._log.threads) > 1 and not insists
        return now - self._unstuck_at > (
            _STOPPED_THREAD_SECONDS if has_parent else _STOPPED_SECONDS
        )

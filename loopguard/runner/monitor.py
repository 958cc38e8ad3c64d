"""Watches the session and the clock while something runs."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any

from loopguard.runner.endings import Ending, Exit, PhaseSpent
from loopguard.runner.folder import Folder, Progress
from loopguard.runner.outcome import NO_CALLS, made_calls, met_cap
from loopguard.runner.output import Voice, say, warn
from loopguard.runner.process import Group
from loopguard.runner.session import Event, Session, Status, Unreachable
from loopguard.runner.tap import Hearing
from loopguard.runner.workflow import Phase
from loopguard.units import format_duration

_POLL_SECONDS = 0.4
_SAVE_SECONDS = 5
_SILENT_SECONDS = 60
_OUTAGE_SECONDS = 120
_SETTLE_SECONDS = 8
# How long a stopped agent has to print its last words and exit by itself.
_STOPPED_SECONDS = 5
# A stopped thread may be a sub-agent, whose parent is busy with a slow tool.
_STOPPED_THREAD_SECONDS = 900
_MAX_OVERTIME_SECONDS = 60
_MAX_REFUSALS = 3


class Monitor:
    def __init__(self, session: Session, folder: Folder, timeout: float | None) -> None:
        self._session, self._folder, self._timeout = session, folder, timeout
        self.interruption: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._told = {event.id for event in session.status.events}
        self.events: list[Event] = []  # all that we have read; a status holds only the latest
        self._ticked_at = self._saved_at = time.monotonic()
        self._clock_stopped = False
        self.voice = Voice()

    def interrupt(self, how: str) -> None:
        if not self.interruption.done():
            self.interruption.set_result(how)

    async def until_answered(self, done: asyncio.Future[None]) -> None:
        """Wait with the clock stopped."""
        self._clock_stopped = True
        try:
            await self.until(done)
        finally:
            self._clock_stopped = False

    async def settled(self) -> Status:
        """The session once no call is in flight. Waits out a restart of a team's server."""
        began = time.monotonic()
        while True:
            waited = time.monotonic() - began
            try:
                status = await self._read()
                if not status.in_flight or waited > _SETTLE_SECONDS:
                    return status
            except Unreachable as error:
                if error.lasting or waited > _OUTAGE_SECONDS or self.interruption.done():
                    self._raise_if_interrupted()
                    raise Ending(Exit.AGENT, "server", str(error)) from None
                self._tick(None)
                self.raise_if_ended(overtime=True)
                await asyncio.sleep(1)
            await asyncio.sleep(0.1)

    async def read_last(self) -> bool:
        """For the summary, which has to be written even if the server is gone. False if it is."""
        try:
            if (await self._read()).in_flight:
                await self.settled()
        except (Unreachable, Ending):
            return False
        return True

    async def _read(self) -> Status:
        status = await self._session.read()
        self._folder.state.turns = status.turns
        for event in status.events:
            if event.id not in self._told and event.kind != "gate":
                self._told.add(event.id)
                self.events.append(event)
                needs_person = event.kind in ("ask", "pause")
                (say if needs_person else self.voice.tell)(event.text)
        return status

    async def until(
        self,
        done: asyncio.Future[Any],
        phase: Phase | None = None,
        also: Callable[[Status], bool] = lambda status: False,
    ) -> None:
        """Wait for `done`, or until `also` is true. A `phase` is charged for the time."""
        reading: asyncio.Task[Status] | None = None
        try:
            while True:
                await asyncio.wait(
                    [done, self.interruption],
                    timeout=_POLL_SECONDS,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                self._tick(self._folder.state.phases[phase.account] if phase else None)
                if also(self._session.status) or done.done():
                    return self._raise_if_interrupted()
                self.raise_if_ended(phase, overtime=True)
                # In the background, so that a silent server cannot hold up a time-out or Ctrl-C.
                if reading is None or reading.done():
                    reading = asyncio.create_task(self._read_if_able())
        finally:
            if reading is not None:
                reading.cancel()

    async def _read_if_able(self) -> Status:
        with contextlib.suppress(Unreachable):
            await self._read()
        return self._session.status

    def _tick(self, progress: Progress | None) -> None:
        now = time.monotonic()
        passed, self._ticked_at = now - self._ticked_at, now
        if not (self._clock_stopped or self._session.status.waiting_since):
            self._folder.state.seconds += passed
            if progress is not None:
                progress.seconds += passed
        if now - self._saved_at > _SAVE_SECONDS:
            self._saved_at = now
            self._folder.save()

    def _raise_if_interrupted(self) -> None:
        if self.interruption.done():
            raise Ending(Exit.PERSON, "interrupted", f"Ended by {self.interruption.result()}.")

    def raise_if_ended(self, phase: Phase | None = None, overtime: bool = False) -> None:
        """Raise if a person or the clock has ended the run. Overtime is for a final answer."""
        status, state = self._session.status, self._folder.state
        self._raise_if_interrupted()
        if (status.state, status.reason) == ("stopped", "operator"):
            raise Ending(Exit.PERSON, "operator", status.message or "")
        # The guard acts only on calls, so an agent that hangs is ours to end.
        limits = [limit for limit in (status.timeout, self._timeout) if limit is not None]
        if limits and not self._clock_stopped and _over(state.seconds, min(limits), overtime):
            raise Ending(Exit.CAP, "timeout", _timed_out("The run", min(limits)))
        limit = phase and (status.phase(phase.account).timeout or phase.timeout)
        if phase and limit and _over(state.phases[phase.account].seconds, limit, overtime):
            raise PhaseSpent(Exit.CAP, "timeout", _timed_out(f"Phase {phase.name}", limit))

    async def agent(self, group: Group, phase: Phase, hearing: Hearing) -> None:
        """Wait for the agent to exit, or until it is clear that it can do no more."""
        before = last_turn = self._session.status
        began = unstuck_at = time.monotonic()
        warned = False

        def given_up(status: Status) -> bool:
            nonlocal last_turn, unstuck_at, warned
            group.tend()
            self.voice.hush(group.interactive)
            if group.interrupted:
                self.interrupt("Ctrl-C")
            now, silent = time.monotonic(), not made_calls(before, status)
            if silent and now - began > _SILENT_SECONDS and not (warned or self.voice.hushed):
                warned = True
                warn("so far " + NO_CALLS)
            last_turn = last_turn if status.turns == last_turn.turns else status
            insists = status.refused_calls - last_turn.refused_calls >= _MAX_REFUSALS
            stopped = status.state == "stopped" and not silent and not status.in_flight
            if status.reason == "loop":  # at a screen, the person's next message clears it
                stuck = stopped and not self.voice.hushed
            else:
                stuck = met_cap(before, status) and (stopped or insists)
            unstuck_at = unstuck_at if stuck else now
            has_parent = status.reason == "loop" and len(hearing.threads) > 1 and not insists
            return now - unstuck_at > (_STOPPED_THREAD_SECONDS if has_parent else _STOPPED_SECONDS)

        try:
            await self.until(group.exited, phase, given_up)
        finally:
            self.voice.hush(False)


def _over(seconds: float, limit: float, overtime: bool) -> bool:
    return seconds >= limit + (min(limit / 10, _MAX_OVERTIME_SECONDS) if overtime else 0)


def _timed_out(who: str, limit: float) -> str:
    return f"{who} reached its time cap (timeout) of {format_duration(limit)}."

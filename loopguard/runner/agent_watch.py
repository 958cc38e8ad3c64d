"""Decides when an agent that has not exited must be ended."""

import time

from loopguard.runner.attempt_log import AttemptLog
from loopguard.runner.monitor import Monitor
from loopguard.runner.outcome import NO_CALLS, made_calls, met_cap
from loopguard.runner.output import warn
from loopguard.runner.process import ProcessGroup
from loopguard.runner.session import SessionStatus
from loopguard.runner.tap import Tap
from loopguard.runner.workflow import Phase

# How long a stopped agent has to print its last words and exit by itself.
_STOPPED_SECONDS = 5
# A stopped thread may be a sub-agent, whose parent is busy with a slow tool.
_STOPPED_THREAD_SECONDS = 900
_MAX_REFUSALS = 3
# Agents check for updates and start tool servers, so a short use of the network proves nothing.
_BYPASS_SECONDS = 20
_FIRST_CALL_SECONDS = 120  # with --require-guard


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

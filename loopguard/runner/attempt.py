"""Runs the agent for one attempt, and starts it again after a provider's outage."""

import itertools
import os
import time
from dataclasses import dataclass

from loopguard.runner import outcome
from loopguard.runner.agent_watch import AgentWatch
from loopguard.runner.attempt_log import AttemptLog
from loopguard.runner.command import VARIABLE, with_prompt
from loopguard.runner.failures import AttemptFailed, Exit, RunFailed
from loopguard.runner.folder import AttemptRecord, RunFolder
from loopguard.runner.monitor import Monitor
from loopguard.runner.output import warn, without_secrets
from loopguard.runner.process import OutputHandler, ProcessGroup, exit_text
from loopguard.runner.provider_errors import MAX_WAITS, ProviderError
from loopguard.runner.reporting import RunReporter
from loopguard.runner.session import SessionClient
from loopguard.runner.tail import Tail
from loopguard.runner.tap import Tap
from loopguard.runner.transcript import JudgeTranscript
from loopguard.runner.workflow import Phase
from loopguard.units import format_dollars, format_duration

_OUTPUT_BYTES = 6_000
_CLOSING_CHARACTERS = 600
_STDOUT, _STDERR = 1, 2
_RESTARTED = (
    "An earlier start on this was cut off by the model's provider. "
    "Any changes that it made to files are still in place."
)


class Attempt:
    """What one attempt is given, and what it leaves for the gates."""

    def __init__(self, phase: Phase, prompt: str, transcript: JudgeTranscript | None) -> None:
        self.phase, self.prompt = phase, prompt
        self.log = AttemptLog(phase.account, transcript)
        self.output = Tail(_OUTPUT_BYTES)
        self.record: AttemptRecord | None = None  # None if the agent was never started
        self.spent_budget = False  # it passed its gates at the phase's cap


@dataclass
class AgentRunner:
    """Starts the agent, and works out how it ended."""

    command: list[str]
    env: dict[str, str]
    reserves_stdout: bool  # for the summary as JSON, so the agent's goes to stderr
    requires_guard: bool
    session: SessionClient
    folder: RunFolder
    tap: Tap
    monitor: Monitor
    reporter: RunReporter
    unguarded: bool = False  # some attempt made no call through the proxy

    async def run(self, attempt: Attempt) -> None:
        """Return when the agent has finished well, and raise `AttemptFailed` otherwise."""
        prompt = attempt.prompt
        for waits in itertools.count():
            error = await self._run_once(attempt, prompt)
            if error is None:
                return
            if waits == MAX_WAITS:
                message = f"{error} It has not recovered in {MAX_WAITS} tries."
                raise RunFailed(Exit.AGENT, "provider", message)
            await self._wait_for_provider(attempt.phase, error, waits)
            if attempt.log.replies and attempt.prompt:
                prompt = f"{attempt.prompt}\n\n{_RESTARTED}"
            attempt.log = AttemptLog(attempt.log.phase, attempt.log.transcript)

    async def _run_once(self, attempt: Attempt, prompt: str) -> ProviderError | None:
        """Start the agent once. Return the provider's error, if it died of one that will pass."""
        phase, log = attempt.phase, attempt.log
        before, earlier_events = self.session.status, len(self.monitor.events)
        self.tap.attempt_log = log
        group = self._process_group(attempt, prompt)
        watch = AgentWatch(self.monitor, group, log, self.tap, self.requires_guard)
        try:
            async with group:
                await watch.until_exit(phase)
            if group.interrupted:
                self.monitor.interrupt("Ctrl-C")
        except OSError as os_error:
            message = f"Cannot run {self.command[0]}: {os_error.strerror}."
            raise RunFailed(Exit.USAGE, "usage", message) from None
        finally:
            after = await self.monitor.settled()
            self._write_journal(attempt, after.turns - before.turns, after.usd - before.usd)
            stops = outcome.stops_among(self.monitor.events[earlier_events:], log)
            for stop in stops:
                self.folder.note(stop.message)
            guarded = outcome.made_calls(before, after) or log.provider_error is not None
            if not guarded:
                self.unguarded = True
                warn(outcome.NO_CALLS)

        self.monitor.raise_if_ended(phase, overtime=True)
        if self.requires_guard and not guarded:
            message = "The agent made no call through the proxy, and --require-guard is set."
            raise RunFailed(Exit.AGENT, "unguarded", message)
        code = group.exited.result()
        error = log.cause_of_death(code)
        if error is not None and error.is_temporary and not outcome.met_cap(before, after):
            return error
        outcome.raise_if_cut_short(before, after, phase, log)
        outcome.raise_if_stop_stands(stops, phase, log)
        if code:
            message = f"The agent {exit_text(code)}. {error or ''}".rstrip()
            raise AttemptFailed(Exit.AGENT, "agent", message)
        if error is not None:
            self.folder.note(str(error))
        return None

    def _process_group(self, attempt: Attempt, prompt: str) -> ProcessGroup:
        phase = attempt.phase
        env = self.env | {VARIABLE: prompt, "LOOPGUARD_PHASE": phase.name}
        env["LOOPGUARD_ATTEMPT"] = str(self.folder.state.phases[phase.account].attempts)

        def stream(descriptor: int) -> OutputHandler | int:
            for_judge = phase.goal and not os.isatty(descriptor)
            return attempt.output.copying_to(descriptor) if for_judge else descriptor

        return ProcessGroup(
            with_prompt(self.command, prompt),
            env,
            reads_input=True,
            stdout=stream(_STDERR if self.reserves_stdout else _STDOUT),
            stderr=stream(_STDERR),
        )

    def _write_journal(self, attempt: Attempt, turns: int, usd: float) -> None:
        assert attempt.record is not None
        attempt.record.usd += usd
        self.folder.note(f"Model calls: {turns}, for {format_dollars(usd)}.")
        # Masked before it is cut, since the end of a secret would not be recognised.
        if said := without_secrets(attempt.log.closing_message):
            cut = "[...]" if len(said) > _CLOSING_CHARACTERS else ""
            self.folder.note("The agent's last message:", cut + said[-_CLOSING_CHARACTERS:])

    async def _wait_for_provider(self, phase: Phase, error: ProviderError, waits: int) -> None:
        now = time.time()
        seconds = error.seconds_to_wait(waits, now)
        until = f"until {_clock_time(now + seconds)} ({format_duration(seconds)})"
        if error.retry_at is not None and error.retry_at - now > self.monitor.seconds_left(phase):
            message = f"{error} It asks to wait {until}, which is past the time cap (timeout)."
            raise RunFailed(Exit.CAP, "timeout", message)
        self.folder.tell(f"{error} Waiting {until}. This uses no attempt.")
        async with self.reporter.waiting_until(now + seconds):
            await self.monitor.sleep_until(now + seconds, phase)
        await self.monitor.settled()
        self.monitor.raise_if_ended(phase)


def _clock_time(moment: float) -> str:
    is_today = time.localtime(moment)[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S" if is_today else "%Y-%m-%d %H:%M", time.localtime(moment))

"""The gates of a phase, the free ones first. Each raises `AttemptFailed` unless it passes now."""

import asyncio
import contextlib
import subprocess
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from loopguard.judge.evidence import clip
from loopguard.runner import artifacts
from loopguard.runner.attempt_log import AttemptLog
from loopguard.runner.failures import AttemptFailed, Exit, RunFailed
from loopguard.runner.folder import RunFolder
from loopguard.runner.judge import Judge
from loopguard.runner.monitor import Monitor
from loopguard.runner.output import listed, plain, without_secrets
from loopguard.runner.process import OutputHandler, ProcessGroup, exit_text
from loopguard.runner.score import read_score
from loopguard.runner.session import SessionClient
from loopguard.runner.tail import Tail
from loopguard.runner.workflow import Phase
from loopguard.store.runs import GateKind, GateRecord
from loopguard.units import format_duration

_OUTPUT_BYTES = 4_000
_ARTIFACT_CHARACTERS = 16_000
_DIFF_CHARACTERS = 20_000
_NAME_CHARACTERS = 200


def _gate_record(phase: Phase, gate: GateKind, name: str) -> GateRecord:
    return GateRecord(gate, without_secrets(name)[:_NAME_CHARACTERS], phase.account)


def _goal_name(index: int) -> str:
    """A goal's text may be the prompt, which is never stored."""
    return f"goal {index + 1}"


def gate_records(phases: Sequence[Phase], earlier: Sequence[GateRecord]) -> list[GateRecord]:
    """Return a record for each gate of a run, with its result from before a resume."""
    records = []
    for phase in phases:
        names: dict[GateKind, Sequence[str]] = {
            "artifact": [phase.artifact] if phase.artifact else [],
            "check": phase.check,
            "goal": [_goal_name(index) for index in range(len(phase.goal))],
            "checkpoint": [phase.name] if phase.checkpoint else [],
        }
        records += [_gate_record(phase, gate, name) for gate in names for name in names[gate]]
    results = {(record.phase, record.gate, record.name): record.passed for record in earlier}
    for record in records:
        record.passed = results.get((record.phase, record.gate, record.name))
    return records


@dataclass
class Gates:
    session: SessionClient
    folder: RunFolder
    monitor: Monitor
    judge: Judge | None
    env: dict[str, str]
    check_timeout: float

    async def require_artifact(self, phase: Phase, success: str = "is written") -> None:
        if name := phase.artifact:
            async with self._recording(phase, "artifact", name, f"The artifact {name} {success}."):
                before = self.folder.state.phases[phase.account].artifact_before
                artifacts.require_written(name, before or "")

    async def require_artifact_and_checks(self, phase: Phase) -> None:
        for record in self.folder.state.gates:  # an earlier attempt's pass says nothing of this one
            if record.phase == phase.account and record.gate == "check":
                record.passed = None
        await self.require_artifact(phase)
        for command in phase.check:
            async with self._recording(phase, "check", command, f"The check `{command}` passed."):
                await self._check(phase, command)

    async def require_goals(self, phase: Phase, log: AttemptLog, output: str, diff: str) -> None:
        evidence = self._evidence(phase, log, output, diff)
        success = "The judge says that the goal is met."
        for index, goal in enumerate(phase.goal):
            async with self._recording(phase, "goal", _goal_name(index), success):
                await self._goal(goal, log, evidence)

    async def measure_score(self, phase: Phase) -> tuple[float | None, str]:
        """Return the score of the files as they are, or None and the reason.

        It runs past a time cap too, so that the last attempt's work is not thrown away unscored.
        """
        assert phase.score is not None
        output, errors = Tail(_OUTPUT_BYTES), Tail(200)
        try:
            self.monitor.raise_if_stopped()
            code = await self._run(phase, phase.score, output.write, errors.write, timed=False)
        except RunFailed:  # the caller meets it again, once the files are in order
            return None, "The run was ended first."
        score = None if code is None else read_score(plain(output.text()), code)
        if score is not None:
            return score, ""
        last_line = plain(output.text() or errors.text()).strip().rpartition("\n")[2]
        how = self._how_it_ended(phase, code)
        return None, f"`{phase.score}` {how}, and its last line is not one number: {last_line!r}."

    async def record(self, phase: Phase, gate: GateKind, name: str, passed: bool) -> None:
        """Keep a gate's result for the summary, and add it to the session's timeline."""
        result = _gate_record(phase, gate, name)
        for record in self.folder.state.gates:
            if (record.phase, record.gate, record.name) == (result.phase, gate, result.name):
                record.passed = passed
        result.passed = passed
        await self.session.record_gate(result)

    @contextlib.asynccontextmanager
    async def _recording(
        self, phase: Phase, gate: GateKind, name: str, success: str
    ) -> AsyncIterator[None]:
        try:
            yield
        except AttemptFailed as failure:
            if failure.code is Exit.GATE:
                await self.record(phase, gate, name, passed=False)
            raise
        await self.record(phase, gate, name, passed=True)
        self.folder.tell(success)

    async def _check(self, phase: Phase, command: str) -> None:
        output = Tail(_OUTPUT_BYTES)
        code = await self._run(phase, command, output.write, subprocess.STDOUT, timed=True)
        if code != 0:
            message = f"The check `{command}` {self._how_it_ended(phase, code)}."
            raise AttemptFailed(Exit.GATE, "check", message, plain(output.text()))

    async def _run(
        self,
        phase: Phase,
        command: str,
        stdout: OutputHandler,
        stderr: OutputHandler | int,
        timed: bool,
    ) -> int | None:
        """Run the user's shell command, and return its exit code, or None if it timed out."""
        deadline = time.monotonic() + (phase.check_timeout or self.check_timeout)
        shell = ["/bin/sh", "-c", command]
        group = ProcessGroup(shell, self.env, reads_input=False, stdout=stdout, stderr=stderr)

        def is_late() -> bool:
            group.poll()
            return time.monotonic() > deadline

        async with group:
            await self.monitor.until(group.exited, should_stop=is_late, is_timed=lambda: timed)
            return group.exited.result() if group.exited.done() else None

    def _how_it_ended(self, phase: Phase, code: int | None) -> str:
        limit = format_duration(phase.check_timeout or self.check_timeout)
        return f"timed out after {limit}" if code is None else exit_text(code)

    async def _goal(self, goal: str, log: AttemptLog, evidence: str) -> None:
        assert self.judge is not None
        asking = asyncio.ensure_future(self.judge.ask(self.session, log.access, goal, evidence))
        try:
            await self.monitor.until(asking)
        finally:
            asking.cancel()
        met, reason = asking.result()
        if met:
            return
        what = "The judge says that the goal is not met."
        if met is None:
            what = "The judge's answer was unclear, so the goal is not confirmed."
        raise AttemptFailed(Exit.GATE, "goal", what, plain(reason))

    def _evidence(self, phase: Phase, log: AttemptLog, output: str, diff: str) -> str:
        """Return what the judge reads. The strongest comes last, since trimming keeps the end."""
        parts = {"The agent's transcript": log.transcript.text() if log.transcript else ""}
        parts["The end of what the agent printed"] = plain(output)
        if phase.artifact:
            with contextlib.suppress(OSError):
                text = clip(artifacts.read_start(phase.artifact), _ARTIFACT_CHARACTERS)
                parts[f"The file {phase.artifact}"] = text
        parts["The changes to files, from git"] = clip(diff, _DIFF_CHARACTERS)
        changed = self.folder.state.changed_gate_files
        parts["Existing tests or test settings that the agent changed"] = listed(changed)
        parts["Commands that were run after the agent, and exited 0"] = "\n".join(phase.check)
        return "\n\n".join(f"## {title}\n{text}" for title, text in parts.items() if text.strip())

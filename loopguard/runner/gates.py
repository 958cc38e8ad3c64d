"""The gates of a phase, the free ones first. Each raises `Setback` unless it holds now."""

import asyncio
import contextlib
import subprocess
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from loopguard.runner import artifacts
from loopguard.runner.endings import Exit, Setback
from loopguard.runner.folder import Folder, without_secrets
from loopguard.runner.judge import Judge
from loopguard.runner.monitor import Monitor
from loopguard.runner.output import plain, say
from loopguard.runner.process import Group
from loopguard.runner.session import Session, Status
from loopguard.runner.tail import Tail
from loopguard.runner.tap import Hearing
from loopguard.runner.transcript import clip
from loopguard.runner.workflow import Phase
from loopguard.units import format_duration

_CHECK_OUTPUT_BYTES = 4_000
_ARTIFACT_CHARACTERS = 16_000


def exit_text(code: int) -> str:
    return f"exited {code}" if code >= 0 else f"was killed by signal {-code}"


@dataclass
class Gates:
    session: Session
    folder: Folder
    monitor: Monitor
    judge: Judge | None
    env: dict[str, str]
    check_timeout: float

    async def require_artifact(self, phase: Phase, success: str = "is written") -> None:
        if name := phase.artifact:
            async with self._recorded("artifact", phase, f"The artifact {name} {success}."):
                before = self.folder.state.phases[phase.account].artifact_before
                artifacts.require_written(name, before or "")

    async def require_artifact_and_checks(self, phase: Phase) -> None:
        await self.require_artifact(phase)
        for command in phase.check:
            async with self._recorded("check", phase, f"The check `{command}` passed."):
                await self._check(command, phase.check_timeout or self.check_timeout)

    async def require_goals(self, phase: Phase, hearing: Hearing, output: str) -> None:
        for goal in phase.goal:
            async with self._recorded("goal", phase, "The judge says that the goal is met."):
                await self._goal(goal, hearing, _evidence(phase, hearing, output))

    @contextlib.asynccontextmanager
    async def _recorded(self, gate: str, phase: Phase, success: str) -> AsyncIterator[None]:
        try:
            yield
        except Setback as setback:
            if setback.code is Exit.GATE:
                await self.session.record_gate(gate, False, phase.account)
            raise
        await self.session.record_gate(gate, True, phase.account)
        say(without_secrets(success))
        self.folder.note(success)

    async def _check(self, command: str, limit: float) -> None:
        tail, deadline = Tail(_CHECK_OUTPUT_BYTES), time.monotonic() + limit
        shell = ["/bin/sh", "-c", command]  # the user's own command, with nothing put into it
        group = Group(shell, self.env, listens=False, stdout=tail.write, stderr=subprocess.STDOUT)

        def late(_: Status) -> bool:
            group.tend()
            return time.monotonic() > deadline

        async with group:
            await self.monitor.until(group.exited, also=late)
            code = group.exited.result() if group.exited.done() else None
        if code != 0:
            how = exit_text(code) if code else f"timed out after {format_duration(limit)}"
            raise Setback(Exit.GATE, "check", f"The check `{command}` {how}.", plain(tail.text()))

    async def _goal(self, goal: str, hearing: Hearing, evidence: str) -> None:
        assert self.judge is not None
        asking = asyncio.ensure_future(self.judge.ask(self.session, hearing.access, goal, evidence))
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
        raise Setback(Exit.GATE, "goal", what, plain(reason))


def _evidence(phase: Phase, hearing: Hearing, output: str) -> str:
    """What matters most comes last, since trimming keeps the end."""
    parts = {"The agent's transcript": hearing.transcript.text() if hearing.transcript else ""}
    parts["The end of what the agent printed"] = plain(output)
    if phase.artifact:
        with contextlib.suppress(OSError):
            text = clip(artifacts.opening(phase.artifact), _ARTIFACT_CHARACTERS)
            parts[f"The file {phase.artifact}"] = text
    parts["Commands that were run after the agent, and exited 0"] = "\n".join(phase.check)
    return "\n\n".join(f"## {title}\n{text}" for title, text in parts.items() if text.strip())

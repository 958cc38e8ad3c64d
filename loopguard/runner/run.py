"""Takes a run through its phases, and each phase through its attempts."""

import asyncio
import contextlib
import os
import termios
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from loopguard.runner import artifacts, prompts
from loopguard.runner.command import VARIABLE, with_prompt
from loopguard.runner.endings import Ending, Exit, PhaseSpent, Setback
from loopguard.runner.folder import Folder, Progress, without_secrets
from loopguard.runner.gates import Gates, exit_text
from loopguard.runner.host import Host
from loopguard.runner.monitor import Monitor
from loopguard.runner.outcome import (
    NO_CALLS,
    made_calls,
    raise_if_cut_short,
    raise_if_passed_over,
    stops_among,
)
from loopguard.runner.output import plain, say, show, warn
from loopguard.runner.process import Group, Sink, has_terminal
from loopguard.runner.tail import Tail
from loopguard.runner.tap import Hearing, Tap
from loopguard.runner.transcript import Transcript
from loopguard.runner.workflow import Job, Phase
from loopguard.units import format_dollars

_OUTPUT_BYTES = 6_000
_STDIN, _STDOUT, _STDERR = 0, 1, 2


@dataclass
class Run:
    job: Job
    phases: tuple[Phase, ...]
    command: list[str]
    env: dict[str, str]
    keeps_stdout: bool  # for the summary as JSON
    folder: Folder
    host: Host
    tap: Tap
    monitor: Monitor
    gates: Gates
    unguarded: bool = False  # an attempt made no call through the proxy
    had_finished: bool = False  # before it was resumed, and nothing has had to be done again

    async def go(self) -> None:
        """Returns when all is done, and raises `Setback` otherwise."""
        if self.folder.state.phases:
            self.folder.heading("Resumed")
        for phase in self.phases:
            progress = self.folder.state.phases.setdefault(phase.account, Progress())
            setback = await self._look_again(phase, progress) if progress.finished else None
            if not progress.finished:
                await self._work(phase, progress, setback)
                progress.stage = "passed"
                self.folder.save()
            if progress.stage == "passed" and phase.checkpoint:
                await self._checkpoint(phase, progress)
            elif progress.stage == "waiting":
                await self._approved(phase, "by resuming the run")
            progress.stage = "done"
            self.folder.save()

    async def _look_again(self, phase: Phase, progress: Progress) -> Setback | None:
        """A phase that passed before the run was resumed may not hold now."""
        later = self.phases[self.phases.index(phase) + 1 :]
        following = self.folder.state.phases.get(later[0].account) if later else None
        if following and following.attempts:  # whose work may rightly have changed anything
            return None
        if later or progress.stage != "done":
            await self._require_artifact_still(phase, progress)
        if later:
            return None
        if setback := await self._setback_of(self.gates.require_artifact_and_checks(phase)):
            self._record(setback, progress)
        self.had_finished = progress.stage == "done"
        return setback

    async def _require_artifact_still(self, phase: Phase, progress: Progress) -> None:
        try:
            await self.gates.require_artifact(phase, "is still there")
        except Setback:
            progress.stage = "ungated"  # so that it can be put back, or else is written again
            raise

    async def _work(self, phase: Phase, progress: Progress, setback: Setback | None) -> None:
        if phase.artifact and progress.artifact_before is None:
            progress.artifact_before = artifacts.stamp(phase.artifact)
        await self.host.enter(phase)
        journal = self.folder.journal() if self.folder.state.setbacks else ""
        # The agent has been paid for already. A goal would need its transcript, which is gone.
        if progress.stage == "ungated" and not phase.goal:
            if not (
                setback := await self._setback_of(self.gates.require_artifact_and_checks(phase))
            ):
                return
            self._record(setback, progress)
        most = phase.attempts or self.job.attempts
        task = prompts.task(self.job.prompt, self.phases, phase)
        transcript = Transcript() if phase.goal else None
        for number in range(1, most + 1):
            lessons = prompts.lessons(
                self.phases, phase, setback, journal, self.folder.journal_path
            )
            prompt = "\n\n".join(filter(None, (task, lessons)))
            if transcript is not None:
                transcript.begin(lessons)
            hearing = Hearing(os.urandom(4).hex(), phase.account, transcript)
            attempt = self._attempt(phase, progress, prompt, hearing, f"{number} of {most}")
            setback = await self._setback_of(attempt)
            if setback is None:
                return
            if setback.code in (Exit.LOOP, Exit.PERSON):
                progress.stopped_turns = self.host.session.status.phase(phase.account).turns
            if number == most or (setback.code is Exit.AGENT and not phase.gated):
                progress.stage = "working"
                raise setback
            journal = self.folder.journal()
            self._record(setback, progress)

    async def _setback_of(self, step: Awaitable[None]) -> Setback | None:
        try:
            await step
        except Ending:
            raise
        except Setback as setback:
            return setback
        return None

    def _record(self, setback: Setback, progress: Progress) -> None:
        progress.stage = "working"
        self.folder.state.setbacks += 1
        self.folder.note(setback.message, setback.detail)
        self.folder.save()
        say(without_secrets(setback.message))

    async def _attempt(
        self, phase: Phase, progress: Progress, prompt: str, hearing: Hearing, count: str
    ) -> None:
        title = f"Phase {phase.name}, attempt" if phase.name else "Attempt"
        output = Tail(_OUTPUT_BYTES)
        try:
            await self.monitor.settled()
            self.monitor.raise_if_ended(phase)
            progress.stage, progress.attempts = "working", progress.attempts + 1
            self.folder.save()
            self.folder.heading(f"{title} {progress.attempts}")
            say(f"{title} {count}.")
            await self._agent(phase, progress, prompt, hearing, output)
        except PhaseSpent as spent:
            # A check may have passed all along, so it cannot show that the work was done.
            if not (phase.artifact or phase.goal):
                raise
            # Nor is work that ended in a loop or a denial made good by running out of budget.
            if self.host.session.status.phase(phase.account).turns <= progress.stopped_turns:
                raise
            say(f"Phase {phase.name} has spent its budget. Its gates decide.")
            self.folder.note(spent.message)
            if setback := await self._setback_of(self._pass_gates(phase, hearing, output)):
                message = f"{setback.message} The phase has spent its budget. {spent.message}"
                raise Ending(Exit.CAP, spent.reason, message, setback.detail) from None
            return
        progress.stage = "ungated"
        self.folder.save()
        await self._pass_gates(phase, hearing, output)

    async def _pass_gates(self, phase: Phase, hearing: Hearing, output: Tail) -> None:
        await self.gates.require_artifact_and_checks(phase)
        await self.gates.require_goals(phase, hearing, output.text())

    async def _agent(
        self, phase: Phase, progress: Progress, prompt: str, hearing: Hearing, output: Tail
    ) -> None:
        before, self.tap.hearing = self.host.session.status, hearing
        earlier_events = len(self.monitor.events)
        env = self.env | {VARIABLE: prompt, "LOOPGUARD_PHASE": phase.name}
        env["LOOPGUARD_ATTEMPT"] = str(progress.attempts)

        def stream(descriptor: int) -> Sink | int:
            listened = phase.goal and not os.isatty(descriptor)
            return output.copying_to(descriptor) if listened else descriptor

        group = Group(
            with_prompt(self.command, prompt),
            env,
            listens=True,
            stdout=stream(_STDERR if self.keeps_stdout else _STDOUT),
            stderr=stream(_STDERR),
        )
        try:
            async with group:
                await self.monitor.agent(group, phase, hearing)
            if group.interrupted:
                self.monitor.interrupt("Ctrl-C")
        except OSError as error:
            message = f"Cannot run {self.command[0]}: {error.strerror}."
            raise Ending(Exit.USAGE, "usage", message) from None
        finally:
            after = await self.monitor.settled()
            spent = format_dollars(after.usd - before.usd)
            self.folder.note(f"Model calls: {after.turns - before.turns}, for {spent}.")
            stops = stops_among(self.monitor.events[earlier_events:], hearing)
            for stop in stops:
                self.folder.note(stop.message)
            if not made_calls(before, after):
                self.unguarded = True
                warn(NO_CALLS)
        self.monitor.raise_if_ended(phase, overtime=True)
        raise_if_cut_short(before, after, phase, hearing)
        raise_if_passed_over(stops, phase, hearing)
        if code := group.exited.result():
            raise Setback(Exit.AGENT, "agent", f"The agent {exit_text(code)}.")

    async def _checkpoint(self, phase: Phase, progress: Progress) -> None:
        look = f" Look at {phase.artifact}." if phase.artifact else ""
        needs = f"Phase {phase.name} is finished, and needs a person's approval.{look}"
        if not has_terminal():
            progress.stage = "waiting"
            raise Ending(Exit.PERSON, "checkpoint", f"{needs} There is no terminal to ask at.")
        termios.tcflush(_STDIN, termios.TCIFLUSH)  # what was typed earlier is no answer
        question = f"loopguard: {needs} Go on? [y/N] "
        show(question, end="")
        if not os.isatty(_STDERR):  # in a log, nobody would see it
            with contextlib.suppress(OSError), open(os.ttyname(_STDIN), "wb") as terminal:
                terminal.write(plain(question).encode(errors="replace"))
        try:
            answer = await _typed_line(self.monitor.until_answered)
        finally:
            await self.host.set_clocks_back()
        if answer.strip().lower() not in ("y", "yes"):
            progress.stage = "waiting"
            await self.host.session.record_gate("checkpoint", False, phase.account)
            raise Ending(Exit.PERSON, "checkpoint", f"Phase {phase.name} was not approved.")
        await self._require_artifact_still(phase, progress)
        await self._approved(phase, "at the terminal")

    async def _approved(self, phase: Phase, how: str) -> None:
        await self.host.session.record_gate("checkpoint", True, phase.account)
        self.folder.note(f"A person approved phase {phase.name}, {how}.")


async def _typed_line(wait: Callable[[asyncio.Future[None]], Awaitable[None]]) -> str:
    loop = asyncio.get_running_loop()
    typed: asyncio.Future[None] = loop.create_future()
    # The loop makes what it watches non-blocking, so it must not be the agents' own descriptor.
    terminal = os.open(os.ttyname(_STDIN), os.O_RDONLY | os.O_NOCTTY)
    loop.add_reader(terminal, lambda: None if typed.done() else typed.set_result(None))
    try:
        await wait(typed)
        return os.read(terminal, 1024).decode(errors="replace")
    except OSError:  # the terminal was closed
        return ""
    finally:
        loop.remove_reader(terminal)
        os.close(terminal)

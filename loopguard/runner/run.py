"""Takes a run through its phases, and each phase through its attempts.

An attempt is: a snapshot, the agent, a snapshot, any undoing or rollback, and then the gates.
`PhaseProgress.stage` is saved between the steps, so `--resume` goes on from a kill at any point.
`AttemptFailed` leads to another attempt, and its subclass `RunFailed` ends the run.
"""

from collections.abc import Awaitable
from dataclasses import dataclass

from loopguard.runner import artifacts, checkpoint, prompts
from loopguard.runner.attempt import AgentRunner, Attempt
from loopguard.runner.failures import AttemptFailed, Exit, PhaseCapReached, RunFailed
from loopguard.runner.folder import AttemptRecord, PhaseProgress, RunFolder
from loopguard.runner.gates import Gates
from loopguard.runner.host import GuardHost
from loopguard.runner.idle import IdleCounter
from loopguard.runner.monitor import Monitor
from loopguard.runner.output import say
from loopguard.runner.process import has_terminal
from loopguard.runner.review import Reviewer
from loopguard.runner.transcript import JudgeTranscript
from loopguard.runner.workflow import Job, Phase


@dataclass
class Runner:
    job: Job
    phases: tuple[Phase, ...]
    folder: RunFolder
    host: GuardHost
    monitor: Monitor
    agent: AgentRunner
    reviewer: Reviewer
    gates: Gates
    had_finished: bool = False  # before it was resumed, and nothing has had to be done again

    async def run(self) -> None:
        """Return when all is done, and raise `AttemptFailed` otherwise."""
        if self.folder.state.phases:
            self.folder.heading("Resumed")
            await self._finish_killed_attempt()
        for phase in self.phases:
            progress = self.folder.state.phases.setdefault(phase.account, PhaseProgress())
            failure = await self._check_again(phase, progress) if progress.finished else None
            if not progress.finished:
                await self._run_phase(phase, progress, failure)
                self.reviewer.notices = []
                progress.stage = "passed"
                self.folder.save()
            if progress.stage == "passed" and phase.checkpoint:
                await self._checkpoint(phase, progress)
            elif progress.stage == "waiting":
                await self._record_approval(phase, "by resuming the run")
            progress.stage = "done"
            self.folder.save()

    async def _finish_killed_attempt(self) -> None:
        for record in self.folder.state.history[-1:]:
            record.result = record.result or "killed"
            phase = next((phase for phase in self.phases if phase.account == record.phase), None)
            if phase is not None and not record.reviewed:
                await self.reviewer.review(phase, record)

    async def _check_again(self, phase: Phase, progress: PhaseProgress) -> AttemptFailed | None:
        """Test a phase that passed before the run was resumed, since its gates may fail now."""
        later = self.phases[self.phases.index(phase) + 1 :]
        following = self.folder.state.phases.get(later[0].account) if later else None
        if following and following.attempts:  # whose work may rightly have changed anything
            return None
        if later or progress.stage != "done":
            await self._require_artifact_still(phase, progress)
        if later:
            return None
        if phase.only_improves and progress.stage == "done":  # a score can always get better
            progress.stage = "working"
            return None
        if failure := await _failure_of(self.gates.require_artifact_and_checks(phase)):
            self._record_failure(failure, progress)
        self.had_finished = progress.stage == "done"
        return failure

    async def _require_artifact_still(self, phase: Phase, progress: PhaseProgress) -> None:
        try:
            await self.gates.require_artifact(phase, "is still there")
        except AttemptFailed:
            progress.stage = "ungated"  # so that it can be put back, or else is written again
            raise

    async def _run_phase(
        self, phase: Phase, progress: PhaseProgress, failure: AttemptFailed | None
    ) -> None:
        if phase.artifact and progress.artifact_before is None:
            progress.artifact_before = artifacts.stamp(phase.artifact)
        await self.host.enter(phase)
        journal = self.folder.journal() if self.folder.state.failures else ""
        # The agent has been paid for already. A goal would need its transcript, which is gone.
        if progress.stage == "ungated" and not (phase.goal or phase.only_improves):
            failure = await _failure_of(self.gates.require_artifact_and_checks(phase))
            if failure is None:
                return
            self._record_failure(failure, progress)
        await self._make_attempts(phase, progress, failure, journal)

    async def _make_attempts(
        self, phase: Phase, progress: PhaseProgress, failure: AttemptFailed | None, journal: str
    ) -> None:
        limit = phase.attempts or self.job.attempts
        task = prompts.task(self.job.prompt, self.phases, phase)
        transcript = JudgeTranscript() if phase.goal else None
        idle = IdleCounter(self.job.max_idle if phase.max_idle is None else phase.max_idle)
        for number in range(1, limit + 1):
            feedback = prompts.feedback(
                self.phases,
                phase,
                failure,
                self.reviewer.notices,
                journal,
                self.folder.journal_path,
            )
            if transcript is not None:
                transcript.begin_attempt(feedback)
            attempt = Attempt(phase, "\n\n".join(filter(None, (task, feedback))), transcript)
            failure = await _failure_of(self._attempt(attempt, progress, number, limit))
            if failure is None and (attempt.spent_budget or not phase.only_improves):
                return
            if phase.only_improves:
                idle.add_score(is_better=attempt.record is not None and attempt.record.is_best)
            elif failure is not None:
                idle.add_failure(failure, attempt.record.files if attempt.record else None)
            if failure is not None and failure.code in (Exit.LOOP, Exit.PERSON):
                progress.stopped_turns = self.host.session.status.phase(phase.account).turns
            can_retry = failure is None or failure.code is not Exit.AGENT or phase.can_be_tested
            if number == limit or idle.is_stuck or not can_retry:
                progress.stage = "working"
                await self._give_up(attempt, progress, failure, idle, number == limit)
                return
            journal = self.folder.journal()
            if failure is not None:
                self._record_failure(failure, progress)

    async def _give_up(
        self,
        attempt: Attempt,
        progress: PhaseProgress,
        failure: AttemptFailed | None,
        idle: IdleCounter,
        used_all: bool,
    ) -> None:
        """Make no more attempts. Raises why, unless the best files are good enough."""
        phase = attempt.phase
        if failure is not None and failure.reason == "score":  # the best files are back in place
            failure = await _failure_of(self._pass_gates(attempt))
        if failure is not None:
            if idle.is_stuck and not used_all:
                message = f"{idle.explain()} {failure.message}"
                raise RunFailed(Exit.GATE, "idle", message, failure.detail)
            if idle.is_stuck:
                failure.message = f"{failure.message} {idle.explain()}"
            raise failure
        if phase.only_improves and progress.best_score is None:
            raise RunFailed(Exit.GATE, "score", f"`{phase.score}` never printed a score.")
        if phase.only_improves and not used_all:
            if not progress.improved:
                raise RunFailed(Exit.GATE, "idle", idle.explain())
            self.folder.tell(idle.explain())

    def _record_failure(self, failure: AttemptFailed, progress: PhaseProgress) -> None:
        progress.stage = "working"
        self.folder.state.failures += 1
        if failure.reason != "score":  # which the reviewer has told already
            self.folder.tell(failure.message, failure.detail)
        self.folder.save()

    async def _attempt(
        self, attempt: Attempt, progress: PhaseProgress, number: int, limit: int
    ) -> None:
        """Run the agent and then the gates. Raises `AttemptFailed` unless they all pass."""
        result = "passed"
        try:
            try:
                await self._work(attempt, progress, number, limit)
            except PhaseCapReached as reached:
                return await self._pass_gates_at_cap(attempt, progress, reached)
            await self._pass_gates(attempt)
        except AttemptFailed as failure:
            result = failure.reason
            raise
        finally:
            if attempt.record is not None:
                attempt.record.result = result

    async def _work(
        self, attempt: Attempt, progress: PhaseProgress, number: int, limit: int
    ) -> None:
        """Run the agent between two snapshots. The second is taken however the agent ends."""
        phase, state = attempt.phase, self.folder.state
        await self.monitor.settled()
        self.monitor.raise_if_ended(phase)
        record = AttemptRecord(state.attempts + 1, phase.account)
        title = f"Phase {phase.name}, attempt" if phase.name else "Attempt"
        self.folder.heading(f"{title} {progress.attempts + 1}")
        await self.reviewer.begin(phase, record, is_first=number == 1)
        self.monitor.raise_if_ended(phase)
        attempt.record = record
        state.history.append(record)
        progress.stage, progress.attempts = "working", progress.attempts + 1
        self.folder.save()
        say(f"{title} {number} of {limit}.")
        try:
            await self.agent.run(attempt)
            progress.stage = "ungated"
            self.folder.save()
        finally:
            rolled_back = await self.reviewer.review(phase, record)
        self.monitor.raise_if_stopped()
        if rolled_back is not None:
            raise rolled_back

    async def _pass_gates_at_cap(
        self, attempt: Attempt, progress: PhaseProgress, reached: PhaseCapReached
    ) -> None:
        """Let the gates decide a phase that has spent its budget, or raise `RunFailed`."""
        phase = attempt.phase
        # A check may have passed all along, so it cannot show that the work was done.
        if not (phase.artifact or phase.goal):
            raise reached
        # Nor is work that ended in a loop or a denial made good by running out of budget.
        if self.host.session.status.phase(phase.account).turns <= progress.stopped_turns:
            raise reached
        say(f"Phase {phase.name} has spent its budget. Its gates decide.")
        self.folder.note(reached.message)
        if failure := await _failure_of(self._pass_gates(attempt)):
            message = f"{failure.message} The phase has spent its budget. {reached.message}"
            raise RunFailed(Exit.CAP, reached.reason, message, failure.detail) from None
        attempt.spent_budget = True

    async def _pass_gates(self, attempt: Attempt) -> None:
        phase = attempt.phase
        await self.gates.require_artifact_and_checks(phase)
        if phase.goal:
            diff = await self.reviewer.diff_of_phase(phase, attempt.record)
            await self.gates.require_goals(phase, attempt.log, attempt.output.text(), diff)

    async def _checkpoint(self, phase: Phase, progress: PhaseProgress) -> None:
        look = f" Look at {phase.artifact}." if phase.artifact else ""
        needs = f"Phase {phase.name} is finished, and needs a person's approval.{look}"
        if not has_terminal():
            progress.stage = "waiting"
            raise RunFailed(Exit.PERSON, "checkpoint", f"{needs} There is no terminal to ask at.")
        try:
            approved = await checkpoint.confirm(f"{needs} Go on?", self.monitor)
        finally:
            await self.host.set_clocks_back()
        if not approved:
            progress.stage = "waiting"
            await self.gates.record(phase, "checkpoint", phase.name, passed=False)
            raise RunFailed(Exit.PERSON, "checkpoint", f"Phase {phase.name} was not approved.")
        await self._require_artifact_still(phase, progress)
        await self._record_approval(phase, "at the terminal")

    async def _record_approval(self, phase: Phase, how: str) -> None:
        await self.gates.record(phase, "checkpoint", phase.name, passed=True)
        self.folder.note(f"A person approved phase {phase.name}, {how}.")


async def _failure_of(step: Awaitable[None]) -> AttemptFailed | None:
    """Return the failure that a step raises, unless it is one that ends the run."""
    try:
        await step
    except RunFailed:
        raise
    except AttemptFailed as failure:
        return failure
    return None

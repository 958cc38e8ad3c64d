"""What follows each attempt: a snapshot, undoing protected changes, the score and a rollback."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from loopguard.judge.evidence import clip
from loopguard.runner.failures import AttemptFailed, Exit, RunFailed
from loopguard.runner.folder import AttemptRecord, RunFolder
from loopguard.runner.gates import Gates
from loopguard.runner.git import GitError
from loopguard.runner.output import listed, say, warn
from loopguard.runner.score import format_score
from loopguard.runner.workflow import Phase
from loopguard.runner.workspace import GitWorkspace, Workspace

T = TypeVar("T")

_PATCH_CHARACTERS = 3_000


@dataclass
class Reviewer:
    """Snapshots the files around each attempt, and keeps or undoes what it changed."""

    workspace: Workspace
    folder: RunFolder
    gates: Gates
    # What the next attempt has to be told about the last one's changes.
    notices: list[str] = field(default_factory=list)

    async def begin(self, phase: Phase, record: AttemptRecord, is_first: bool) -> None:
        """Take the snapshot that an attempt starts from, and score it if it is a phase's first."""
        if is_first and phase.score:
            progress = self.folder.state.phases[phase.account]
            # After a resume too, since a person may have changed the files.
            progress.best_score, problem = await self.gates.measure_score(phase)
            if not progress.attempts:
                progress.first_score = progress.best_score
            if progress.best_score is None:
                self.folder.tell(f"The files have no score yet. {problem}")
            else:
                self.folder.tell(f"The score to beat is {format_score(progress.best_score)}.")
        await self._on_files(phase, lambda: self.workspace.begin_attempt(record, phase, is_first))

    async def review(self, phase: Phase, record: AttemptRecord) -> AttemptFailed | None:
        """Return a failure if the attempt was rolled back. Safe to repeat after a kill."""
        self.notices = []
        await self._on_files(phase, lambda: self.workspace.end_attempt(record, phase))
        if record.undone:
            files = listed(record.undone, record.undone_count)
            self.folder.tell(f"Changes to protected files were undone: {files}.")
            self.notices.append(
                f"The previous attempt changed protected files, and that was undone: {files}. "
                f"Do not add, change or delete anything that matches {listed(phase.protect)}."
            )
        if record.files is not None:
            self.folder.note(f"Changed {record.describe_changes()}.")
        failure = None
        if phase.score and isinstance(self.workspace, GitWorkspace):
            failure = await self._keep_or_roll_back(self.workspace, phase, record)
        record.reviewed = True
        self.folder.save()
        return failure

    async def _keep_or_roll_back(
        self, workspace: GitWorkspace, phase: Phase, record: AttemptRecord
    ) -> AttemptFailed | None:
        progress = self.folder.state.phases[phase.account]
        best, problem = progress.best_score, ""
        if not record.rolled_back:  # otherwise a kill cut the rollback short
            record.score, problem = await self.gates.measure_score(phase)
        score = f"It has no score. {problem}".rstrip()
        if record.score is not None:
            score = f"It scored {format_score(record.score)}."
        if best is None or (record.score is not None and record.score >= best):
            record.is_best |= record.score != best
            progress.best_score = record.score
            workspace.keep_as_best(record)
            self.folder.tell(
                score if best is None else f"{score} The best was {format_score(best)}."
            )
            return None

        record.rolled_back, progress.stage = True, "working"
        self.folder.save()
        patch = await self._on_files(phase, lambda: workspace.diff_of_attempt(record))
        paths = await self._on_files(phase, lambda: workspace.roll_back(record))
        message = f"{score} The best is {format_score(best)}, so it was rolled back."
        self.folder.tell(message, f"Files put back: {listed(paths)}" if paths else "")
        say(f"To get it back: loopguard runs restore {self.folder.state.id} {record.number}")
        self.notices.append(
            "The previous attempt was rolled back, so the files are the best so far. Try something "
            f"else. What it tried, as a record:\n{clip(patch or 'nothing', _PATCH_CHARACTERS)}"
        )
        return AttemptFailed(Exit.GATE, "score", message)

    async def diff_of_phase(self, phase: Phase, record: AttemptRecord | None) -> str:
        """Return the phase's changes as a patch for the judge, or nothing outside git."""
        workspace = self.workspace
        if record is None or not isinstance(workspace, GitWorkspace):
            return ""
        return await self._on_files(phase, lambda: workspace.diff_of_phase(record)) or ""

    async def _on_files(self, phase: Phase, operation: Callable[[], T]) -> T | None:
        """Run a workspace operation. Its failure ends only a run that depends on snapshots."""
        try:
            return await asyncio.to_thread(operation)
        except (GitError, OSError) as error:
            if phase.protect or phase.score:
                message = f"The files can no longer be protected or rolled back: {error}."
                raise RunFailed(Exit.GATE, "snapshot", message) from None
            warn(f"a snapshot failed, so changed files may go unreported: {error}.")
            return None

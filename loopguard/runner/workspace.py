"""The project's files during a run: what each attempt changed, and undoing it."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from loopguard.errors import ConfigError
from loopguard.runner.folder import AttemptRecord, RunFolder
from loopguard.runner.gate_files import GateFiles, is_cache, protected
from loopguard.runner.git import GitError
from loopguard.runner.output import plain, say, warn
from loopguard.runner.snapshots import Repository, WorkTree, as_left, before
from loopguard.runner.workflow import Phase

_MAX_FILES_WITHOUT_GIT = 100_000
_MAX_HASHED_BYTES = 2**20
_MAX_PATCH_BYTES = 200_000
_MAX_UNDONE_KEPT = 20
_NOT_SEARCHED = {".loopguard", ".git", ".hg", ".venv", "venv", "node_modules", "__pycache__"}


def shown(path: str) -> str:
    """Return a path as text that can be stored, though its bytes may be no valid UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


class GitWorkspace:
    """Keeps snapshot 0 from before the run, and snapshot N of the files that attempt N's gates saw.

    Every method may raise `GitError` or `OSError`, and may be called again after a kill.
    """

    def __init__(self, tree: WorkTree, folder: RunFolder, gate_files: GateFiles) -> None:
        self._tree, self._repository = tree, tree.repository
        self._state, self._gate_files = folder.state, gate_files
        self._commits = self._repository.snapshots(self._state.id)
        if "0" not in self._commits:
            self._take("0")
        # The agent may delete .gitignore, and that must not put .env into a snapshot.
        tree.never_include = self._repository.left_out(self._commits["0"])

    def _take(self, name: str, parent: str | None = None, also: Sequence[str] = ()) -> str:
        return self._keep(name, self._tree.snapshot(parent, also))

    def _keep(self, name: str, commit: str) -> str:
        self._repository.name(self._state.id, name, commit)
        self._commits[name] = commit
        return commit

    def _from_here(self, path: str) -> str:
        return os.path.relpath(self._repository.top / path)

    def begin_attempt(self, record: AttemptRecord, phase: Phase, is_first: bool) -> None:
        """`is_first`: the phase has just begun or been resumed, so the files are the user's."""
        commit = self._take(before(record.number))
        if not is_first:
            return
        self._state.baseline = self._state.best = commit
        files = self._repository.files(commit) if phase.protect else []
        for glob in phase.protect:
            matches = protected([glob.removeprefix("!")], self._repository.top)
            if not any(map(matches, files)):
                warn(f"the protected path {glob} matches no file, or only ones that git ignores.")

    def end_attempt(self, record: AttemptRecord, phase: Phase) -> None:
        """Take the attempt's snapshot, undo changes to protected paths, and fill in `record`."""
        start, name = self._commits.get(before(record.number)), str(record.number)
        if start is None:  # pruned while the run was stopped
            return
        if name not in self._commits:
            left = self._tree.snapshot(start)
            if phase.protect:
                left = self._undo_protected(record, phase, start, left)
            self._keep(name, left)
        end = self._commits[name]
        record.files = len(self._repository.changes(start, end))
        record.added, record.removed = self._repository.line_counts(start, end)
        self._note_gate_files(start, end)

    def _undo_protected(self, record: AttemptRecord, phase: Phase, start: str, left: str) -> str:
        """Return a snapshot in which the protected paths are as the phase found them."""
        baseline, repository = self._state.baseline, self._repository
        is_protected = protected(phase.protect, repository.top)
        if hidden := self._tree.newly_ignored(baseline, left, is_protected):
            left = self._tree.snapshot(start, hidden)
        if not any(is_protected(path) for _, path in repository.changes(baseline, left)):
            return left
        if as_left(record.number) in self._commits:  # a kill cut an earlier undo short
            self._keep(f"{record.number}-at-{left[:8]}", left)
        else:
            self._keep(as_left(record.number), left)
        self._tree.restore(left, baseline, is_protected)
        # What a check wrote between attempts is undone too, but is not the agent's doing.
        by_agent = repository.changes(start, self._commits[as_left(record.number)])
        paths = (path for _, path in by_agent if is_protected(path) and not is_cache(path))
        undone = [shown(self._from_here(path)) for path in paths]
        record.undone, record.undone_count = undone[:_MAX_UNDONE_KEPT], len(undone)
        return self._tree.snapshot(start)

    def keep_as_best(self, record: AttemptRecord) -> None:
        self._state.best = self._commits.get(str(record.number), self._state.best)

    def roll_back(self, record: AttemptRecord) -> list[str]:
        """Put back the files in which an attempt differs from the best tree, and return them."""
        best, end = self._state.best, self._commits.get(str(record.number))
        if end is None:
            return []
        paths = {path for _, path in self._repository.changes(best, end)}
        current = self._tree.snapshot(end)
        if self._repository.changes(end, current):  # by the score command, or a person after a kill
            self._keep(f"{record.number}-at-{current[:8]}", current)
        self._tree.restore(current, best, paths.__contains__)
        self._note_gate_files(best, best)
        return [shown(self._from_here(path)) for path in sorted(paths)]

    def _note_gate_files(self, start: str, end: str) -> None:
        """Update the list of gate files that some attempt has changed, and that still differ."""
        repository, first = self._repository, self._commits["0"]
        touched = {path for _, path in repository.changes(start, end)}
        known, changed = set(self._state.changed_gate_files), []
        for status, path in repository.changes(first, end):
            local = self._from_here(path)
            if status == "A" or not (path in touched or shown(local) in known):
                continue

            def versions(path: str = path) -> tuple[bytes, bytes]:
                return repository.read(first, path), repository.read(end, path)

            if self._gate_files.includes(local) and not self._gate_files.is_unaffected(
                local, versions
            ):
                changed.append(shown(local))
        self._state.changed_gate_files = changed

    def diff_of_attempt(self, record: AttemptRecord) -> str:
        return self._patch(before(record.number), self._commits.get(str(record.number)))

    def diff_of_phase(self, record: AttemptRecord) -> str:
        """Return all that the phase has changed up to this attempt, as a patch."""
        first = next(each for each in self._state.history if each.phase == record.phase)
        end = self._state.best if record.rolled_back else self._commits.get(str(record.number))
        return self._patch(before(first.number), end)

    def _patch(self, start_name: str, end: str | None) -> str:
        if start_name not in self._commits or end is None:
            return ""
        patch = self._repository.patch(self._commits[start_name], end, "--stat", "-M")
        return plain(patch[:_MAX_PATCH_BYTES].decode(errors="replace")) or "No file has changed."


class PlainWorkspace:
    """Outside git nothing can be undone, but changes are still noticed, mostly by files' times."""

    def __init__(self, folder: RunFolder, gate_files: GateFiles) -> None:
        self._state, self._gate_files = folder.state, gate_files
        self._earlier = set(self._state.changed_gate_files)  # from before the run was resumed
        self._first: dict[str, str] | None = None
        self._start: dict[str, str] | None = None
        self._touched: set[str] = set()

    def begin_attempt(self, record: AttemptRecord, phase: Phase, is_first: bool) -> None:
        self._start = self._stamps()
        if self._first is None:
            self._first = self._start

    def end_attempt(self, record: AttemptRecord, phase: Phase) -> None:
        if self._start is None or self._first is None or (now := self._stamps()) is None:
            return
        changed = {path for path, _ in self._start.items() ^ now.items()}
        record.files = len(changed)
        self._touched |= set(filter(self._gate_files.includes, changed)) & self._first.keys()
        differing = {shown(path) for path in self._touched if self._first[path] != now.get(path)}
        self._state.changed_gate_files = sorted(differing | self._earlier)

    def _stamps(self) -> dict[str, str] | None:
        """Return a stamp for each file, which changes when it does. None if there are too many."""
        stamps = {}
        for folder, folders, names in os.walk("."):
            folders[:] = [name for name in folders if name not in _NOT_SEARCHED]
            for name in names:
                path = os.path.normpath(os.path.join(folder, name))
                with contextlib.suppress(OSError):
                    stamps[path] = self._stamp(path)
            if len(stamps) > _MAX_FILES_WITHOUT_GIT:
                return None
        return stamps

    def _stamp(self, path: str) -> str:
        status = os.lstat(path)
        small = os.path.isfile(path) and status.st_size <= _MAX_HASHED_BYTES
        if small and self._gate_files.includes(path):
            return xxh3_64_hexdigest(Path(path).read_bytes())
        return f"{status.st_mtime_ns} {status.st_size}"


Workspace = GitWorkspace | PlainWorkspace


def find_repository(phases: Sequence[Phase]) -> Repository | None:
    """Raises `ConfigError` if there is none, and the run could not do its job without one."""
    try:
        return Repository()
    except GitError as error:
        _go_on_without_snapshots(phases, error)
        return None


@contextlib.contextmanager
def open_workspace(
    repository: Repository | None, folder: RunFolder, phases: Sequence[Phase]
) -> Iterator[Workspace]:
    checks = (check for phase in phases for check in phase.check)
    gate_files = GateFiles(checks, (phase.score for phase in phases if phase.score))
    workspace: Workspace = PlainWorkspace(folder, gate_files)
    with contextlib.ExitStack() as stack:
        try:
            if repository is not None:
                tree = stack.enter_context(WorkTree(repository))
                workspace = GitWorkspace(tree, folder, gate_files)
        except (GitError, OSError) as error:
            _go_on_without_snapshots(phases, error)
        yield workspace


def _go_on_without_snapshots(phases: Sequence[Phase], error: Exception) -> None:
    outside = "not a git repository" in str(error)
    why = "this folder is not in a git repository" if outside else str(error).rstrip(".")
    for option in ("protect", "score"):
        if any(getattr(phase, option) for phase in phases):
            advice = " Run `git init`: nothing needs to be committed." if outside else ""
            raise ConfigError(f"--{option} needs git to undo changes, and {why}.{advice}")
    say(f"There are no snapshots, since {why}.")

"""Earlier runs in this project: listing them, and showing, restoring or pruning their snapshots."""

import contextlib
import json
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from loopguard.errors import ConfigError
from loopguard.runner.folder import RUNS, RunFolder, state_files
from loopguard.runner.git import GitError
from loopguard.runner.output import warn
from loopguard.runner.snapshots import Repository, WorkTree, as_left

_LATEST = ("last", "latest")


def all_runs() -> list[RunFolder]:
    """Return every run that can be read, the most recently active first."""
    folders = []
    for path in state_files():
        try:
            folders.append(RunFolder.load(path))
        except ConfigError as error:
            warn(str(error))
    return folders


def find_run(given: str) -> RunFolder:
    return RunFolder.load(RUNS / _choose(given, _ids_with_folders()) / "state.json")


def _ids_with_folders() -> list[str]:
    return [path.parent.name for path in state_files()]


def _choose(given: str, ids: list[str]) -> str:
    """Return the one id that starts or ends with `given`. "last" is the first in the list."""
    matches = [each for each in ids if each.startswith(given) or each.endswith(given)]
    if given.lower() in _LATEST:
        matches = ids[:1]
    if not matches:
        raise ConfigError(
            f"There is no run {given} in {RUNS.absolute()}. `loopguard runs` lists them."
        )
    if len(matches) > 1:
        raise ConfigError(f"{given} could be any of {len(matches)} runs. Give more of the id.")
    return matches[0]


def describe(folder: RunFolder) -> dict[str, Any]:
    """Return a run as JSON. One with no summary, and no process, was killed."""
    state, summary = folder.state, {}
    with contextlib.suppress(OSError, ValueError):
        summary = json.loads((folder.path / "summary.json").read_bytes())
    status = "running" if folder.is_running() else "finished" if summary else "dead"
    active_at = (folder.path / "state.json").stat().st_mtime
    return {
        "id": state.id,
        "state": status,
        **{name: summary.get(name) for name in ("outcome", "exit_code", "reason", "message")},
        "updated_at": datetime.fromtimestamp(active_at).astimezone().isoformat(timespec="seconds"),
        "attempts": state.attempts,
        "usd": summary.get("usd", sum(record.usd for record in state.history)),
        "score": state.best_score,
        "changed_gate_files": state.changed_gate_files,
        "history": msgspec.to_builtins(state.history),
        "journal": str(folder.journal_path),
    }


@contextlib.contextmanager
def _repository() -> Iterator[Repository]:
    try:
        yield Repository()
    except (GitError, OSError) as error:
        raise ConfigError(f"Snapshots cannot be used here: {error}") from None


def _find_snapshot(repository: Repository, given_id: str, name: str) -> tuple[str, dict[str, str]]:
    """Return a run's id and its snapshots, among which `name` is. Its folder may be gone."""
    ids = dict.fromkeys([*_ids_with_folders(), *reversed(repository.newest_times())])
    run_id = _choose(given_id, list(ids))
    commits = repository.snapshots(run_id)
    if name not in commits:
        numbers = ", ".join(sorted(filter(str.isdigit, commits), key=int))
        known = f"It has {numbers}." if numbers else "It has none."
        raise ConfigError(f"{run_id} has no snapshot {name}. {known}")
    return run_id, commits


def diff(given_id: str, name: str) -> tuple[bytes, bool]:
    """Return what an attempt changed as a patch, and whether some of that was undone."""
    with _repository() as repository:
        _, commits = _find_snapshot(repository, given_id, name)
        commit = commits.get(as_left(name), commits[name])
        patch = repository.patch(repository.parent(commit) or commit, commit, "-M")
        return patch, as_left(name) in commits


def restore(given_id: str, name: str) -> tuple[str, str, int]:
    """Put a snapshot's files in place, after taking one of those that it replaces.

    Returns the run's id, the name of the new snapshot, and the number of files that changed.
    """
    with _repository() as repository:
        run_id, commits = _find_snapshot(repository, given_id, name)
        if running := [folder.state.id for folder in all_runs() if folder.is_running()]:
            raise ConfigError(f"{running[0]} is still running here. Stop it before you restore.")
        saved = f"saved-{1 + sum(each.startswith('saved-') for each in commits)}"
        with WorkTree(repository) as tree:
            tree.never_include = repository.left_out(commits[name])
            current = tree.snapshot(commits[name])
            repository.name(run_id, saved, current)
            changed = tree.restore(current, commits[name])
    _forget_unfinished_review(RUNS / run_id / "state.json")
    return run_id, saved, len(changed)


def _forget_unfinished_review(state_file: Path) -> None:
    """Keep `--resume` from completing a killed rollback over the files that a person chose."""
    if state_file.exists():
        folder = RunFolder.load(state_file)
        for record in folder.state.history[-1:]:
            if not record.reviewed:
                record.reviewed = True
                folder.save()


def prune(given_id: str | None, older_than: float) -> tuple[int, int]:
    """Delete the snapshots of one run, or of every old one. Returns how many runs and snapshots."""
    with _repository() as repository:
        times = repository.newest_times()
        running = {folder.state.id for folder in all_runs() if folder.is_running()}
        if given_id is None:
            old = [each for each, at in times.items() if at <= time.time() - older_than]
            ids = [each for each in old if each not in running]
        else:
            ids = [_choose(given_id, list(reversed(times)))]
            if ids[0] in running:
                raise ConfigError(f"{ids[0]} is still running.")
        return len(ids), sum(map(repository.delete, ids))

"""Times snapshots of 50,000 files against `git status`: python -m benchmarks.snapshots"""

import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from loopguard.runner.snapshots import Repository, WorkTree

FOLDERS, FILES_IN_EACH = 500, 100
CHANGED_FILES = 10
TRIALS = 7


def git(*arguments: str) -> None:
    identity = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@localhost")
    subprocess.run(
        ["git", *identity, "-c", "gc.auto=0", *arguments], check=True, capture_output=True
    )


def make_repository() -> None:
    for folder in range(FOLDERS):
        os.mkdir(f"package{folder}")
        for file in range(FILES_IN_EACH):
            Path(f"package{folder}/module{file}.py").write_text(f"value = {folder, file}\n" * 40)
    time.sleep(1)  # git reads again any file that is as new as its index
    git("init", "-q")
    git("-c", "core.bigFileThreshold=1", "add", "-A")  # into one pack, as in a clone
    git("commit", "-qm", "Start")


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def trial(number: int) -> tuple[float, float, float]:
    """Return the seconds for `git status`, a run's first snapshot, and a later one."""
    repository = Repository()
    with contextlib.ExitStack() as stack:
        tree = WorkTree(repository)
        first = seconds(lambda: repository.name("run", "0", stack.enter_context(tree).snapshot()))
        for folder in range(CHANGED_FILES):
            Path(f"package{folder}/module0.py").write_text(f"value = {number}\n")
        status = seconds(lambda: git("status"))
        later = seconds(lambda: repository.name("run", "1", tree.snapshot()))
    return status, first, later


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        make_repository()
        status, first, later = map(statistics.median, zip(*map(trial, range(TRIALS)), strict=True))
    print(f"{FOLDERS * FILES_IN_EACH:,} files, {CHANGED_FILES} changed, medians of {TRIALS}:")
    print(f"  git status            {status:.3f} s")
    print(f"  a snapshot            {later:.3f} s, {later / status:.1f} times git status")
    print(f"  a run's first one     {first:.3f} s, {first / status:.1f} times git status")


if __name__ == "__main__":
    main()

"""Runs git."""

import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

# A hook that starts a run passes these on, and they would point our commands at its index.
_INHERITED = ("GIT_INDEX_FILE", "GIT_PREFIX")


class GitError(Exception):
    """A git command failed, or git is not installed."""


class Git:
    """Runs git in one folder, with extra environment variables."""

    def __init__(self, folder: Path, env: Mapping[str, str] | None = None) -> None:
        self._folder = folder
        inherited = {name: value for name, value in os.environ.items() if name not in _INHERITED}
        self._env = {**inherited, "LC_ALL": "C", **(env or {})}

    def run(self, *arguments: str, stdin: bytes = b"", ok: tuple[int, ...] = (0,)) -> bytes:
        """Return the command's output. Raises `GitError` unless its exit code is in `ok`."""
        try:
            done = subprocess.run(
                ["git", *arguments],
                cwd=self._folder,
                env=self._env,
                input=stdin,
                capture_output=True,
                start_new_session=True,  # Ctrl-C ends the run, which still needs this result
            )
        except OSError as error:
            raise GitError(f"git cannot be run: {error.strerror}") from None
        if done.returncode not in ok:
            problem = " ".join(os.fsdecode(done.stderr).split())[:300]
            raise GitError(f"git {arguments[0]} failed: {problem}")
        return done.stdout

    def line(self, *arguments: str, stdin: bytes = b"") -> str:
        """Return the command's one line of output."""
        return os.fsdecode(self.run(*arguments, stdin=stdin)).removesuffix("\n")

    def fields(
        self, *arguments: str, stdin: Iterable[str] = (), ok: tuple[int, ...] = (0,)
    ) -> list[str]:
        """Run a command whose input and output are NUL-terminated fields, as with `-z`."""
        data = os.fsencode("".join(f"{field}\0" for field in stdin))
        return os.fsdecode(self.run(*arguments, stdin=data, ok=ok)).split("\0")[:-1]

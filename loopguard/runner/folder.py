"""A run's folder: how far it has come, and its journal. It holds no prompt or transcript."""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from loopguard.config import ConfigError
from loopguard.loops import mask_secrets
from loopguard.runner.output import plain, warn

RUNS = Path(".loopguard/runs")
_DETAIL_CHARACTERS = 1_000
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW", re.IGNORECASE)


class Progress(msgspec.Struct):
    """One phase. working: the agent is due. ungated: it has finished, and the gates are due.
    passed: a checkpoint is due. waiting: the run ended there, so resuming it is the yes.
    """

    stage: Literal["working", "ungated", "passed", "waiting", "done"] = "working"
    attempts: int = 0
    artifact_before: str | None = None  # its stamp when the phase began
    seconds: float = 0
    stopped_turns: int = 0  # its turns when an attempt last ended in a loop or a denial

    @property
    def finished(self) -> bool:
        return self.stage not in ("working", "ungated")


class State(msgspec.Struct):
    id: str
    task: str  # a hash of the prompt, the phases and their gates
    ledger: str = ""
    gated: bool = False
    caps: dict[str, str] = {}  # as the flags gave them
    sent: list[str] = []  # the caps that a team's server has been given
    turns: int = 0
    seconds: float = 0
    setbacks: int = 0
    phases: dict[str, Progress] = {}


def without_secrets(text: str) -> str:
    for name, value in os.environ.items():
        if len(value) >= 8 and _SECRET_NAME.search(name):
            text = text.replace(value, "***")
    return mask_secrets(plain(text))


class Folder:
    def __init__(self, state: State) -> None:
        self.state = state
        self.path = (RUNS / state.id).absolute()
        self.journal_path = self.path / "journal.md"
        self._journal = ""
        self._lock: int | None = None
        self._unwritten: set[str] = set()

    @classmethod
    def new(cls, task: str) -> "Folder":
        return cls(State(time.strftime("run-%Y%m%d-%H%M%S-") + os.urandom(4).hex(), task))

    @classmethod
    def to_resume(cls, task: str, run_id: str | None) -> "Folder":
        """The run with this id, or the latest of this task, or else the latest of all."""
        paths = sorted(RUNS.glob("*/state.json"), key=lambda p: p.stat().st_mtime_ns, reverse=True)
        paths = [path for path in paths if path.parent.name.startswith(run_id or "")]
        if not paths:
            which = f"no run {run_id}" if run_id else "no run"
            raise ConfigError(f"There is {which} to resume in {RUNS.absolute()}.")
        for state in _states(paths):
            if state.task == task:
                return cls(state)
        return cls(next(_states(paths)))

    def lock(self) -> None:
        """Held until this process ends, however it ends."""
        try:
            self._make()
            self._lock = self._lock or os.open(self.path, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"{self.state.id} is still running.") from None
        except OSError as error:
            raise ConfigError(f"Cannot make {self.path}: {error.strerror}.") from None

    def _make(self) -> None:
        """Before every write, since agents run `git clean`."""
        self.path.mkdir(parents=True, exist_ok=True)
        if not (ignore := self.path.parent / ".gitignore").exists():
            ignore.write_text("*\n")

    def write(self, name: str, data: bytes) -> None:
        try:
            self._make()
            with (draft := self.path / f"{name}.new").open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path / name)
        except OSError as error:  # no reason to throw away the work in hand
            if name not in self._unwritten:
                warn(f"cannot write {self.path / name}: {error.strerror}.")
            self._unwritten.add(name)

    def save(self) -> None:
        self.write("state.json", msgspec.json.encode(self.state))

    def journal(self) -> str:
        """With whatever a person or the agent has added to it."""
        with contextlib.suppress(OSError):
            self._journal = self.journal_path.read_text("utf-8-sig", errors="replace")
        return self._journal or f"# Journal of {self.state.id}\n"

    def heading(self, text: str) -> None:
        self._add(f"\n## {text} ({time.strftime('%Y-%m-%d %H:%M')})\n\n")

    def note(self, text: str, detail: str = "") -> None:
        """A line that was just written is not repeated, and only gains the detail."""
        detail = without_secrets(detail)[-_DETAIL_CHARACTERS:]
        quoted = "".join(f"      {line}\n" for line in detail.splitlines())
        line = "- " + " ".join(without_secrets(text).split()) + "\n"
        self._add(
            ("" if self.journal().endswith(line) else line) + (f"\n{quoted}\n" if quoted else "")
        )

    def _add(self, text: str) -> None:
        before = self.journal()
        self._journal = before + (text.lstrip("\n") if before.endswith("\n\n") else text)
        self.write(self.journal_path.name, self._journal.encode(errors="replace"))


def _states(paths: list[Path]) -> Iterator[State]:
    for path in paths:
        try:
            state = msgspec.json.decode(path.read_bytes(), type=State)
        except (OSError, msgspec.MsgspecError) as error:
            raise ConfigError(f"{path}: cannot be read: {error}") from None
        yield msgspec.structs.replace(state, id=path.parent.name)

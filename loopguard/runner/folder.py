"""A run's folder: its saved state and its journal. It holds no prompt or transcript."""

import contextlib
import fcntl
import os
import time
from pathlib import Path
from typing import Literal, Self

import msgspec

from loopguard.errors import ConfigError
from loopguard.runner.output import say, warn, without_secrets
from loopguard.store.runs import GateRecord
from loopguard.text import decode
from loopguard.units import counted

RUNS = Path(".loopguard/runs")
_DETAIL_CHARACTERS = 1_000
_LOCK_TRIES = 5


class PhaseProgress(msgspec.Struct):
    """How far one phase has come.

    working: the agent runs next.
    ungated: the agent has finished, and the gates run next.
    passed:  the gates have passed, and a checkpoint may be next.
    waiting: the run ended at the checkpoint, so resuming it gives the approval.
    """

    stage: Literal["working", "ungated", "passed", "waiting", "done"] = "working"
    attempts: int = 0
    artifact_before: str | None = None  # the artifact's stamp when the phase began
    seconds: float = 0
    stopped_turns: int = 0  # the phase's turns when an attempt last ended in a loop or a denial
    first_score: float | None = None  # of the files as the phase found them
    best_score: float | None = None

    @property
    def finished(self) -> bool:
        return self.stage not in ("working", "ungated")

    @property
    def improved(self) -> bool:
        return self.best_score is not None and (
            self.first_score is None or self.best_score > self.first_score
        )


class AttemptRecord(msgspec.Struct):
    number: int  # counted through all phases, from 1
    phase: str = ""
    result: str = ""  # "passed", or the reason that it failed; empty until that is known
    usd: float = 0
    files: int | None = None  # how many it changed, if that is known
    added: int = 0  # lines
    removed: int = 0
    undone: list[str] = []  # the first few protected files that it changed
    undone_count: int = 0
    score: float | None = None
    is_best: bool = False  # its score was higher than any before
    rolled_back: bool = False
    reviewed: bool = False  # its snapshot, undoing, scoring and rollback are all complete

    def describe_changes(self) -> str:
        """Return the diffstat, such as "2 files, +10 -3", or nothing if it is not known."""
        if not self.files:
            return "" if self.files is None else "no files"
        lines = f", +{self.added:,} -{self.removed:,}" if self.added or self.removed else ""
        return counted(self.files, "file") + lines

    def describe_result(self) -> str:
        parts = [self.result if self.result in ("", "passed") else f"failed ({self.result})"]
        if self.undone_count:
            parts.append(f"{counted(self.undone_count, 'protected file')} put back")
        if self.rolled_back:
            parts.append("rolled back")
        return ", ".join(filter(None, parts))


class SavedRun(msgspec.Struct):
    """The content of state.json."""

    id: str
    task: str  # a hash of the prompt, the phases and their gates
    ledger: str = ""
    gated: bool = False
    scored: bool = False
    caps: dict[str, str] = {}  # as the flags gave them
    protect: tuple[str, ...] = ()  # the values of --protect
    sent: list[str] = []  # the caps that a team's server has been given, as PHASE=NAME=VALUE
    turns: int = 0
    seconds: float = 0
    failures: int = msgspec.field(default=0, name="setbacks")  # its name in released files
    phases: dict[str, PhaseProgress] = {}
    history: list[AttemptRecord] = []
    gates: list[GateRecord] = []
    changed_gate_files: list[str] = []
    baseline: str = ""  # the snapshot to which protected paths are put back
    best: str = ""  # the snapshot with the best score

    @property
    def attempts(self) -> int:
        return sum(progress.attempts for progress in self.phases.values())

    @property
    def last_scored(self) -> PhaseProgress | None:
        return next((p for p in reversed(self.phases.values()) if p.best_score is not None), None)

    @property
    def best_score(self) -> float | None:
        return self.last_scored.best_score if self.last_scored else None


def state_files(id_prefix: str = "") -> list[Path]:
    """Return the state.json of each run in this project, the most recently active first."""
    paths = (path for path in RUNS.glob("*/state.json") if path.parent.name.startswith(id_prefix))
    return sorted(paths, key=lambda path: path.stat().st_mtime_ns, reverse=True)


class RunFolder:
    """`.loopguard/runs/ID`, which holds state.json, journal.md and summary.json."""

    def __init__(self, state: SavedRun) -> None:
        self.state = state
        self.path = (RUNS / state.id).absolute()
        self.journal_path = self.path / "journal.md"
        self._journal = ""
        self._lock: int | None = None
        self._unwritten: set[str] = set()

    @classmethod
    def new(cls, task: str) -> Self:
        return cls(SavedRun(time.strftime("run-%Y%m%d-%H%M%S-") + os.urandom(4).hex(), task))

    @classmethod
    def load(cls, state_file: Path) -> Self:
        try:
            state = msgspec.json.decode(state_file.read_bytes(), type=SavedRun)
        except (OSError, msgspec.MsgspecError) as error:
            raise ConfigError(f"{state_file}: cannot be read: {error}") from None
        return cls(msgspec.structs.replace(state, id=state_file.parent.name))

    @classmethod
    def to_resume(cls, task: str, run_id: str | None) -> Self:
        """Return the run with this id, or the latest of this task, or else the latest of all."""
        paths = state_files(run_id or "")
        if not paths:
            which = f"no run {run_id}" if run_id else "no run"
            raise ConfigError(f"There is {which} to resume in {RUNS.absolute()}.")
        same_task = (folder for folder in map(cls.load, paths) if folder.state.task == task)
        return next(same_task, None) or cls.load(paths[0])

    def lock(self) -> None:
        """Lock the folder until this process ends. Raises `ConfigError` if the run is going on."""
        try:
            self._make()
            self._lock = self._lock or os.open(self.path, os.O_RDONLY)
            for _ in range(_LOCK_TRIES):  # `is_running` in another process holds it for a moment
                with contextlib.suppress(BlockingIOError):
                    return fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                time.sleep(0.05)
        except OSError as error:
            raise ConfigError(f"Cannot make {self.path}: {error.strerror}.") from None
        raise ConfigError(f"{self.state.id} is still running.")

    def is_running(self) -> bool:
        """Return whether a process holds the folder's lock."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(descriptor)
        return False

    def _make(self) -> None:
        """Create the folder. This precedes every write, since agents run `git clean`."""
        self.path.mkdir(parents=True, exist_ok=True)
        if not (ignore := self.path.parent / ".gitignore").exists():
            ignore.write_text("*\n")

    def write(self, name: str, data: bytes) -> None:
        """Replace a file in one step. A failure is only warned of, so that the work goes on."""
        try:
            self._make()
            with (draft := self.path / f"{name}.new").open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path / name)
        except OSError as error:
            if name not in self._unwritten:
                warn(f"cannot write {self.path / name}: {error.strerror}.")
            self._unwritten.add(name)

    def save(self) -> None:
        self.write("state.json", msgspec.json.encode(self.state))

    def forget_summary(self) -> None:
        """Delete how the run last ended, so that a resumed run that is killed is seen as dead."""
        with contextlib.suppress(OSError):
            (self.path / "summary.json").unlink()

    def journal(self) -> str:
        """Return the journal, with whatever a person or the agent has added to it."""
        with contextlib.suppress(OSError):
            text = decode(self.journal_path.read_bytes(), "replace")
            self._journal = text.replace("\r\n", "\n")
        return self._journal or f"# Journal of {self.state.id}\n"

    def heading(self, text: str) -> None:
        self._add(f"\n## {text} ({time.strftime('%Y-%m-%d %H:%M')})\n\n")

    def note(self, text: str, detail: str = "") -> None:
        """Add a line to the journal, unless it is there already, and then the end of `detail`."""
        detail = without_secrets(detail)[-_DETAIL_CHARACTERS:]
        quoted = "".join(f"      {line}\n" for line in detail.splitlines())
        line = "- " + " ".join(without_secrets(text).split()) + "\n"
        if self.journal().endswith(line):
            line = ""
        self._add(f"{line}\n{quoted}\n" if quoted else line)

    def tell(self, text: str, detail: str = "") -> None:
        """Add a note to the journal, and print `text`."""
        self.note(text, detail)
        say(without_secrets(text))

    def _add(self, text: str) -> None:
        before = self.journal()
        self._journal = before + (text.lstrip("\n") if before.endswith("\n\n") else text)
        self.write(self.journal_path.name, self._journal.encode(errors="replace"))

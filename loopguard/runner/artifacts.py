"""The artifact gate: a file that is written in its phase, and is not blank."""

from pathlib import Path

from loopguard.runner.failures import AttemptFailed, Exit
from loopguard.text import decode

_READ_BYTES = 2**20
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b"))


def stamp(name: str) -> str:
    """Return a value that changes with every write, or nothing if there is no such file."""
    try:
        status = Path(name).stat()
    except OSError:
        return ""
    return f"{status.st_mtime_ns} {status.st_size}"


def read_start(name: str) -> str:
    with Path(name).open("rb") as file:
        return decode(file.read(_READ_BYTES), "replace").translate(_INVISIBLE)


def require_written(name: str, before: str) -> None:
    """Raise `AttemptFailed` unless the file has text, and its stamp is no longer `before`."""
    now = stamp(name)
    try:
        if not now:
            problem = "is missing"
        elif not Path(name).is_file():
            problem = "is not a file"
        elif now == before:
            problem = "is stale: it was there before this phase, which has not written it"
        elif not read_start(name).strip():
            problem = "is blank"
        else:
            return
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    raise AttemptFailed(Exit.GATE, "artifact", f"The artifact {name} {problem}.")

"""The artifact gate: a file that is written in its phase, and is not blank."""

import codecs
from pathlib import Path

from loopguard.runner.endings import Exit, Setback

_READ_BYTES = 2**20
_INVISIBLE = dict.fromkeys(map(ord, "\0\ufeff\u200b"))


def stamp(name: str) -> str:
    """Changes with every write, even of the same text. Empty if there is no such file."""
    try:
        status = Path(name).stat()
    except OSError:
        return ""
    return f"{status.st_mtime_ns} {status.st_size}"


def opening(name: str) -> str:
    with Path(name).open("rb") as file:
        data = file.read(_READ_BYTES)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8", errors="replace").translate(_INVISIBLE)


def require_written(name: str, before: str) -> None:
    now = stamp(name)
    try:
        if not now:
            problem = "is missing"
        elif not Path(name).is_file():
            problem = "is not a file"
        elif now == before:
            problem = "is stale: it was there before this phase, which has not written it"
        elif not opening(name).strip():
            problem = "is blank"
        else:
            return
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    raise Setback(Exit.GATE, "artifact", f"The artifact {name} {problem}.")

"""What `loopguard setup` did for each agent, kept so that it can be checked and undone."""

import contextlib
from pathlib import Path
from typing import Any

import msgspec

from loopguard.local import files


class Edit(msgspec.Struct):
    """One setting in one file. None stands for a setting that is absent."""

    keys: tuple[str, ...]
    old: Any
    new: Any

    @property
    def is_line(self) -> bool:
        """Whether it adds or removes a whole line of a shell script, which is then its one key."""
        return (self.new if self.old is None else self.old) is True


class EditedFile(msgspec.Struct):
    path: str
    before: bytes | None  # None if set-up made the file
    after: bytes
    edits: list[Edit]
    mode: int | None = None  # its permissions before, if a key made us narrow them


class Install(msgspec.Struct):
    agent: str
    server: str  # the agents' port
    local: bool  # the server is this user's own, and takes its upstreams from here
    key: str = ""
    edited: list[EditedFile] = []
    upstreams: dict[str, str] = {}  # by name: the base URLs that the agent had before
    replaced: dict[str, str] = {}  # by each base URL that was written: the one before, or ""


def _path(agent: str) -> Path:
    return files.state_folder("setups") / f"{agent}.json"


def save(install: Install) -> None:
    files.write(_path(install.agent), msgspec.json.encode(install), files.PRIVATE)


def forget(agent: str) -> None:
    _path(agent).unlink(missing_ok=True)


def every() -> list[Install]:
    found = []
    for path in files.records("setups"):
        with contextlib.suppress(OSError, msgspec.DecodeError):
            found.append(msgspec.json.decode(path.read_bytes(), type=Install))
    return found


def find(agent: str) -> Install | None:
    return next((install for install in every() if install.agent == agent), None)


def upstreams() -> dict[str, str]:
    return {name: url for install in every() for name, url in install.upstreams.items()}


def original_url(url: str) -> str | None:
    """Return the base URL that set-up replaced with this one: "" for the provider's default.

    Returns None unless set-up wrote this URL, for a server of the user's own.
    """
    return next((i.replaced[url] for i in every() if i.local and url in i.replaced), None)

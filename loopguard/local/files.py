"""Where LoopGuard keeps what it knows about this machine, and how it replaces a file safely."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import platformdirs

PRIVATE = 0o600
PRIVATE_PROGRAM = 0o700


def config_home(env: Mapping[str, str] = os.environ) -> Path:
    """Return the XDG config folder, which some programs use on macOS too."""
    return Path(env.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def state_folder(name: str) -> Path:
    return platformdirs.user_state_path("loopguard") / name


def records(name: str) -> list[Path]:
    """List the records in a state folder. A system service may not be allowed to look there."""
    try:
        return sorted(state_folder(name).glob("[!.]*.json"))
    except OSError:
        return []


def write(path: Path, data: bytes, mode: int | None = None) -> None:
    """Replace a file in one step. A symlink stays one, and the mode stays unless one is given."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    if mode is None:
        mode = path.stat().st_mode & 0o777 if path.exists() else PRIVATE
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        os.chmod(name, mode)
        os.replace(name, path)
    finally:
        Path(name).unlink(missing_ok=True)

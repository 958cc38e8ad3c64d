"""A private file for each running server, by which commands find it from any folder."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from loopguard.local import files

if TYPE_CHECKING:
    from loopguard.server import Server


class RunningServer(NamedTuple):
    """It holds no database password and no admin token. `token` dies with the process."""

    url: str
    admin_url: str
    token: str
    ledger: str
    config: str  # the path of its config file, or empty
    private: bool  # it belongs to one `loopguard run`
    has_upstream: bool  # where paths without a provider go
    started_at: float


@contextlib.contextmanager
def recorded(server: "Server", *, private: bool = False) -> Iterator[None]:
    """Let commands find a server while the block runs. A read-only home only prevents that."""
    record = RunningServer(
        server.url,
        server.admin_url,
        server.local_token,
        server.services.database.label,
        str(server.config_path or ""),
        private,
        bool(server.services.settings.upstream),
        time.time(),
    )
    port = server.admin_url.rpartition(":")[2]
    path = files.state_folder("servers") / f"{os.getpid()}-{port}.json"
    with contextlib.suppress(OSError):
        _remove_dead()
        files.write(path, json.dumps(record._asdict()).encode(), files.PRIVATE)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            path.unlink()


def servers() -> list[RunningServer]:
    """List the recorded servers: `serve` before `run`, and the newest first.

    One that was killed stays listed until another starts, so it may not answer.
    """
    found = []
    for path in files.records("servers"):
        with contextlib.suppress(OSError, ValueError, TypeError):
            found.append(RunningServer(**json.loads(path.read_bytes())))
    return sorted(found, key=lambda server: (server.private, -server.started_at))


def _remove_dead() -> None:
    import psutil

    for path in files.records("servers"):
        pid = path.name.partition("-")[0]
        if pid.isdigit() and not psutil.pid_exists(int(pid)):
            path.unlink(missing_ok=True)

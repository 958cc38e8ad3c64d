"""The variables that the agent and the checks get."""

import os

from loopguard.config import Settings
from loopguard.runner.folder import Folder
from loopguard.runner.routing import Routing
from loopguard.runner.tap import Tap
from loopguard.server import Server

# With any of these the agent could approve its own calls, raise its own caps or send alerts.
_WITHHELD = ("ADMIN_TOKEN", "DATABASE", "DATABASE_URL", "WEBHOOK", "ALERTS_WEBHOOK")


def for_checks(settings: Settings) -> dict[str, str]:
    """Checks run the code that the agent wrote, so they are trusted no more than it is."""
    withheld = {settings.alerts.secret_env, *(f"LOOPGUARD_{name}" for name in _WITHHELD)}
    spellings = set(map(_as_read, withheld))
    return {name: value for name, value in os.environ.items() if _as_read(name) not in spellings}


def _as_read(variable: str) -> str:
    """Settings take a variable in any letter case, and with `__` after a table's name."""
    return variable.upper().replace("__", "_")


def for_agent(
    settings: Settings, routing: Routing, tap: Tap, folder: Folder, server: Server | None
) -> dict[str, str]:
    env = for_checks(settings) | {name: tap.url + path for name, path in routing.variables.items()}
    env["LOOPGUARD_SESSION"], env["LOOPGUARD_URL"] = folder.state.id, tap.url
    env["LOOPGUARD_JOURNAL"] = str(folder.journal_path)
    if settings.intercept and server is not None:
        # Only our port is spared, so that an upstream on loopback is still intercepted.
        return _sparing(env | server.intercept_env(folder.state.id), tap.address)
    return _sparing(env, "127.0.0.1")


def _sparing(env: dict[str, str], host: str) -> dict[str, str]:
    """A company's HTTP_PROXY cannot reach this machine's loopback."""
    hosts = env.get("no_proxy") or env.get("NO_PROXY")
    if hosts == "*" or not any(name.lower() in ("http_proxy", "all_proxy") for name in env):
        return env
    return env | dict.fromkeys(("no_proxy", "NO_PROXY"), f"{hosts},{host}" if hosts else host)

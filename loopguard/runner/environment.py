"""The variables that the agent and the checks get."""

import os

from loopguard.config import Settings
from loopguard.runner.folder import RunFolder
from loopguard.runner.routing import BARE_VARIABLE, Routing, unset_beside
from loopguard.server import Server

# With any of these the agent could approve its own calls, raise its own caps, send alerts or read
# other teams' figures.
_WITHHELD = (
    "ADMIN_TOKEN",
    "METRICS_TOKEN",
    "DATABASE",
    "DATABASE_URL",
    "WEBHOOK",
    "ALERTS_WEBHOOK",
    "ALERTS_NOTIFY",
)


def for_checks(settings: Settings) -> dict[str, str]:
    """Return our environment without LoopGuard's secrets. Checks run the agent's code."""
    withheld = {settings.alerts.secret_env, *(f"LOOPGUARD_{name}" for name in _WITHHELD)}
    spellings = set(map(_canonical, withheld))
    return {name: value for name, value in os.environ.items() if _canonical(name) not in spellings}


def _canonical(variable: str) -> str:
    """Return one spelling of a name, which settings read in any case, and with `__` for `_`."""
    return variable.upper().replace("__", "_")


def for_agent(
    settings: Settings, routing: Routing, folder: RunFolder, address: str
) -> dict[str, str]:
    """Return the agent's variables, with base URLs at the run's address."""
    url = f"http://{address}/s/{folder.state.id}"
    env = for_checks(settings) | {name: url + path for name, path in routing.variables.items()}
    env.setdefault(BARE_VARIABLE, f"http://{address}")
    for name in unset_beside(routing.variables):
        env.pop(name, None)
    env["LOOPGUARD_SESSION"], env["LOOPGUARD_URL"] = folder.state.id, url
    env["LOOPGUARD_JOURNAL"] = str(folder.journal_path)
    return env


def with_proxy(
    env: dict[str, str], server: Server | None, folder: RunFolder, address: str
) -> dict[str, str]:
    """Add the variables for `--intercept`, and keep the run's own address from any proxy."""
    if server is None or server.interceptor is None:
        return _with_no_proxy(env, "127.0.0.1")
    # Only our port is exempt, so that an upstream on loopback is still intercepted.
    return _with_no_proxy(env | server.intercept_env(folder.state.id), address)


def _with_no_proxy(env: dict[str, str], host: str) -> dict[str, str]:
    """Add a host to NO_PROXY, since a company's proxy cannot reach this machine's loopback."""
    hosts = env.get("no_proxy") or env.get("NO_PROXY")
    if hosts == "*" or not any(name.lower() in ("http_proxy", "all_proxy") for name in env):
        return env
    return env | dict.fromkeys(("no_proxy", "NO_PROXY"), f"{hosts},{host}" if hosts else host)

"""A user service that keeps `loopguard serve` running: systemd on Linux, launchd on macOS."""

import os
import plistlib
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from loopguard.errors import ConfigError
from loopguard.local import files
from loopguard.local.plan import own_command

_UNIT, _LABEL = "loopguard.service", "dev.loopguard"
# The service must find the same ledger, set-ups and network as the user's shell.
_KEPT_VARIABLES = (
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "SSL_CERT_FILE"),
    *("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"),
)
_MARK = "Written by loopguard setup"
_COMMAND_SECONDS = 30


class UserService(NamedTuple):
    path: Path
    start_commands: list[list[str]]
    stop_command: list[str]

    @property
    def installed(self) -> bool:
        """Whether its file exists and is one that set-up wrote."""
        return self.path.is_file() and _MARK.encode() in self.path.read_bytes()

    def install(self, config: Path) -> str:
        """Write the file and start the service. Returns what went wrong, or ""."""
        command = own_command("serve", "--hide-token", "--config", str(config))
        variables = {name: os.environ[name] for name in _KEPT_VARIABLES if os.environ.get(name)}
        render = _launchd_plist if self.path.suffix == ".plist" else _systemd_unit
        files.write(self.path, render(command, variables), files.PRIVATE)
        return next(filter(None, map(_run, self.start_commands)), "")

    def remove(self) -> None:
        _run(self.stop_command)
        self.path.unlink(missing_ok=True)


def user_service(platform: str = sys.platform) -> UserService | None:
    """Return this system's kind of service, or None if it has none that we can install."""
    if platform == "darwin":
        path = Path.home() / "Library/LaunchAgents" / f"{_LABEL}.plist"
        load, unload = (["launchctl", verb, "-w", str(path)] for verb in ("load", "unload"))
        return UserService(path, [load], unload)
    if platform != "linux":
        return None
    systemctl = ["systemctl", "--user"]
    start = [[*systemctl, "daemon-reload"], [*systemctl, "enable", "--now", _UNIT]]
    stop = [*systemctl, "disable", "--now", _UNIT]
    return UserService(files.config_home() / "systemd/user" / _UNIT, start, stop)


def required_service() -> UserService:
    """Return the service to install. Raises `ConfigError` if that is not possible."""
    service = user_service()
    if service is None:
        raise ConfigError("--service needs systemd or launchd. Start `loopguard serve` at login.")
    if service.path.exists() and not service.installed:
        raise ConfigError(f"--service: {service.path} is your own, so it is left as it is.")
    return service


def how_to_start() -> str:
    service = user_service()
    if service and service.installed:
        return f"{shlex.join(service.start_commands[-1])} (or by hand: loopguard serve)"
    return "loopguard serve"


def _run(command: list[str]) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_COMMAND_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"`{shlex.join(command)}` could not be run: {error}"
    return f"`{shlex.join(command)}` failed: {done.stderr.strip()}" if done.returncode else ""


def _systemd_unit(command: list[str], variables: dict[str, str]) -> bytes:
    def quoted(word: str) -> str:
        word = word.replace("\\", "\\\\").replace("%", "%%").replace("\n", "\\n")
        plain = word == shlex.quote(word)
        return word if plain else '"' + word.replace('"', '\\"') + '"'

    lines = [
        f"# {_MARK}",
        "[Unit]",
        "Description=LoopGuard, a circuit breaker for AI agents",
        "StartLimitIntervalSec=0",
        "",
        "[Service]",
        "ExecStart=" + " ".join(quoted(word.replace("$", "$$")) for word in command),
        *(f"Environment={quoted(f'{name}={value}')}" for name, value in variables.items()),
        "Restart=always",
        "RestartSec=5",
        "",
        "[Install]",
        "WantedBy=default.target",
        "",
    ]
    return "\n".join(lines).encode()


def _launchd_plist(command: list[str], variables: dict[str, str]) -> bytes:
    log = str(Path.home() / "Library/Logs/loopguard.log")
    return plistlib.dumps(
        {
            "Label": _LABEL,
            "Comment": _MARK,
            "ProgramArguments": command,
            "EnvironmentVariables": variables,
            "RunAtLoad": True,
            "KeepAlive": True,
            "StandardOutPath": log,
            "StandardErrorPath": log,
        }
    )

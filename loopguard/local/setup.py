"""Works out what `loopguard setup` would change, describes it, and carries it out."""

import contextlib
import json
import os
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import platformdirs

from loopguard.config import Settings, Source
from loopguard.config.loading import FILE_NAME
from loopguard.config.settings import is_loopback
from loopguard.errors import ConfigError
from loopguard.local import checks, files, installs, running, service
from loopguard.local.agent_port import is_agent_port
from loopguard.local.agents import AGENTS
from loopguard.local.formats import load, read_bytes
from loopguard.local.installs import Edit, Install
from loopguard.local.plan import (
    Destination,
    Plan,
    is_under,
    restore,
    reverted,
    still_holds,
    with_value,
)
from loopguard.local.running import RunningServer

_START_SECONDS = 10
_NEW_CONFIG = b"# LoopGuard's settings. A running server follows changes to this file.\n"
_CAP_PLACES = {"max_usd": ("session", "max_usd"), "daily_usd": ("daily_usd",)}


class SetupResult(NamedTuple):
    lines: list[str]
    failed: bool = False  # the files were changed, but the service could not be started


class Change(NamedTuple):
    summary: list[str]  # to show before asking
    apply: Callable[[], SetupResult] | None


def agent_named(given: str) -> str:
    name = re.sub(r"[ _-]?(cli|ai)$|(?<=claude)[ _-]?code$", "", given.strip().lower())
    if name not in AGENTS:
        raise ConfigError(
            f"There is no set-up for {given!r}. The agents are: {', '.join(AGENTS)}. "
            "For any other, use `loopguard run`, or set its base URL as docs/clients.md shows."
        )
    return name


def set_up(
    agent: str,
    server: str | None,
    key: str,
    with_service: bool,
    config: Path | None,
    caps: Mapping[str, str | None],
) -> Change:
    """Plan a set-up. `caps` go into LoopGuard's own config. Raises `ConfigError`."""
    if key and not re.fullmatch(r"lgk_\w+", key, re.ASCII):
        raise ConfigError("--key or LOOPGUARD_KEY: a LoopGuard key begins with lgk_")
    caps = {name: value for name, value in caps.items() if value is not None}
    own = _own_server(server)
    config = _config_path(config, own)
    settings = Source(config if config.exists() else None, caps).read()
    if (earlier := installs.find(agent)) and earlier.server == server:
        key = key or earlier.key
    plan = Plan(agent, _destination(server, key, own, settings))
    if not plan.destination.local and (with_service or caps):
        raise ConfigError("--service and caps are for your own LoopGuard, and not for a team's.")
    unit = service.required_service() if with_service else None
    AGENTS[agent].configure(plan)
    cap_edits = _cap_edits(caps, settings)

    summary = [f"This points {AGENTS[agent].TITLE} at LoopGuard, on {plan.destination.url}."]
    for file in plan.install.edited:
        summary += _describe(file.path, file.edits)
    summary += _describe(str(config), cap_edits)
    if unit:
        summary += ["", f"{unit.path}", "  runs `loopguard serve` now, and whenever you log in"]
    summary += ["", *plan.notes] if plan.notes else []

    def apply() -> SetupResult:
        if cap_edits or unit:
            _write_config(config, cap_edits)
        plan.save_record()
        if own and plan.install.upstreams:
            _wait_for_upstreams(own, plan.install)
        plan.write_files()
        is_new = unit is not None and not unit.installed
        problem = _start(unit, config, plan.install.server) if unit else ""
        said = [problem or "Done.", f"To take it back: loopguard setup {agent} --undo"]
        if own and cap_edits and own.config != str(config):
            said.append(f"The running server does not read {config}. Restart it for the caps.")
        if own and is_new and not problem:
            said.append("Another `loopguard serve` has the port. The service takes over after it.")
        return SetupResult(said + _advice(plan.install, settings, own), failed=bool(problem))

    return Change([*summary, ""], apply)


def undo(agent: str, with_service: bool) -> Change:
    """Plan to take back a set-up. The service goes with the last agent that uses it."""
    title, install, unit = AGENTS[agent].TITLE, installs.find(agent), service.user_service()
    users = [each.agent for each in installs.every() if each.local]
    if not (unit and unit.installed and (with_service or users == [agent])):
        unit = None
    if install is None and unit is None:
        return Change([f"{title} is not set up, so there is nothing to undo."], None)
    edited = install.edited if install else []
    summary = [f"This takes {title} off LoopGuard."]
    for file in edited:
        reverted(file)  # a file that cannot be parsed is reported before any other is changed
        settings = load(Path(file.path))
        ours = [edit for edit in file.edits if still_holds(edit, settings)]
        summary += _describe(file.path, [Edit(e.keys, e.new, e.old) for e in ours])
        theirs = (".".join(edit.keys) for edit in file.edits if edit not in ours)
        summary += [f"  {name} has been changed since, and stays as it is" for name in theirs]
    if unit:
        summary += ["", f"{unit.path}", "  is stopped and removed"]

    def apply() -> SetupResult:
        for file in edited:
            restore(file)
        installs.forget(agent)
        if unit:
            unit.remove()
        changed_path = any(edit.is_line for file in edited for edit in file.edits)
        where = ", in a new terminal" if changed_path else ""
        return SetupResult([f"Done. Restart {title} if it is running{where}."])

    return Change([*summary, ""], apply)


def _own_server(url: str | None) -> RunningServer | None:
    """Find the `loopguard serve` that runs here: the one at this address, if one is given."""
    for server in running.servers():
        wanted = url is None or is_under(url, server.url)
        if url and is_under(url, server.admin_url):
            raise ConfigError(f"--server: that is the admin port. Agents use {server.url}.")
        if wanted and not server.private and is_agent_port(server.url):
            return server
    return None


def _config_path(given: Path | None, own: RunningServer | None) -> Path:
    """Return the config file for caps. It is never a project's, as the set-up is for all."""
    named = given or (own and own.config) or os.environ.get("LOOPGUARD_CONFIG")
    if given and not given.expanduser().exists():
        raise ConfigError(f"--config: {given} does not exist")
    usual = platformdirs.user_config_path("loopguard") / FILE_NAME
    return Path(named or usual).expanduser().absolute()


def _destination(
    url: str | None, key: str, own: RunningServer | None, settings: Settings
) -> Destination:
    if own:
        return Destination(own.url, True, own.has_upstream, key)
    if url:
        # One that answers and has left no record is someone else's, perhaps through a tunnel.
        local = is_loopback(urlsplit(url).hostname or "") and not key and not is_agent_port(url)
        return Destination(url, local, True, key)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host.strip("[]"))
    address = f"[{host}]:{settings.port}" if ":" in host else f"{host}:{settings.port}"
    scheme = "https" if settings.tls_cert else "http"
    return Destination(f"{scheme}://{address}", True, bool(settings.upstream), key)


def _cap_edits(caps: Mapping[str, str | None], settings: Settings) -> list[Edit]:
    values = {"max_usd": settings.session.max_usd, "daily_usd": settings.daily_usd}
    return [Edit(_CAP_PLACES[name], None, float(values[name] or 0)) for name in caps]


def _write_config(path: Path, edits: list[Edit]) -> None:
    data = read_bytes(path) or _NEW_CONFIG
    for edit in edits:
        try:
            data = with_value(path, data, edit.keys, edit.new)
        except ValueError as error:
            raise ConfigError(f"{path}: set {edit.keys[-1]} there yourself: {error}") from None
    files.write(path, data)


def _wait_for_upstreams(server: RunningServer, install: Install) -> None:
    """Wait for a server to reload. Until then it would send the agent's key to the wrong host."""
    import httpx

    deadline = time.monotonic() + _START_SECONDS
    headers = {"authorization": f"Bearer {server.token}"}
    with httpx.Client(headers=headers, verify=False, trust_env=False) as http:
        while time.monotonic() < deadline:
            with contextlib.suppress(httpx.HTTPError, ValueError, KeyError):
                known = http.get(f"{server.admin_url}/api/overview").json()["upstreams"]
                if install.upstreams.keys() <= set(known):
                    return
            time.sleep(0.2)
    installs.forget(install.agent)
    raise ConfigError(
        "The running server did not take up the new upstream, so the agent is not set up. "
        "Its log may say why. Stop it, and run this again."
    )


def _start(unit: service.UserService, config: Path, url: str) -> str:
    """Install the service, and give it time to answer. Returns why it did not start, or ""."""
    if problem := unit.install(config):
        return f"The agent is set up, but the service did not start. {problem}"
    deadline = time.monotonic() + _START_SECONDS
    while not is_agent_port(url) and time.monotonic() < deadline:
        time.sleep(0.2)
    return ""


def _advice(install: Install, settings: Settings, own: RunningServer | None) -> list[str]:
    title, unit = AGENTS[install.agent].TITLE, service.user_service()
    said = [checks.problem_with(install) or f"LoopGuard answers. Start, or restart, {title}."]
    if not install.local:
        return said
    if not (own or settings.session_caps() or settings.all_budgets):
        said.append(f"No cap is set yet. For one: loopguard setup {install.agent} --max-usd 5")
    if unit and not unit.installed:
        said.append(
            f"{title} now works only while `loopguard serve` runs. To keep it running: "
            f"loopguard setup {install.agent} --service"
        )
    if settings.approvals and not settings.alerts.notify and install.agent == "opencode":
        said.append(
            f"{title} does not show a call that waits for approval. "
            "To be told of one, set notify under [alerts] in LoopGuard's config."
        )
    return [*said, "If its calls ever fail to connect, `loopguard status` says why."]


def _describe(path: str, edits: list[Edit]) -> list[str]:
    """List a file's changes by setting. A diff would show its other lines, with their secrets."""
    lines = [
        f"  {sign} {edit.keys[0] if edit.is_line else _shown(edit.keys, value)}"
        for edit in edits
        for sign, value in (("-", edit.old), ("+", edit.new))
        if value is not None
    ]
    return ["", path, *lines] if lines else []


def _shown(keys: tuple[str, ...], value: Any) -> str:
    """Return a setting as text, with keys, passwords and the values of headers masked."""
    text = json.dumps(value, ensure_ascii=False)
    if keys[-1].endswith("CUSTOM_HEADERS"):
        text = re.sub(r": ?(?:(?!\\n)[^,\"])+", ": ***", text)
    text = re.sub(r"(?<=lgk_)\w+|(?<=//)[^/@\s]+(?=@)", "***", text)
    return f"{'.'.join(keys)} = {text}"

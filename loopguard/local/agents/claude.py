"""Claude Code: `env` and `statusLine` in the user's settings.json."""

import os
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from loopguard.local.formats import dig, load
from loopguard.local.plan import KEY_HEADER, Plan, own_command

TITLE = "Claude Code"
PROJECT_SETTINGS = (Path(".claude/settings.json"), Path(".claude/settings.local.json"))
HINT_HEADERS = "CLAUDE_CODE_GATEWAY_HINT_HEADERS"  # with this set, it marks its side calls
_VARIABLE = "ANTHROPIC_BASE_URL"
# By the switch that selects a cloud: its base URL's variable, its upstream and its API's root.
_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": ("ANTHROPIC_BEDROCK_BASE_URL", "bedrock", ""),
    "CLAUDE_CODE_USE_VERTEX": ("ANTHROPIC_VERTEX_BASE_URL", "vertex", "/v1"),
}
# Without a timer the line is redrawn only when a message arrives, and not while a call waits.
_REFRESH_SECONDS = 2


def user_settings(env: Mapping[str, str] = os.environ) -> Path:
    return Path(env.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude") / "settings.json"


def configure(plan: Plan) -> None:
    path = user_settings()
    settings = plan.read(path)

    def value_of(variable: str) -> str:
        return str(dig(settings, "env", variable) or os.environ.get(variable, ""))

    clouds = (cloud for name, cloud in _CLOUDS.items() if value_of(name).lower() in ("1", "true"))
    variable, provider, suffix = next(clouds, (_VARIABLE, "anthropic", ""))
    plan.set(path, ("env", variable), plan.base_url(provider, value_of(variable), suffix))
    plan.set(path, ("env", HINT_HEADERS), "1")
    if key := plan.destination.key:
        lines = value_of("ANTHROPIC_CUSTOM_HEADERS").splitlines()
        others = [line for line in lines if not line.lower().startswith(KEY_HEADER)]
        headers = "\n".join([*others, f"{KEY_HEADER}: {key}"])
        plan.set(path, ("env", "ANTHROPIC_CUSTOM_HEADERS"), headers)
    _add_status_line(plan, path, settings.get("statusLine"))


def _add_status_line(plan: Plan, path: Path, existing: Any) -> None:
    command = own_command("statusline", "--server", plan.destination.url)
    own = dig(existing, "command")
    if not isinstance(own, str) or not own.strip():
        line = {"type": "command", "command": shlex.join(command)}
        plan.set(path, ("statusLine",), line | {"refreshInterval": _REFRESH_SECONDS})
    elif "loopguard statusline" not in own:
        plan.set(path, ("statusLine", "command"), shlex.join([*command, "--after", own]))
        if "refreshInterval" not in existing:
            plan.set(path, ("statusLine", "refreshInterval"), _REFRESH_SECONDS)
        plan.notes.append("Your own status line stays, with LoopGuard's under it.")


def bypass(serves: Callable[[str], bool]) -> str:
    for path in PROJECT_SETTINGS:
        if (url := dig(load(path), "env", _VARIABLE)) and not serves(url):
            return f"{path.absolute()} beats the set-up"
    return ""

"""Claude Code. A base URL in its settings beats the variable, and `--settings` beats both."""

import json
from pathlib import Path

from loopguard.config import ConfigError
from loopguard.runner.agents.launch import (
    Launch,
    Pointer,
    dig,
    merged,
    parse_json,
    read_json,
    values_of,
)
from loopguard.runner.routing import Routing

_VARIABLE = "ANTHROPIC_BASE_URL"


def prepare(arguments: list[str], env: dict[str, str], routing: Routing) -> Pointer:
    home = Path(env.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    files = (home / "settings.json", ".claude/settings.json", ".claude/settings.local.json")
    given = {}
    for value in values_of(arguments, "--settings"):
        inline = value.lstrip().startswith("{")
        if not inline and not Path(value).is_file():
            raise ConfigError(f"The agent's --settings file {value} does not exist.")
        given = parse_json(value) if inline else read_json(Path(value))
    own = dig(merged(*(read_json(Path(file)) for file in files), given), "env", _VARIABLE)
    path = routing.variables[_VARIABLE]
    if own:
        path = routing.path("anthropic", own, f"{_VARIABLE} in Claude Code's settings", "")

    def point(launch: Launch) -> None:
        # It takes only the last --settings. In a file, since the user's may hold a secret.
        file = launch.scratch / "claude-settings.json"
        file.write_text(json.dumps(merged(given, {"env": {_VARIABLE: launch.url + path}})))
        launch.add("--settings", str(file))
        launch.env.setdefault("CLAUDE_CODE_GATEWAY_HINT_HEADERS", "1")  # marks its side calls

    return point

"""Claude Code. A base URL in its settings beats the variable, and `--settings` beats both."""

import json
from pathlib import Path

from loopguard.config import ConfigError
from loopguard.runner.agents.launch import (
    Configure,
    Launch,
    last_value,
    merged,
    parse_json,
    read_json,
)
from loopguard.runner.routing import Routing, unset_beside
from loopguard.wire.body import obj

NAMES = ("claude", "claude-code")


def prepare(arguments: list[str], env: dict[str, str], routing: Routing) -> Configure:
    home = Path(env.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    files = (home / "settings.json", ".claude/settings.json", ".claude/settings.local.json")
    given = {}
    if value := last_value(arguments, "--settings"):
        inline = value.lstrip().startswith("{")
        if not inline and not Path(value).is_file():
            raise ConfigError(f"The agent's --settings file {value} does not exist.")
        given = parse_json(value) if inline else read_json(Path(value))
    settings = merged(*(read_json(Path(file)) for file in files), given)
    own_env = {name: str(value) for name, value in obj(settings.get("env")).items()}
    paths = routing.paths_for(env | own_env, " in Claude Code's settings")

    def configure(launch: Launch) -> None:
        urls = {name: launch.url + path for name, path in paths.items() if "ANTHROPIC" in name}
        urls |= dict.fromkeys(unset_beside(urls), "")
        # It takes only the last --settings. In a file, since the user's may hold a secret.
        file = launch.scratch / "claude-settings.json"
        file.write_text(json.dumps(merged(given, {"env": urls})))
        launch.add("--settings", str(file))
        launch.env.setdefault("CLAUDE_CODE_GATEWAY_HINT_HEADERS", "1")  # marks its side calls

    return configure

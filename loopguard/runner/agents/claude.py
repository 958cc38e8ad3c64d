"""Claude Code. A base URL in its settings beats the variable, and `--settings` beats both."""

import json
from pathlib import Path

from loopguard.errors import ConfigError
from loopguard.local.agents.claude import HINT_HEADERS, PROJECT_SETTINGS, user_settings
from loopguard.runner.agents.launch import Launch
from loopguard.runner.agents.own_settings import merged, parse_json, read_json
from loopguard.runner.routing import Routing, unset_beside
from loopguard.wire.body import obj

NAMES = ("claude", "claude-code")


def configure(launch: Launch, env: dict[str, str], routing: Routing) -> None:
    given = {}
    if value := launch.value("--settings"):
        inline = value.lstrip().startswith("{")
        if not inline and not Path(value).is_file():
            raise ConfigError(f"The agent's --settings file {value} does not exist.")
        given = parse_json(value) if inline else read_json(Path(value))
    settings = merged(*map(read_json, (user_settings(env), *PROJECT_SETTINGS)), given)
    own_env = {name: str(value) for name, value in obj(settings.get("env")).items()}
    paths = routing.paths_for(env | own_env, " in Claude Code's settings")

    urls = {name: launch.url + path for name, path in paths.items() if "ANTHROPIC" in name}
    urls |= dict.fromkeys(unset_beside(urls), "")
    # It takes only the last --settings. In a file, since the user's may hold a secret.
    file = launch.scratch / "claude-settings.json"
    file.write_text(json.dumps(merged(given, {"env": urls})))
    launch.add("--settings", str(file))
    launch.env.setdefault(HINT_HEADERS, "1")

"""Gemini CLI. Each way to sign in reads a base URL variable of its own.

With those set, it starts only if its settings name the way.
"""

import json
from pathlib import Path

from loopguard.runner.agents.launch import Configure, Launch, dig, merged, read_json
from loopguard.runner.routing import Routing

NAMES = ("gemini", "gemini-cli")
_LOGIN_BY_VARIABLE = {
    "GOOGLE_GENAI_USE_GCA": "oauth-personal",
    "GOOGLE_GENAI_USE_VERTEXAI": "vertex-ai",
}


def prepare(arguments: list[str], env: dict[str, str], routing: Routing) -> Configure:
    home = Path(env.get("GEMINI_CLI_HOME") or Path.home())
    own = read_json(home / ".gemini/settings.json")
    settings = merged(own, read_json(Path(".gemini/settings.json")))
    logins = (login for name, login in _LOGIN_BY_VARIABLE.items() if env.get(name) == "true")
    auth = {"security": {"auth": {"selectedType": next(logins, "gemini-api-key")}}}

    def configure(launch: Launch) -> None:
        if not dig(settings, "security", "auth", "selectedType"):  # no flag or variable sets it
            text = json.dumps(merged(own, auth))
            launch.env["GEMINI_CLI_HOME"] = launch.overlay(home, ".gemini/settings.json", text)

    return configure

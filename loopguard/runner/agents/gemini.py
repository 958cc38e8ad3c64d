"""Gemini CLI. Each way to sign in reads a base URL variable of its own.

With those set, it starts only if its settings name the way.
"""

import json
from pathlib import Path

from loopguard.local.agents import gemini
from loopguard.runner.agents.launch import Launch
from loopguard.runner.agents.own_settings import merged, read_dotenv, read_json, text_at
from loopguard.runner.routing import Routing

NAMES = ("gemini", "gemini-cli")


def configure(launch: Launch, env: dict[str, str], routing: Routing) -> None:
    home = gemini.home(env)
    own = read_json(home / ".gemini/settings.json")
    settings = merged(own, read_json(Path(".gemini/settings.json")))
    auth = {"security": {"auth": {"selectedType": gemini.default_sign_in(env)}}}
    # The variables beat its .env file, so a base URL there must be the upstream. A project's
    # file is not read: it could send the user's key anywhere, and the folder may be untrusted.
    dotenv = gemini.nearest_dotenv(env)
    saved = read_dotenv(dotenv) if dotenv.parent in (home, home / ".gemini") else {}
    paths = routing.paths_for(saved | env, f" in {dotenv}")

    launch.set_base_urls({name: paths[name] for name in gemini.PROVIDERS})
    if not text_at(settings, *gemini.SIGN_IN):  # no flag or variable sets it
        text = json.dumps(merged(own, auth))
        launch.env["GEMINI_CLI_HOME"] = launch.overlay(home, ".gemini/settings.json", text)

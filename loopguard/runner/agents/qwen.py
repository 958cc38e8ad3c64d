"""Qwen Code. `modelProviders` in its settings beats its flag, which beats the variable."""

import json
from pathlib import Path

from loopguard.runner.agents.launch import (
    Configure,
    Launch,
    last_value,
    read_dotenv,
    read_json,
    text_at,
)
from loopguard.runner.routing import Routing
from loopguard.wire.body import obj, objects

NAMES = ("qwen", "qwen-code")
_FLAG, _VARIABLE = "--openai-base-url", "OPENAI_BASE_URL"


def prepare(arguments: list[str], env: dict[str, str], routing: Routing) -> Configure:
    home = Path(env.get("QWEN_HOME") or Path.home() / ".qwen")
    settings = read_json(home / "settings.json")
    dotenvs = (Path(".qwen/.env"), Path(".env"), home / ".env", Path.home() / ".env")
    by_flag = last_value(arguments, _FLAG)
    urls = [by_flag, env.get(_VARIABLE), *(read_dotenv(file).get(_VARIABLE) for file in dotenvs)]
    url = next(filter(None, urls), text_at(settings, "security", "auth", "baseUrl"))
    path = routing.path_to(url, "Qwen Code's base URL") if url else routing.variables[_VARIABLE]
    models = [
        (model, routing.path_to(model["baseUrl"], "a baseUrl in Qwen Code's modelProviders"))
        for entries in obj(settings.get("modelProviders")).values()
        for model in objects(entries)
        if text_at(model, "baseUrl")
    ]

    def configure(launch: Launch) -> None:
        launch.env[_VARIABLE] = launch.url + path
        if by_flag:
            launch.set_option(_FLAG, launch.url + path)
        for model, model_path in models:
            model["baseUrl"] = launch.url + model_path
        if models:
            launch.env["QWEN_HOME"] = launch.overlay(home, "settings.json", json.dumps(settings))

    return configure

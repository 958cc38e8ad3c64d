"""Qwen Code. `modelProviders` in its settings beats its flag, which beats the variable."""

import json
from pathlib import Path

from loopguard.runner.agents.launch import Launch
from loopguard.runner.agents.own_settings import read_dotenv, read_json, text_at
from loopguard.runner.routing import Routing
from loopguard.wire.body import obj, objects

NAMES = ("qwen", "qwen-code")
_FLAG, _VARIABLE = "--openai-base-url", "OPENAI_BASE_URL"


def configure(launch: Launch, env: dict[str, str], routing: Routing) -> None:
    home = Path(env.get("QWEN_HOME") or Path.home() / ".qwen")
    settings = read_json(home / "settings.json")
    dotenvs = (Path(".qwen/.env"), Path(".env"), home / ".env", Path.home() / ".env")
    by_flag = launch.value(_FLAG)
    urls = [by_flag, env.get(_VARIABLE), *(read_dotenv(file).get(_VARIABLE) for file in dotenvs)]
    url = next(filter(None, urls), text_at(settings, "security", "auth", "baseUrl"))
    path = routing.path_to(url, "Qwen Code's base URL") if url else routing.variables[_VARIABLE]
    launch.env[_VARIABLE] = launch.url + path
    if by_flag:
        launch.set_option(_FLAG, launch.url + path)

    listed = obj(settings.get("modelProviders")).values()
    models = [model for each in listed for model in objects(each) if text_at(model, "baseUrl")]
    for model in models:
        origin = "a baseUrl in Qwen Code's modelProviders"
        model["baseUrl"] = launch.url + routing.path_to(model["baseUrl"], origin)
    if models:
        launch.env["QWEN_HOME"] = launch.overlay(home, "settings.json", json.dumps(settings))

"""pi. Base URLs come only from models.json, so it gets a settings folder with a copy of that."""

import json
from pathlib import Path

from loopguard.runner.agents.launch import Launch
from loopguard.runner.agents.own_settings import read_json, text_at
from loopguard.runner.routing import Routing
from loopguard.wire.body import Json, obj, objects

NAMES = ("pi", "pi-coding-agent")
_FOLDER_VARIABLE = "PI_CODING_AGENT_DIR"
# By pi's name for a provider: our name, and what its base URL adds to the host.
_PROVIDERS = {
    "anthropic": ("anthropic", ""),
    "openai": ("openai", "/v1"),
    "openai-codex": ("chatgpt", "/backend-api"),
    "google": ("gemini", "/v1beta"),
    "openrouter": ("openrouter", "/api/v1"),
    "groq": ("groq", "/openai/v1"),
    "cerebras": ("cerebras", "/v1"),
    "mistral": ("mistral", ""),
    "deepseek": ("deepseek", ""),
    "xai": ("xai", "/v1"),
}


def configure(launch: Launch, env: dict[str, str], routing: Routing) -> None:
    folder = Path(env.get(_FOLDER_VARIABLE) or "~/.pi/agent").expanduser()
    config = read_json(folder / "models.json")
    entries: Json = {name: {} for name in _PROVIDERS}
    config["providers"] = entries = entries | obj(config.get("providers"))
    for name, entry in entries.items():
        for holder in (entry, *objects(obj(entry).get("models"))):
            if url := text_at(holder, "baseUrl"):
                origin = f"{name}'s baseUrl in pi's models.json"
                holder["baseUrl"] = launch.url + routing.path_to(url, origin)
            elif holder is entry and name in _PROVIDERS:
                obj(entry)["baseUrl"] = launch.url + routing.default_path(*_PROVIDERS[name])
    launch.env[_FOLDER_VARIABLE] = launch.overlay(folder, "models.json", json.dumps(config))

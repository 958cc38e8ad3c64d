"""pi. Base URLs come only from models.json, so it gets a settings folder with a copy of that."""

import json
from pathlib import Path

from loopguard.runner.agents.launch import Configure, Launch, read_json, text_at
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


def prepare(arguments: list[str], env: dict[str, str], routing: Routing) -> Configure:
    folder = Path(env.get(_FOLDER_VARIABLE) or "~/.pi/agent").expanduser()
    config = read_json(folder / "models.json")
    entries: Json = {name: {} for name in _PROVIDERS}
    config["providers"] = entries = entries | obj(config.get("providers"))
    paths = []
    for name, entry in entries.items():
        if name in _PROVIDERS and not text_at(entry, "baseUrl"):
            paths.append((obj(entry), routing.default_path(*_PROVIDERS[name])))
        for holder in (entry, *objects(obj(entry).get("models"))):
            if url := text_at(holder, "baseUrl"):
                paths.append(
                    (holder, routing.path_to(url, f"{name}'s baseUrl in pi's models.json"))
                )

    def configure(launch: Launch) -> None:
        for holder, path in paths:
            holder["baseUrl"] = launch.url + path
        launch.env[_FOLDER_VARIABLE] = launch.overlay(folder, "models.json", json.dumps(config))

    return configure

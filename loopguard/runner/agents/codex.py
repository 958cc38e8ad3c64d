"""Codex. Its config beats the variable, and `-c` beats its config."""

import contextlib
import json
import tomllib
from pathlib import Path
from typing import Any

from loopguard import providers
from loopguard.local.agents import codex
from loopguard.runner.agents.launch import Launch
from loopguard.runner.agents.own_settings import merged, read_json, read_text, text_at
from loopguard.runner.routing import Routing
from loopguard.wire.body import Json, obj

NAMES = ("codex",)


def configure(launch: Launch, env: dict[str, str], routing: Routing) -> None:
    home = codex.home(env)
    given = merged(*map(_override, launch.values("-c", "--config")))
    config = _read(home / "config.toml")
    profile = launch.value("-p", "--profile") or text_at(merged(config, given), "profile")
    if profile:
        config = merged(
            config,
            obj(obj(config.get("profiles")).get(profile)),
            _read(home / f"{profile}.config.toml"),
        )
    config = merged(config, given)

    login = read_json(home / "auth.json")
    provider = text_at(config, "model_provider") or "openai"
    key = "openai_base_url" if provider == "openai" else f"model_providers.{provider}.base_url"
    own = routing.own_url(text_at(config, *key.split(".")))
    subscribed = codex.is_subscription(login) and "CODEX_API_KEY" not in env
    path = routing.variables["OPENAI_BASE_URL"]
    if own:
        path = routing.path("openai", own, f"{key} in Codex's config", "/v1")
    elif provider == "openai" and subscribed:
        path = routing.default_path("chatgpt", providers.PROVIDERS["chatgpt"].api_root)

    launch.add("-c", f"{key}={json.dumps(launch.url + path)}")
    if provider == "openai" and not login and env.get("OPENAI_API_KEY"):
        launch.env.setdefault("CODEX_API_KEY", env["OPENAI_API_KEY"])


def _read(path: Path) -> Json:
    try:
        return tomllib.loads(read_text(path))
    except ValueError:
        return {}


def _override(setting: str) -> Json:
    """Parse `a.b=VALUE`, where a value that is not TOML is a string."""
    key, _, text = setting.partition("=")
    value: Any = text.strip()
    with contextlib.suppress(ValueError):
        value = tomllib.loads(f"value = {text}")["value"]
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return obj(value)

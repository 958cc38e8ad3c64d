"""OpenCode: each provider's `baseURL` in its global config."""

import os
import re
from pathlib import Path
from typing import Any

from loopguard.desk.formats import dig, parse, read_bytes
from loopguard.desk.plan import KEY_HEADER, Plan

TITLE = "OpenCode"
_FILES = ("opencode.jsonc", "opencode.json")
# By its name for a provider: our name for it, and what its base URL adds to the host.
_PROVIDERS = {
    "anthropic": ("anthropic", "/v1"),
    "openai": ("openai", "/v1"),
    "google": ("gemini", "/v1beta"),
    "openrouter": ("openrouter", "/api/v1"),
    "groq": ("groq", "/openai/v1"),
    "cerebras": ("cerebras", "/v1"),
    "mistral": ("mistral", "/v1"),
    "deepseek": ("deepseek", "/v1"),
    "xai": ("xai", "/v1"),
}


def configure(plan: Plan) -> None:
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "opencode"
    paths = [home / name for name in _FILES]
    path = next(filter(Path.exists, paths), paths[-1])
    own = {name: url for each in reversed(paths) for name, url in _urls(plan.read(each)).items()}
    for name in _PROVIDERS | own:
        provider, suffix = _PROVIDERS.get(name, ("openai", "/v1"))
        options = ("provider", name, "options")
        plan.set(path, (*options, "baseURL"), plan.base_url(provider, own.get(name), suffix, name))
        if key := plan.destination.key:
            plan.set(path, (*options, "headers", KEY_HEADER), key)
    plan.notes.append("Calls to a provider that is not listed here go round LoopGuard.")


def overrides() -> list[tuple[str, str]]:
    paths = (Path(name).absolute() for name in _FILES)
    return [(str(p), url) for p in paths for url in _urls(parse(p, read_bytes(p))).values()]


def _urls(config: dict[str, Any]) -> dict[str, str]:
    """Return the base URL of each provider that has one, with {env:NAME} filled in."""
    providers = config.get("provider")
    names = providers if isinstance(providers, dict) else {}
    return {
        name: re.sub(r"\{env:(\w+)\}", lambda found: os.environ.get(found[1], ""), url)
        for name in names
        if isinstance(url := dig(providers, name, "options", "baseURL"), str)
    }

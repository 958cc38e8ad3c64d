"""OpenCode: each provider's `baseURL` in its global config."""

import os
import re
from pathlib import Path
from typing import Any

from loopguard import providers
from loopguard.desk.formats import dig, parse, read_bytes
from loopguard.desk.plan import KEY_HEADER, Plan

TITLE = "OpenCode"
_FILES = ("opencode.jsonc", "opencode.json")
# By its name for a provider: ours.
_PROVIDERS = {"google": "gemini"} | {
    name: name
    for name in (
        "anthropic",
        "openai",
        "openrouter",
        "groq",
        "cerebras",
        "mistral",
        "deepseek",
        "xai",
    )
}
_COMMON = ("anthropic", "openai", "google")  # for someone who has not chosen yet


def configure(plan: Plan) -> None:
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "opencode"
    paths = [home / name for name in _FILES]
    path = next(filter(Path.exists, paths), paths[-1])
    configs = [plan.read(each) for each in reversed(paths)]
    own = {name: url for config in configs for name, url in _urls(config).items()}
    # OpenCode offers the models of every provider in its config, with a key or without.
    used = _in_use(plan, configs)
    for name in dict.fromkeys([*(name for name in _PROVIDERS if name in used), *own]) or _COMMON:
        provider = providers.named(_PROVIDERS.get(name, "openai"))
        url = plan.base_url(provider.name, own.get(name), provider.api_root, name)
        options = ("provider", name, "options")
        plan.set(path, (*options, "baseURL"), url)
        if key := plan.destination.key:
            plan.set(path, (*options, "headers", KEY_HEADER), key)
    plan.notes.append("Only the providers above are guarded. Run this again after you add another.")


def _in_use(plan: Plan, configs: list[dict[str, Any]]) -> set[str]:
    """Name the providers that have a saved login, a key in the shell, or a place in the config."""
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    used = set(plan.read(data / "opencode/auth.json"))
    variables = [name.lower() for name in os.environ if name.endswith("_API_KEY")]
    for name, ours in _PROVIDERS.items():
        named = (
            dig(config, "provider", name) is not None
            or str(config.get("model")).startswith(f"{name}/")
            for config in configs
        )
        if any(named) or any(variable.startswith((name, ours)) for variable in variables):
            used.add(name)
    return used


def overrides() -> list[tuple[str, str]]:
    paths = (Path(name).absolute() for name in _FILES)
    return [(str(p), url) for p in paths for url in _urls(parse(p, read_bytes(p))).values()]


def _urls(config: dict[str, Any]) -> dict[str, str]:
    """Return the base URL of each provider that has one, with {env:NAME} filled in."""
    declared = config.get("provider")
    names = declared if isinstance(declared, dict) else {}
    return {
        name: re.sub(r"\{env:(\w+)\}", lambda found: os.environ.get(found[1], ""), url)
        for name in names
        if isinstance(url := dig(declared, name, "options", "baseURL"), str)
    }

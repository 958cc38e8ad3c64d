"""OpenCode: each provider's `baseURL` in its global config."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from loopguard import providers
from loopguard.local.files import config_home
from loopguard.local.formats import dig, load
from loopguard.local.plan import KEY_HEADER, Plan
from loopguard.providers import Provider

TITLE = "OpenCode"
_FILES = ("opencode.jsonc", "opencode.json")
# By its name for a provider: our name, and the variable with the user's own base URL.
PROVIDERS = {
    "anthropic": ("anthropic", "ANTHROPIC_BASE_URL"),
    "openai": ("openai", "OPENAI_BASE_URL"),
    "google": ("gemini", "GOOGLE_GEMINI_BASE_URL"),
    "openrouter": ("openrouter", "OPENROUTER_BASE_URL"),
    "groq": ("groq", "GROQ_BASE_URL"),
    "cerebras": ("cerebras", "CEREBRAS_BASE_URL"),
    "mistral": ("mistral", "MISTRAL_BASE_URL"),
    "deepseek": ("deepseek", "DEEPSEEK_API_BASE"),
    "xai": ("xai", "XAI_API_BASE"),
}
_COMMON = ("anthropic", "openai", "google")  # for someone who has not chosen yet


def home(env: Mapping[str, str] = os.environ) -> Path:
    return config_home(env) / "opencode"


def provider_for(name: str) -> Provider:
    """Return our row for one of OpenCode's providers. One that the user added speaks as OpenAI."""
    return providers.named(PROVIDERS[name][0] if name in PROVIDERS else "openai")


def configure(plan: Plan) -> None:
    paths = [home() / name for name in _FILES]
    path = next(filter(Path.exists, paths), paths[-1])
    configs = [plan.read(each) for each in reversed(paths)]
    own = {name: url for config in configs for name, url in base_urls(config).items()}
    # OpenCode offers the models of every provider in its config, with a key or without.
    used = _in_use(plan, configs)
    for name in dict.fromkeys([*(name for name in PROVIDERS if name in used), *own]) or _COMMON:
        provider = provider_for(name)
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
    for name, (ours, _) in PROVIDERS.items():
        named = (
            dig(config, "provider", name) is not None
            or str(config.get("model")).startswith(f"{name}/")
            for config in configs
        )
        if any(named) or any(variable.startswith((name, ours)) for variable in variables):
            used.add(name)
    return used


def bypass(serves: Callable[[str], bool]) -> str:
    for path in map(Path, _FILES):
        if not all(map(serves, base_urls(load(path)).values())):
            return f"{path.absolute()} beats the set-up"
    return ""


def base_urls(config: dict[str, Any], env: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return the base URL of each provider that has one, with {env:NAME} filled in."""
    declared = config.get("provider")
    names = declared if isinstance(declared, dict) else {}
    return {
        name: re.sub(r"\{env:(\w+)\}", lambda found: env.get(found[1], ""), url)
        for name in names
        if isinstance(url := dig(declared, name, "options", "baseURL"), str)
    }

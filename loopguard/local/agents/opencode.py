"""OpenCode: each provider's `baseURL` in its global config.

Only the providers in use are set, because OpenCode offers the models of every provider in its
config, with a key or without. A plugin could follow later changes, but with any plugin OpenCode
waits for the npm registry at each start, which offline takes over a minute.
"""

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
_GOOGLE_KEYS = ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY")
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
    in_use = _in_use(configs)
    for name, own in (in_use or dict.fromkeys(_COMMON, "")).items():
        provider = provider_for(name)
        url = plan.base_url(provider.name, own, provider.api_root, name)
        options = ("provider", name, "options")
        plan.set(path, (*options, "baseURL"), url)
        if key := plan.destination.key:
            plan.set(path, (*options, "headers", KEY_HEADER), key)
    plan.notes.append("Only the providers above are guarded. Run this again after you add another.")


def _in_use(configs: list[dict[str, Any]]) -> dict[str, str]:
    """Return the base URL, or "", of each provider that we can guard and that OpenCode would use.

    Those have a saved login, a key in the shell, or a place in the config.
    """
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    logins = load(data / "opencode/auth.json")
    in_use = {}
    for name in PROVIDERS:
        is_named = any(
            dig(config, "provider", name) is not None
            or str(config.get("model")).startswith(f"{name}/")
            for config in configs
        )
        variables = _GOOGLE_KEYS if name == "google" else (f"{name.upper()}_API_KEY",)
        has_key = any(variable in os.environ for variable in variables)
        if is_named or has_key or name in logins:
            in_use[name] = ""
    in_use |= {name: url for config in configs for name, url in base_urls(config).items()}
    return {name: url for name, url in in_use.items() if _is_enabled(name, configs)}


def _is_enabled(name: str, configs: list[dict[str, Any]]) -> bool:
    settings = {key: value for config in configs for key, value in config.items()}
    enabled, disabled = settings.get("enabled_providers"), settings.get("disabled_providers")
    if isinstance(enabled, list) and name not in enabled:
        return False
    return not (isinstance(disabled, list) and name in disabled)


def bypass(serves: Callable[[str], bool]) -> str:
    for path in map(Path, _FILES):
        if not all(map(serves, base_urls(load(path)).values())):
            return f"{path.absolute()} beats the set-up"
    in_use = _in_use([load(home() / name) for name in reversed(_FILES)])
    if added := [name for name, url in in_use.items() if not serves(url)]:
        return f"the set-up does not cover {', '.join(added)}. Repeat your setup command"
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

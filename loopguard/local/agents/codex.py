"""Codex: the base URL of the provider that its config.toml selects."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from loopguard.errors import ConfigError
from loopguard.local.formats import dig
from loopguard.local.plan import KEY_HEADER, Plan

TITLE = "Codex"


def home(env: Mapping[str, str] = os.environ) -> Path:
    return Path(env.get("CODEX_HOME") or Path.home() / ".codex")


def is_subscription(login: dict[str, Any]) -> bool:
    """Whether auth.json holds a ChatGPT login, whose calls go to another host."""
    return bool(login.get("tokens")) and not login.get("OPENAI_API_KEY")


def configure(plan: Plan) -> None:
    path, key = home() / "config.toml", plan.destination.key
    config = plan.read(path)
    profile = ("profiles", str(config.get("profile")), "model_provider")
    selector = profile if dig(config, *profile) else ("model_provider",)
    provider = str(dig(config, *selector) or "openai")
    if provider != "openai":
        table = ("model_providers", provider)
        if not (own := dig(config, *table, "base_url")):
            raise ConfigError(f"{path}: the provider {provider!r} has no base_url to replace.")
        plan.set(path, (*table, "base_url"), plan.base_url("openai", own, "/v1"))
        if key:
            plan.set(path, (*table, "http_headers", KEY_HEADER), key)
        return

    login = plan.read(home() / "auth.json")
    own = config.get("openai_base_url") or os.environ.get("OPENAI_BASE_URL")
    if is_subscription(login):
        url = plan.base_url("chatgpt", own, "/backend-api/codex")
    else:
        url = plan.base_url("openai", own, "/v1")
    key_in_shell = not login and bool(os.environ.get("OPENAI_API_KEY"))
    if not key and not key_in_shell:
        plan.set(path, ("openai_base_url",), url)
        return
    # The built-in provider can neither send a header nor read OPENAI_API_KEY.
    ours: dict[str, Any] = {"name": "LoopGuard", "base_url": url, "wire_api": "responses"}
    ours |= {"env_key": "OPENAI_API_KEY"} if key_in_shell else {"requires_openai_auth": True}
    ours |= {"http_headers": {KEY_HEADER: key}} if key else {}
    plan.set(path, selector, "loopguard")
    plan.set(path, ("model_providers", "loopguard"), ours)


def bypass(serves: Callable[[str], bool]) -> str:
    """Nothing but a flag beats the user's config: a project's cannot set a provider."""
    return ""

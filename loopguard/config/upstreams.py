"""The hosts that calls can go to: the built-in ones, the config's, and `--upstream`."""

import difflib
import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from loopguard.config.settings import Settings, UpstreamSettings
from loopguard.spend import prices

FALLBACK = "upstream"
BUILT_IN = {
    "openai": ("https://api.openai.com", "openai"),
    "anthropic": ("https://api.anthropic.com", "anthropic"),
    "gemini": ("https://generativelanguage.googleapis.com", "google"),
    "openrouter": ("https://openrouter.ai", "openrouter"),
    "groq": ("https://api.groq.com", "groq"),
    "mistral": ("https://api.mistral.ai", "mistral"),
    "deepseek": ("https://api.deepseek.com", "deepseek"),
    "xai": ("https://api.x.ai", "x-ai"),
    "cerebras": ("https://api.cerebras.ai", "cerebras"),
    "ollama": ("http://127.0.0.1:11434", "free"),
    "vllm": ("http://127.0.0.1:8000", "free"),
    "llamacpp": ("http://127.0.0.1:8080", "free"),
}
_PROVIDER_NAMES = {"gemini": "google", "xai": "x-ai", "bedrock": "aws", "vertex": "google"}


@dataclass(frozen=True)
class Upstream:
    name: str
    url: str
    provider: str  # whose price list applies; "free"; or empty, to go by the model's name
    key: str | None = field(default=None, repr=False)

    def address(self, path: str) -> str:
        """People paste base URLs that end in /v1, and clients then add /v1 again."""
        last = self.url.rpartition("/")[2]
        repeated = last in ("v1", "v1beta") and path.startswith(f"/{last}/")
        return self.url + (path[len(last) + 1 :] if repeated else path)

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc


def resolve(settings: Settings) -> dict[str, Upstream]:
    """By name. The one for bare paths, if there is one, is under the empty name."""
    table = {name: Upstream(name, url, provider) for name, (url, provider) in BUILT_IN.items()}
    if settings.upstream:
        table = {
            n: Upstream(n, settings.upstream, u.provider.replace("free", ""))
            for n, u in table.items()
        }
    for name, given in settings.upstreams.items():
        table[name] = _configured(name, given)
    if settings.upstream:
        same = (
            u
            for name, u in table.items()
            if name in settings.upstreams and u.url == settings.upstream
        )
        provider = prices.provider_at(settings.upstream)
        table[""] = next(same, Upstream(FALLBACK, settings.upstream, provider))
    return table


def _configured(name: str, given: UpstreamSettings) -> Upstream:
    built_in_url, built_in_provider = BUILT_IN.get(name, (None, ""))
    url = given.url or built_in_url
    if url is None:
        raise ValueError(f"upstreams.{name}.url: is missing")
    provider = given.provider or prices.provider_at(url) or built_in_provider
    provider = _PROVIDER_NAMES.get(provider, provider)
    known = [*prices.provider_ids(), "free"]
    if provider and provider not in known:
        near = difflib.get_close_matches(provider, known, 1, 0.5)
        hint = f"did you mean {near[0]!r}?" if near else f"use one of {', '.join(known)}"
        raise ValueError(f"upstreams.{name}.provider: {provider!r} has no price list; {hint}")
    key = os.environ.get(given.api_key_env, "").strip() if given.api_key_env else None
    return Upstream(name, url, provider, key)


def missing_keys(settings: Settings) -> list[str]:
    return [
        f"upstreams.{name}.api_key_env: the variable {given.api_key_env} is not set"
        for name, given in settings.upstreams.items()
        if given.api_key_env and not os.environ.get(given.api_key_env, "").strip()
    ]

"""Which base URLs the agent gets, and which upstream each of them leads to."""

import os
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from loopguard.config import Settings, upstreams
from loopguard.config.settings import UpstreamSettings
from loopguard.config.validation import validate
from loopguard.runner.output import warn
from loopguard.store import keys


class _Sdk(NamedTuple):
    upstream: str
    suffix: str  # what its base URL adds to the host
    variables: tuple[str, ...]


_SDKS = (
    _Sdk("openai", "/v1", ("OPENAI_BASE_URL", "OPENAI_API_BASE")),
    _Sdk("anthropic", "", ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL")),
    _Sdk("gemini", "", ("GOOGLE_GEMINI_BASE_URL",)),
    _Sdk("openrouter", "/api/v1", ("OPENROUTER_BASE_URL", "OPENROUTER_API_BASE")),
    _Sdk("groq", "", ("GROQ_BASE_URL",)),
    _Sdk("cerebras", "", ("CEREBRAS_BASE_URL",)),
    _Sdk("mistral", "/v1", ("MISTRAL_BASE_URL",)),
    _Sdk("deepseek", "/v1", ("DEEPSEEK_API_BASE",)),
    _Sdk("xai", "/v1", ("XAI_API_BASE",)),
    _Sdk("bedrock", "", ("ANTHROPIC_BEDROCK_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")),
    _Sdk("vertex", "/v1", ("ANTHROPIC_VERTEX_BASE_URL",)),
    _Sdk("vertex", "", ("GOOGLE_VERTEX_BASE_URL",)),
    _Sdk("azure", "", ("AZURE_OPENAI_ENDPOINT",)),
)
_CHAT_ROOTS = {"openrouter": "/api/v1", "groq": "/openai/v1"}
# A team's server sends a bare path to its --upstream, or else to the one of these that it implies.
_IMPLIED = {sdk.upstream: sdk.variables[0] for sdk in _SDKS[:3]}


def own_key() -> str:
    """The user's LoopGuard key, which may stand in a provider's variable."""
    names = (name for name in sorted(os.environ) if name.endswith(("_API_KEY", "_AUTH_TOKEN")))
    borrowed = (key for name in names if (key := _variable(name)).startswith(keys.PREFIX))
    return _variable("LOOPGUARD_KEY") or next(borrowed, "")


class Routing:
    """Paths here follow /s/ID. `upstreams` is what a private LoopGuard must be given."""

    def __init__(self, settings: Settings, server: str | None) -> None:
        self._server, self._forced = server, None if server else settings.upstream
        # Lending an upstream's key takes a LoopGuard key. Without one, callers bring their own.
        lent = {} if own_key() else {"api_key_env": None}
        self._given = {n: given.model_copy(update=lent) for n, given in settings.upstreams.items()}
        self._named = set(self._given)  # the names that are spoken for
        self.upstreams = dict(self._given)
        if self._forced:
            for name in (*upstreams.BUILT_IN, *upstreams.CLOUDS):
                self.upstreams[name] = self._described(self._forced)
        # Where the user has chosen the host, or a team has.
        self.chosen = set(_IMPLIED) if server else {n for n, u in self.upstreams.items() if u.url}
        self.variables: dict[str, str] = {}
        for name, suffix, variables in _SDKS:
            usual = next(filter(None, map(_variable, variables)), "")
            if usual:
                self.chosen.add(name)
            elif name == "azure" and name not in self._given:
                continue  # some programs take its variable as the order to use Azure
            for variable in variables:
                own = _variable(variable) or usual
                self.variables[variable] = self.path(name, own, variable, suffix)
        # A team's server cannot reach this machine's Ollama.
        if not server and (own_host := _ollama_url(_variable("OLLAMA_HOST"))) is not None:
            self.variables["OLLAMA_HOST"] = self.path("ollama", own_host, "OLLAMA_HOST", "")

    def path(self, name: str, own_url: str, origin: str, suffix: str) -> str:
        """The base path for a provider. `own_url` is the base URL that the user had, if any."""
        own_url = own_url.rstrip("/")
        if self._server:
            if f"{own_url}/".startswith(f"{self._server}/"):
                return re.sub(r"^/s/[^/]+", "", own_url.removeprefix(self._server))
            if own_url not in ("", upstreams.BUILT_IN.get(name, ("",))[0] + suffix):
                warn(f"{origin} is not used: with --server, the server chooses the upstream.")
            return suffix if name in _IMPLIED else f"/{name}{suffix}"
        if self._forced:
            other_version = _has_version(self._forced) and not self._forced.endswith("/v1")
            return f"/{name}" + ("" if other_version else suffix.removeprefix("/api"))
        if not own_url:
            self._named.add(name)
            return f"/{name}{suffix}"
        validate(UpstreamSettings, {"url": own_url}, lambda _: origin)
        # Clients tell some APIs by the /v1 in a base URL, so it stays where they can see it.
        root = own_url.removesuffix("/v1")
        wanted = self._described(root)
        unused = f"own-{len(self.upstreams)}" if name in self._named else name
        name = next((other for other, known in self.upstreams.items() if known == wanted), unused)
        self.upstreams[name] = wanted
        self._named.add(name)
        return f"/{name}{own_url.removeprefix(root)}"

    def _described(self, url: str) -> UpstreamSettings:
        """An address that the config describes keeps its price list and its key."""
        for name, given in self._given.items():
            address = given.url or upstreams.BUILT_IN.get(name, ("",))[0]
            if address and _same_form(url).startswith(_same_form(address)):
                return given.model_copy(update={"url": url})
        return UpstreamSettings(url=url)

    def same_upstream(self, path: str, other: str) -> bool:
        """Whether two paths lead to one host, so that a key for one is meant for the other."""
        names = [each.lstrip("/").partition("/")[0] for each in (path, other)]
        urls = [self.upstreams.get(name, UpstreamSettings()).url for name in names]
        if self._server:
            return names[0] == names[1] and names[0] not in ("", "v1", "v1beta")
        return len({_same_form(url or name) for url, name in zip(urls, names, strict=True)}) == 1

    def chat_root(self, name: str) -> str | None:
        """The path that `/chat/completions` follows at an upstream, if there is one so named."""
        if name in _IMPLIED and (self._server or name not in self._given):
            return self.variables[_IMPLIED[name]]
        if not (self._server or name in self.upstreams or name in upstreams.BUILT_IN):
            return None
        url = None if self._server or name not in self.upstreams else self.upstreams[name].url
        return f"/{name}" + ("" if _has_version(url or "") else _CHAT_ROOTS.get(name, "/v1"))


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _ollama_url(host: str) -> str | None:
    """Ollama takes a bare host too. A form that we do not know is left to it."""
    if bare := re.fullmatch(r"([A-Za-z0-9.-]+)(:\d{1,5})?", host):
        name = "127.0.0.1" if bare[1] == "0.0.0.0" else bare[1]
        return f"http://{name}{bare[2] or ':11434'}"
    return host if re.fullmatch(r"|https?://[A-Za-z0-9.-]+(:\d{1,5})?[\w/-]*", host) else None


def _has_version(url: str) -> bool:
    return re.search(r"/v\d", urlsplit(url).path) is not None


def _same_form(url: str) -> str:
    return url.lower().replace("//localhost", "//127.0.0.1").removesuffix("/v1") + "/"

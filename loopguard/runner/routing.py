"""Which base URLs the agent gets, and which upstream each of them leads to.

A base URL is the run's address and then a base path, such as `/openai/v1`. A call must reach the
host that it would have reached without LoopGuard, since the agent's key is for that host. So:

- A base URL that the user had, in a variable or in the agent's settings, becomes an upstream. It
  gets the provider's name if no other path uses that yet, and otherwise `own-N`.
- With `--upstream`, every name leads to that one host.
- With `--server`, the server chooses, and the user's base URLs are only warned of.
"""

import os
import re
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from loopguard import providers
from loopguard.config import Settings
from loopguard.config.settings import UpstreamSettings
from loopguard.config.validation import validate
from loopguard.local.installs import original_url
from loopguard.providers import BaseUrlVariable, Provider
from loopguard.runner.output import warn
from loopguard.store import keys

# A team's server sends a bare path to its --upstream, or else to the one of these that it implies.
_IMPLIED = {
    name: providers.PROVIDERS[name].base_url_variables[0].name
    for name in ("openai", "anthropic", "gemini")
}
# LiteLLM builds a Vertex path only on a base URL that has no path, not even /s/ID.
BARE_VARIABLE = "VERTEXAI_API_BASE"


def unset_beside(variables: Collection[str]) -> list[str]:
    """Return the variables that clients refuse to have together with these."""
    return ["ANTHROPIC_FOUNDRY_RESOURCE"] if "ANTHROPIC_FOUNDRY_BASE_URL" in variables else []


def own_key() -> str:
    """Return the user's LoopGuard key, which may be in a provider's variable."""
    names = (name for name in sorted(os.environ) if name.endswith(("_API_KEY", "_AUTH_TOKEN")))
    borrowed = (key for name in names if (key := _variable(name)).startswith(keys.PREFIX))
    return _variable("LOOPGUARD_KEY") or next(borrowed, "")


class Routing:
    """Paths here follow /s/ID. `upstreams` is what a private LoopGuard must be given."""

    def __init__(self, settings: Settings, server: str | None) -> None:
        self._server = server
        self._only_upstream = None if server else settings.upstream
        # Lending an upstream's key takes a LoopGuard key. Without one, callers bring their own.
        lent = {} if own_key() else {"api_key_env": None}
        self._configured = {
            n: given.model_copy(update=lent) for n, given in settings.upstreams.items()
        }
        self._names_in_use = set(self._configured)
        self.upstreams = dict(self._configured)
        if self._only_upstream:
            for row in providers.PROVIDERS.values():
                if row.built_in or row.base_url_variables:
                    self.upstreams[row.name] = self._upstream_at(self._only_upstream)
        # The providers whose host the user has chosen, or a team has.
        self.chosen = set(_IMPLIED) if server else {n for n, u in self.upstreams.items() if u.url}
        self._warned: set[str] = set()
        self.variables = self.paths_for(os.environ)
        # A team's server cannot reach this machine's Ollama.
        if not server and (own_host := _ollama_url(_variable("OLLAMA_HOST"))) is not None:
            self.variables["OLLAMA_HOST"] = self.path("ollama", own_host, "OLLAMA_HOST", "")

    def own_url(self, url: str) -> str:
        """Return the base URL that the user had before `loopguard setup` put its own there."""
        original = original_url(url) if url and not self._server else None
        return url if original is None else original

    def paths_for(self, env: Mapping[str, str], where: str = "") -> dict[str, str]:
        """Return the base path for each variable, given those that the user has set in `env`."""
        paths = {}
        for row in providers.PROVIDERS.values():
            variables = row.base_url_variables
            own = {each: self.own_url(env.get(each.name, "").strip()) for each in variables}
            if any(own.values()):
                self.chosen.add(row.name)
            for variable in variables:
                url = own[variable] or _from_sibling(variable, own) or _from_template(row, env)
                if self._can_set(row, variable, url):
                    origin = variable.name + where
                    paths[variable.name] = self.path(row.name, url, origin, variable.suffix)
        return paths

    def _can_set(self, row: Provider, variable: BaseUrlVariable, own_url: str) -> bool:
        """Return whether the run may point this variable at itself."""
        if self._server and (row.name == "ollama" or not row.built_in):
            return own_url.startswith(self._server)  # the server may have no such upstream
        if row.name == "ollama" and not own_url and _variable("OLLAMA_HOST"):
            return False  # that host must get the name, and with it the free price list
        if own_url or not variable.only_if_known or row.name in self._configured:
            return True
        return bool(self._only_upstream) and not row.built_in

    def default_path(self, name: str, suffix: str) -> str:
        """Return the base path for an agent that would call a built-in provider's own host."""
        is_redirected = name in self.upstreams and name not in self._configured  # by a variable
        own_url = providers.BUILT_IN[name].url + suffix if is_redirected else ""
        return self.path(name, own_url, name, suffix)

    def path_to(self, url: str, origin: str) -> str:
        """Return the base path that leads to any base URL from an agent's own settings."""
        row = providers.at(url)
        # Ollama's port is its own. Any server might listen on vLLM's, and not be free.
        is_known = row is not None and (row.key_variables or row.name == "ollama")
        if row is not None and is_known and _comparable(url).startswith(_comparable(row.url)):
            return self.default_path(row.name, urlsplit(url).path.rstrip("/"))
        version = re.search(r"/v1(beta)?(?=/?$)", url)
        suffix = version[0] if version else "/v1" if _has_version(url) else ""
        return self.path("openai", url, origin, suffix)

    def path(self, name: str, own_url: str, origin: str, suffix: str) -> str:
        """Return a provider's base path. `own_url` is the base URL that the user had, if any."""
        own_url = own_url.rstrip("/")
        if self._server:
            if f"{own_url}/".startswith(f"{self._server}/"):
                return re.sub(r"^/s/[^/]+", "", own_url.removeprefix(self._server))
            if own_url not in ("", _default_url(name) + suffix, *self._warned):
                self._warned.add(own_url)
                warn(f"{origin} is not used: with --server, the server chooses the upstream.")
            return suffix if name in _IMPLIED else f"/{name}{suffix}"
        if only := self._only_upstream:
            other_version = _has_version(only) and not only.endswith("/v1")
            suffix = "/v1" if suffix.endswith("/v1") else suffix
            return f"/{name}" + ("" if other_version else suffix)
        if not own_url:
            self._names_in_use.add(name)
            return f"/{name}{suffix}"
        validate(UpstreamSettings, {"url": own_url}, lambda _: origin)
        # Clients tell some APIs by the /v1 in a base URL, so it stays where they can see it.
        root = own_url.removesuffix("/v1")
        wanted = self._upstream_at(root)
        if name not in providers.BUILT_IN and not wanted.provider:  # such as Claude on Foundry
            wanted = wanted.model_copy(update={"provider": name})
        unused = f"own-{len(self.upstreams)}" if name in self._names_in_use else name
        name = next((other for other, known in self.upstreams.items() if known == wanted), unused)
        self.upstreams[name] = wanted
        self._names_in_use.add(name)
        return f"/{name}{own_url.removeprefix(root)}"

    def _upstream_at(self, url: str) -> UpstreamSettings:
        """Return a URL's upstream, with the price list and key that the config gives its host."""
        for name, given in self._configured.items():
            address = given.url or _default_url(name)
            if address and _comparable(url).startswith(_comparable(address)):
                return given.model_copy(update={"url": url})
        return UpstreamSettings(url=url)

    def same_upstream(self, path: str, other: str) -> bool:
        """Return whether two paths lead to one host, so that one key is meant for both."""
        names = [each.lstrip("/").partition("/")[0] for each in (path, other)]
        urls = [self.upstreams.get(name, UpstreamSettings()).url for name in names]
        if self._server:
            return names[0] == names[1] and names[0] not in ("", "v1", "v1beta")
        return len({_comparable(url or name) for url, name in zip(urls, names, strict=True)}) == 1

    def chat_root(self, name: str) -> str | None:
        """Return the path that a named upstream's routes follow, or None if there is none."""
        if name in _IMPLIED and (self._server or name not in self._configured):
            return self.variables[_IMPLIED[name]]
        if not (self._server or name in self.upstreams or _default_url(name)):
            return None
        url = None if self._server or name not in self.upstreams else self.upstreams[name].url
        return f"/{name}" + ("" if _has_version(url or "") else providers.named(name).api_root)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _default_url(name: str) -> str:
    return providers.BUILT_IN.get(name, providers.UNKNOWN).url


def _from_sibling(variable: BaseUrlVariable, own: Mapping[BaseUrlVariable, str]) -> str:
    """Return the URL that the user gave in another of the provider's variables, in this form."""
    for other, url in own.items() if variable.name != BARE_VARIABLE else ():
        if url and other.suffix == variable.suffix:
            return url
        if url and url.rstrip("/").endswith(other.suffix):
            return url.rstrip("/").removesuffix(other.suffix) + variable.suffix
    return ""


def _from_template(row: Provider, env: Mapping[str, str]) -> str:
    """Return the base URL that a cloud's client would build from its environment."""
    names = re.findall(r"\{(\w+)\}", row.url_template)
    if not names or not all(re.fullmatch(r"[\w-]+", env.get(name, "")) for name in names):
        return ""
    return row.url_template.format_map(env) + row.base_url_variables[0].suffix


def _ollama_url(host: str) -> str | None:
    """Return OLLAMA_HOST as a URL, or None for a form that we do not know."""
    if bare := re.fullmatch(r"([A-Za-z0-9.-]+)(:\d{1,5})?", host):
        name = "127.0.0.1" if bare[1] == "0.0.0.0" else bare[1]
        return f"http://{name}{bare[2] or ':11434'}"
    return host if re.fullmatch(r"|https?://[A-Za-z0-9.-]+(:\d{1,5})?[\w/-]*", host) else None


def _has_version(url: str) -> bool:
    return re.search(r"/v\d", urlsplit(url).path) is not None


def _comparable(url: str) -> str:
    return url.lower().replace("//localhost", "//127.0.0.1").removesuffix("/v1") + "/"

"""For front ends that see the agent's own URL: which upstream it stands for."""

import functools
import re
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urlsplit

from loopguard import providers
from loopguard.config.upstreams import Upstream
from loopguard.guard.guard import Guard
from loopguard.guard.interfaces import ClientConnection, HttpRequest, UpstreamClient
from loopguard.guard.responses import Refusal
from loopguard.guard.services import Services
from loopguard.spend import prices

# Carries where the agent was going, from the front end to `ByOrigin`.
ORIGIN_HEADER = "x-loopguard-origin"

_PORTS = {"http": 80, "https": 443}
# On these ports a developer's own web server is likelier than a model.
_ONLY_IF_CONFIGURED = ("vllm", "llamacpp")
# These have a host for each customer or region.
_CLOUDS = [row for row in providers.BUILT_IN.values() if not row.url]


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @classmethod
    def at(cls, scheme: str, host: str, port: int | None) -> "Origin":
        return cls(scheme, host.lower().rstrip("."), port or _PORTS.get(scheme, 0))

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        port = "" if self.port == _PORTS.get(self.scheme) else f":{self.port}"
        return f"{self.scheme}://{host}{port}"


@functools.lru_cache(maxsize=256)
def origin_of(url: str) -> Origin:
    parts = urlsplit(url)
    return Origin.at(parts.scheme, parts.hostname or "", parts.port)


def _configured(services: Services) -> list[Upstream]:
    given = (services.upstreams.get(name) for name in (*services.settings.upstreams, ""))
    return [upstream for upstream in given if upstream and upstream.url]


@functools.cache
def _built_in() -> dict[Origin, str]:
    return {
        origin_of(spelling): name
        for name, row in providers.BUILT_IN.items()
        for spelling in (row.url, row.url.replace("127.0.0.1", "localhost"))
        if row.url and name not in _ONLY_IF_CONFIGURED
    }


def known_origins(services: Services) -> set[Origin]:
    """Return the origins that are guarded, with an example for each cloud's domain."""
    configured = (origin_of(upstream.url) for upstream in _configured(services))
    examples = (Origin("https", host, 443) for row in _CLOUDS for host in row.example_hosts)
    return {*configured, *_built_in(), *examples}


def upstream_at(services: Services, origin: Origin, path: str = "/") -> Upstream | None:
    """Return the upstream to send the whole `path` to, or None if the host serves no model."""
    here = [upstream for upstream in _configured(services) if origin_of(upstream.url) == origin]
    if here:
        under = [upstream for upstream in here if path.startswith(_base_path(upstream))]
        if not under:  # a provider's key goes only to the base URL that it was set for
            # Nor is all of a host free, because one path on it is.
            free = here[0].provider == providers.FREE and origin not in _built_in()
            return Upstream(here[0].name, str(origin), "" if free else here[0].provider)
        return replace(max(under, key=lambda u: len(_base_path(u))), url=str(origin))
    if name := _built_in().get(origin):
        return services.upstreams[name]  # as /NAME/ would, this follows the config to another URL
    if (origin.scheme, origin.port) != ("https", 443):
        return None
    for row in _CLOUDS:
        if re.fullmatch(row.host_pattern, origin.host):
            own = services.upstreams[row.name]
            if own.url:  # its credentials are for that address alone
                return Upstream(row.name, str(origin), row.price_list)
            return replace(own, url=str(origin))
    return None


def _base_path(upstream: Upstream) -> str:
    return urlsplit(upstream.url).path + "/"


@functools.lru_cache(maxsize=256)
def _unlisted(origin: Origin) -> Upstream:
    url = str(origin)
    return Upstream(origin.host, url, providers.price_list_at(url) or prices.provider_at(url))


class ByOrigin:
    """A handler that turns `ORIGIN_HEADER` into the request's upstream, and calls the guard.

    Only a caller inside this process may be given `any_host`.
    """

    def __init__(self, guard: Guard, *, any_host: bool = False) -> None:
        self._guard, self._any_host = guard, any_host
        self.refuse = guard.refuse

    async def handle(
        self, http: HttpRequest, client: ClientConnection, upstream: UpstreamClient
    ) -> None:
        origin = origin_of(http.named.get(ORIGIN_HEADER, ""))
        http.upstream = upstream_at(self._guard.services, origin, http.path)
        if http.upstream is None and self._any_host:
            http.upstream = _unlisted(origin)
        if http.upstream is None:
            refusal = Refusal(421, "bad_request", "This host is not among LoopGuard's upstreams.")
            return await self.refuse(http, client, refusal)
        return await self._guard.handle(http, client, upstream)

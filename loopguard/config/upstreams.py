"""The hosts that calls can go to: the built-in ones, the config's, and `--upstream`."""

import difflib
import functools
import importlib.util
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from urllib.parse import urlsplit

from loopguard import providers
from loopguard.config.settings import AWS_REGION, Settings, UpstreamSettings
from loopguard.spend import prices
from loopguard.wire.body import BadRequest

FALLBACK = "upstream"
_REGION_IN_HOST = re.compile(rf"\.({AWS_REGION})\.")
_LOCATION_IN_PATH = re.compile(r"/locations/([a-z][a-z0-9-]{1,39})(?:/|$)")


class Signing(NamedTuple):
    profile: str | None
    solo: bool  # a caller needs no LoopGuard key


@dataclass(frozen=True)
class Upstream:
    name: str
    url: str
    provider: str  # whose price list applies; "free"; or empty, to go by the model's name
    key: str | None = field(default=None, repr=False)
    signing: Signing | None = None  # set if calls are signed with our own AWS credentials
    region: str = ""

    @functools.cached_property
    def host_info(self) -> providers.Provider:
        """The provider table's row for this host: by its address, its name or its price list."""
        for row in (providers.at(self.url), providers.PROVIDERS.get(self.name)):
            if row is not None and row.price_list in (self.provider, providers.FREE):
                return row
        return providers.for_price_list(self.provider)

    def needs_key(self, headers: Mapping[str, str]) -> bool:
        """Whether a caller has to show a LoopGuard key, because we would lend it a credential."""
        if self.signing is None:
            return self.key is not None
        # Any web page can make its visitor's browser post to loopback.
        return not self.signing.solo or "origin" in headers or "sec-fetch-site" in headers

    def located(self, path: str, signed_for: str) -> "Upstream":
        """Return this with one call's host and AWS region. `signed_for` is the client's region."""
        if self.url and self.signing is None:
            return self
        if self.name == "vertex" and not self.url:
            return replace(self, url=f"https://{_vertex_host(path)}.googleapis.com")
        if self.name == "azure" and not self.url:
            raise BadRequest(
                "Which Azure resource is this call for? Add it to loopguard.toml:\n"
                '[upstreams.azure]\nurl = "https://RESOURCE.openai.azure.com"'
            )
        region = self._aws_region(signed_for)
        url = self.url or f"https://bedrock-runtime.{region}.amazonaws.com"
        return replace(self, url=url, region=region)

    def _aws_region(self, signed_for: str) -> str:
        in_host = _REGION_IN_HOST.search(self.host)
        ours = (os.environ.get(name, "").strip() for name in ("AWS_REGION", "AWS_DEFAULT_REGION"))
        # There is no default: a prompt must not go to a region that nobody chose.
        for region in (in_host[1] if in_host else "", self.region, signed_for, *ours):
            if re.fullmatch(AWS_REGION, region):
                return region
        raise BadRequest(
            "Which AWS region is this call for? Set AWS_REGION where LoopGuard runs, or add it to "
            f'loopguard.toml:\n[upstreams.{self.name}]\naws_region = "us-east-1"'
        )

    def address(self, path: str) -> str:
        """Return a path's URL. People paste base URLs that end in /v1, and clients add it again."""
        last = self.url.rpartition("/")[2]
        repeated = last in ("v1", "v1beta") and path.startswith(f"/{last}/")
        return self.url + (path[len(last) + 1 :] if repeated else path)

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc


def _vertex_host(path: str) -> str:
    found = _LOCATION_IN_PATH.search(path)
    location = found[1] if found else "global"
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep"
    return "aiplatform" if location == "global" else f"{location}-aiplatform"


def resolve(settings: Settings) -> dict[str, Upstream]:
    """Return every upstream by name. The one for bare paths, if any, has the empty name."""
    table = {n: Upstream(n, row.url, row.price_list) for n, row in providers.BUILT_IN.items()}
    for name, given in settings.upstreams.items():
        table[name] = _configured(name, given, settings.solo)
    if settings.upstream:
        # If the config describes that address, its prices and its key apply.
        configured = (upstream for name, upstream in table.items() if name in settings.upstreams)
        same = (upstream for upstream in configured if upstream.url == settings.upstream)
        provider = _price_list_at(settings.upstream)
        table[""] = next(same, Upstream(FALLBACK, settings.upstream, provider))
    return table


def _price_list_at(url: str) -> str:
    return providers.price_list_at(url) or prices.provider_at(url)


def _configured(name: str, given: UpstreamSettings, solo: bool) -> Upstream:
    row = providers.BUILT_IN.get(name, providers.UNKNOWN)
    usual_list = "aws" if given.aws_sign or given.aws_region else row.price_list
    url = given.url or row.url
    if not url and name != "vertex" and usual_list != "aws":
        raise ValueError(f"upstreams.{name}.url: is missing")
    provider = given.provider or _price_list_at(url) or usual_list
    if given.provider in providers.PROVIDERS:  # a host's name stands for its price list
        provider = providers.PROVIDERS[provider].price_list
    known = sorted({*prices.provider_ids(), *(r.price_list for r in providers.PROVIDERS.values())})
    if provider and provider not in known:
        near = difflib.get_close_matches(provider, known, 1, 0.5)
        hint = f"did you mean {near[0]!r}?" if near else f"use one of {', '.join(known)}"
        raise ValueError(f"upstreams.{name}.provider: {provider!r} has no price list; {hint}")
    key = os.environ.get(given.api_key_env, "").strip() if given.api_key_env else None
    if given.aws_sign and importlib.util.find_spec("botocore") is None:
        raise ValueError(
            f"upstreams.{name}.aws_sign: needs botocore. Install LoopGuard with its extra: "
            "pip install '.[bedrock]'"
        )
    signing = Signing(given.aws_profile, solo) if given.aws_sign else None
    return Upstream(name, url, provider, key, signing, given.aws_region or "")


def missing_keys(settings: Settings) -> list[str]:
    return [
        f"upstreams.{name}.api_key_env: the variable {given.api_key_env} is not set"
        for name, given in settings.upstreams.items()
        if given.api_key_env and not os.environ.get(given.api_key_env, "").strip()
    ]

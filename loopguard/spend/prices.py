"""Finds a model's price: the config's, else the bundled list's, else its family's highest."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from genai_prices import data_snapshot
from genai_prices.types import ModelInfo, ModelPrice, Provider, TieredPrices

from loopguard.spend import families
from loopguard.spend.overrides import PriceOverride
from loopguard.spend.rates import FREE, Price, Rates
from loopguard.units import nanodollars
from loopguard.wire.response import ResponseSummary

# Listed prices change by the date, and for some providers at half hours of the day.
_PRICE_SECONDS = 1800
_LIST_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "reasoning": "output_reasoning_mtok",
    "input_audio": "input_audio_mtok",
    "input_image": "input_image_mtok",
    "input_video": "input_video_mtok",
    "cache_audio_read": "cache_audio_read_mtok",
    "cache_image_read": "cache_image_read_mtok",
    "output_audio": "output_audio_mtok",
    "output_image": "output_image_mtok",
    "web_search": "web_searches_kcount",
    "file_search": "storage_searches_kcount",
    "request": "requests_kcount",
}
_SNAPSHOT_SUFFIX = re.compile(r"([-@]20\d\d-?\d\d-?\d\d|[-:]latest)$")
# Bedrock's ids name the maker first: us.anthropic.claude-..., or that at the end of an ARN.
_BEDROCK_ID = re.compile(r"arn:aws|[a-z-]+\d*\.[a-z]")
_BEDROCK_PREFIX = re.compile(r"^([a-z-]+\d*\.(?=[a-z]))+")
_HOSTS_NOT_LISTED = {
    "aws": re.compile(
        r"https://([\w-]+\.)?bedrock-(runtime|mantle)[\w.-]*\.(amazonaws\.com|aws)\b"
    ),
    "azure": re.compile(r"https://[\w.-]+\.(openai|cognitive\w*|ai)\.azure\.(com|us|cn)\b"),
}
_MAX_DEPLOYMENTS = 1_000


class Bill(NamedTuple):
    usd: int
    estimated: bool
    unpriced: bool


def provider_ids() -> list[str]:
    return [provider.id for provider in data_snapshot.get_snapshot().providers]


def provider_at(url: str) -> str:
    """Whose price list applies at an address, if the list knows the host."""
    providers = data_snapshot.get_snapshot().providers
    patterns = {provider.id: provider.api_pattern for provider in providers}
    hosts = (*patterns.items(), *((name, own.pattern) for name, own in _HOSTS_NOT_LISTED.items()))
    return next((name for name, pattern in hosts if re.match(pattern, url)), "")


@dataclasses.dataclass
class Deployments:
    """The models seen to answer, by provider and the name asked for. It outlasts a reload."""

    latest: dict[tuple[str, str], str] = dataclasses.field(default_factory=dict)
    # An Azure deployment's name may suggest a cheaper model than the one that answers.
    dearer: dict[tuple[str, str], str] = dataclasses.field(default_factory=dict)


class PriceCatalog:
    def __init__(
        self,
        overrides: Mapping[str, PriceOverride],
        date: datetime | None = None,
        deployments: Deployments | None = None,
    ) -> None:
        self._providers = data_snapshot.get_snapshot().providers
        self._date = date
        self._overrides = {
            name.lower(): (model, override)
            for model, override in overrides.items()
            for name in (*override.aliases, model)
        }
        self._find = functools.lru_cache(maxsize=2048)(self._look_up)
        seen = deployments or Deployments()
        self._answered, self._dearer = seen.latest, seen.dearer

    def behind(self, provider: str, model: str) -> list[str]:
        """The models that a deployment's or profile's name is known to stand for."""
        found = self._override(model[:200].lower())
        seen = (self._answered.get((provider, model)), self._dearer.get((provider, model)))
        return [name for name in (found[1].like if found else None, *seen) if name]

    def ceiling(self, provider: str, model: str, tier: str, now: float) -> Price | None:
        """The price at which to hold a call: that of the dearest model seen under this name."""
        if answered := self._dearer.get((provider, model)):
            price = self.price(provider, answered, tier, now)
            return price and dataclasses.replace(price, like=answered)
        return self.price(provider, model, tier, now)

    def price(self, provider: str, model: str, tier: str, now: float) -> Price | None:
        moment = int(self._date.timestamp() if self._date else now) // _PRICE_SECONDS
        return self._find(provider, model[:200].lower(), tier[:20], moment)

    def bill(self, provider: str, asked: str, reading: ResponseSummary, now: float) -> Bill:
        """What a reply with usage cost. The model that answered is billed, where it is known."""
        assert reading.usage is not None
        if reading.reported_usd is not None:
            return Bill(nanodollars(reading.reported_usd), estimated=False, unpriced=False)
        price = self.price(provider, asked, reading.tier, now)
        configured = price is not None and price.source in ("config", "free")
        if (price is None or price.source != "list") and len(self._answered) < _MAX_DEPLOYMENTS:
            self._answered[provider, asked[:200]] = reading.model[:200]
        # Claude's reply on Bedrock leaves out the id's prefix, which says which rate applies.
        vaguer = (
            price is not None
            and price.source == "list"
            and _BEDROCK_ID.match(asked)
            and not _BEDROCK_ID.match(reading.model)
        )
        if not (configured or vaguer) and reading.model and reading.model != asked:
            answered = self.price(provider, reading.model, reading.tier, now)
            if answered is not None and (price is None or answered.source != "family"):
                self._remember(provider, asked, reading, answered, now)
                price = answered
        if price is None:
            return Bill(0, estimated=False, unpriced=True)
        usd = price.cost(reading.usage)
        for usage in (*reading.extra, *reading.fees):
            own = self.price(provider, usage.model, "", now) if usage.model else None
            usd += (own or price).cost(usage)
        return Bill(usd, estimated=price.source == "family", unpriced=False)

    def _remember(
        self, provider: str, asked: str, reading: ResponseSummary, answered: Price, now: float
    ) -> None:
        held = self.ceiling(provider, asked, reading.tier, now)
        if held is not None and len(self._dearer) < _MAX_DEPLOYMENTS:
            old, new = held.base, answered.base
            if new.input + new.output > old.input + old.output:
                self._dearer[provider, asked] = reading.model

    def _override(self, model: str) -> tuple[str, PriceOverride] | None:
        bare = model.rpartition("/")[2]
        names = (model, bare, _SNAPSHOT_SUFFIX.sub("", model), _SNAPSHOT_SUFFIX.sub("", bare))
        return next(filter(None, map(self._overrides.get, names)), None)

    def _look_up(self, provider_id: str, model: str, tier: str, moment: int) -> Price | None:
        at = datetime.fromtimestamp(moment * _PRICE_SECONDS, UTC)
        if found := self._override(model):
            named, override = found
            listed = self._listed(provider_id, (override.like or named).lower(), tier, at)
            price = override.price(listed)
            if price is not None and price.source != "family" and override.like:
                return dataclasses.replace(price, like=override.like)
            return price
        if provider_id == "free" or (provider_id == "openrouter" and model.endswith(":free")):
            return FREE
        return self._listed(provider_id, model, tier, at) or self._by_family(model, tier, at)

    def _provider(self, provider_id: str) -> Provider | None:
        return data_snapshot.find_provider_by_id(self._providers, provider_id)

    def _listed(self, provider_id: str, model: str, tier: str, at: datetime) -> Price | None:
        model = model.removeprefix("models/")
        bare = model.rpartition("/")[2]
        if provider_id in ("", "aws") and _BEDROCK_ID.match(model):
            provider_id, model = "aws", bare
        host = self._provider(provider_id) if provider_id else None
        makers = [p for p in self._providers if p.model_match and p.model_match.is_match(bare)]
        for provider, name in [*([(host, model)] if host else []), *((p, bare) for p in makers)]:
            info = provider.find_model(name, all_providers=self._providers)
            price = _from_list(info, tier, at) if info else None
            # Another host's bill is not the maker's, and a model listed without a price
            # is free only at the host that lists it.
            if price is not None and provider is host:
                return price
            if price is not None and not price.free:
                foreign = host is not None and host.id not in ("openai", "anthropic", "google")
                return dataclasses.replace(price, source="family", like=name) if foreign else price
        return None

    def _by_family(self, model: str, tier: str, at: datetime) -> Price | None:
        brand = families.brand_of(model)
        maker = self._provider(brand[1]) if brand else None
        if brand is None or maker is None:
            return None
        name = _BEDROCK_PREFIX.sub("", model.rpartition("/")[2])
        prices = _kin(name, brand[0], maker.models, tier, at)
        if _BEDROCK_ID.match(model) and (aws := self._provider("aws")):
            # Outside its global profiles, Bedrock charges more than the maker does.
            regional = [info for info in aws.models if not info.id.startswith("global.")]
            prices |= _kin(name, brand[0], regional, tier, at)
        if not any(not price.free for price in prices.values()):
            return None
        like = max(prices, key=lambda name: (prices[name].base.output, prices[name].base.input))
        sizes = sorted({above for price in prices.values() for above, _ in price.steps})
        highest = [_highest([p.at(size + 1) for p in prices.values()]) for size in (-1, *sizes)]
        return Price(
            "family",
            highest[0],
            tuple(zip(sizes, highest[1:], strict=True)),
            writes_unasked=any(price.writes_unasked for price in prices.values()),
            like=like,
        )


def _kin(
    model: str, brand: str, models: list[ModelInfo], tier: str, at: datetime
) -> dict[str, Price]:
    listed = {_BEDROCK_PREFIX.sub("", m.id.lower()): m for m in models if not m.deprecated}
    kin = (listed[name] for name in families.current_kin(model, brand, listed))
    return {info.id.lower(): price for info in kin if (price := _from_list(info, tier, at))}


def _highest(rates: list[Rates]) -> Rates:
    fields: dict[str, Any] = {
        name: max(known)
        for name in _LIST_KEYS
        if (known := [rate for each in rates if (rate := getattr(each, name)) is not None])
    }
    return Rates(**fields)


def _from_list(info: ModelInfo, tier: str, at: datetime) -> Price | None:
    listed = info.get_prices(at, {"service_tier": tier, "speed": tier} if tier else None)
    values = [value for value in vars(listed).values() if value is not None]
    if values and listed.input_mtok is None and listed.requests_kcount is None:
        return None  # billed by the second, the page or the character
    sizes = sorted({t.start for v in values if isinstance(v, TieredPrices) for t in v.tiers})
    return Price(
        "list",
        _rates(listed, 0),
        tuple((size, _rates(listed, size + 1)) for size in sizes),
        writes_unasked=listed.cache_write_mtok is not None and "claude" not in info.id,
    )


def _rates(listed: ModelPrice, input_tokens: int) -> Rates:
    fields: dict[str, Any] = {}
    for name, key in _LIST_KEYS.items():
        value: Decimal | TieredPrices | None = getattr(listed, key)
        if isinstance(value, TieredPrices):
            reached = [tier.price for tier in value.tiers if input_tokens > tier.start]
            value = reached[-1] if reached else value.base
        if value is not None:
            fields[name] = nanodollars(value * (1000 if key.endswith("kcount") else 1))
    return Rates(**fields)

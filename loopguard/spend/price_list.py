"""Reads prices from genai-prices' list, with our additions, and estimates unlisted models."""

import re
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import Any

from genai_prices import data_snapshot
from genai_prices.types import ModelInfo, ModelPrice, Provider, TieredPrices

from loopguard.spend import additions, families
from loopguard.spend.rates import MILLION, Price, Rates
from loopguard.units import nanodollars

# For each of our rates: the list's key, and how many of the list's units make a million of ours.
_LIST_KEYS: dict[str, tuple[str, Decimal | int]] = {
    "input": ("input_mtok", 1),
    "output": ("output_mtok", 1),
    "cache_read": ("cache_read_mtok", 1),
    "cache_write": ("cache_write_mtok", 1),
    "cache_write_1h": ("cache_write_1h_mtok", 1),
    "reasoning": ("output_reasoning_mtok", 1),
    "input_audio": ("input_audio_mtok", 1),
    "input_image": ("input_image_mtok", 1),
    "input_video": ("input_video_mtok", 1),
    "cache_audio_read": ("cache_audio_read_mtok", 1),
    "cache_image_read": ("cache_image_read_mtok", 1),
    "output_audio": ("output_audio_mtok", 1),
    "output_image": ("output_image_mtok", 1),
    "web_search": ("web_searches_kcount", 1000),
    "file_search": ("storage_searches_kcount", 1000),
    "request": ("requests_kcount", 1000),
    "audio_second": ("audio_hours", Decimal(MILLION) / 3600),
}
# Bedrock's ids name the maker first: us.anthropic.claude-..., or that at the end of an ARN.
BEDROCK_ID = re.compile(r"arn:aws|[a-z-]+\d*\.[a-z]")
_BEDROCK_PREFIX = re.compile(r"^([a-z-]+\d*\.(?=[a-z]))+")
# Gateways speak these three APIs for any model, so at them the maker's price is the best known.
_GATEWAY_LISTS = ("openai", "anthropic", "google")


class PriceList:
    """The list as it stands at one moment, for one service tier and region."""

    def __init__(
        self, snapshot: data_snapshot.DataSnapshot, at: datetime, tier: str, region: str
    ) -> None:
        self._providers, self._at, self._tier, self._region = snapshot.providers, at, tier, region
        self._name = "genai-prices, as " + ("refreshed" if snapshot.from_auto_update else "bundled")

    def listed(self, list_id: str, model: str) -> Price | None:
        """Return the model's price, if the list or our additions have it."""
        derived = additions.DERIVED_LISTS.get(list_id)
        host_id = derived[0] if derived else list_id
        price = self._find(host_id, model)
        for same in additions.SAME_PRICES:
            other = re.sub(same.pattern, same.replacement, model)
            if price is None and other != model and (found := self._find(host_id, other)):
                reason = f"Costs the same as {other}, by {same.source}."
                price = replace(found, origin=(reason, *found.origin))
        return price and self._with_surcharges(price, list_id)

    def by_family(self, list_id: str, model: str) -> Price | None:
        """Estimate a price that charges at the nearest version and holds at the highest."""
        brand = families.brand_of(model)
        maker = self._provider(brand[1]) if brand else None
        if brand is None or maker is None:
            return None
        name = _BEDROCK_PREFIX.sub("", model.rpartition("/")[2])
        nearest, current = self._relatives(name, brand[0], maker, maker.models)
        if BEDROCK_ID.match(model) and (aws := self._provider("aws")):
            # Outside its global profiles, Bedrock charges more than the maker does.
            regional = [info for info in aws.models if not info.id.startswith("global.")]
            nearest_on_aws, current_on_aws = self._relatives(name, brand[0], aws, regional)
            current += current_on_aws
            if "global." not in model:
                nearest = nearest_on_aws or nearest
        if not nearest:
            return None
        price = max(nearest, key=lambda each: (each.base.output, each.base.input))
        reason = (
            f"Not listed. Charged like {price.like}, the nearest version, and held at the highest "
            f"rates of its family's latest {families.CURRENT_VERSIONS} versions."
        )
        origin = (reason, *price.origin)
        price = replace(price, source="family", estimated=True, context_window=None, origin=origin)
        return self._with_surcharges(price.held_for(current), list_id)

    def check(self) -> None:
        """Read every entry, so that one which cannot be read raises now and not during a call."""
        self._makers("")
        for provider in self._providers:
            for info in provider.models:
                info.is_match("")
                rates = self._price(provider, info).base
                if min(rates.input, rates.output) < 0:
                    raise ValueError(f"{provider.id}/{info.id} has a negative price")

    def _provider(self, list_id: str) -> Provider | None:
        return data_snapshot.find_provider_by_id(self._providers, list_id) if list_id else None

    def _makers(self, model: str) -> list[Provider]:
        return [p for p in self._providers if p.model_match and p.model_match.is_match(model)]

    def _find(self, host_id: str, model: str) -> Price | None:
        """Return the model's price at this host, or else at its maker."""
        model = model.removeprefix("models/")
        bare = model.rpartition("/")[2]
        if host_id in ("", "aws") and BEDROCK_ID.match(model):
            host_id, model = "aws", bare
        host = self._provider(host_id)
        at_host = self._price_of(host, model) if host else None
        found = (self._price_of(maker, bare) for maker in self._makers(bare))
        # A model that is listed without a price is free only at the host that lists it.
        at_maker = next((price for price in found if price and not price.free), None)
        if at_host and at_maker and host_id == "google" and at_host.base.web_search is None:
            return _with_search_fee(at_host, at_maker)  # Claude on Vertex is listed without it
        if at_host or at_maker is None:
            return at_host
        if host is None or host.id in _GATEWAY_LISTS:
            return at_maker
        origin = (f"Not listed at {host.id}, so its maker's price is used.", *at_maker.origin)
        return replace(at_maker, source="family", like=bare, estimated=True, origin=origin)

    def _relatives(
        self, model: str, brand: str, provider: Provider, models: list[ModelInfo]
    ) -> tuple[list[Price], list[Price]]:
        """Return the prices of the nearest version, and of the latest versions."""
        listed = {
            _BEDROCK_PREFIX.sub("", info.id.lower()): info
            for info in models
            if not info.deprecated and _is_priced(info.get_prices(self._at))
        }

        def prices(names: list[str]) -> list[Price]:
            infos = (listed[name] for name in names)
            return [replace(self._price(provider, info), like=info.id.lower()) for info in infos]

        relatives = families.relatives(model, brand, listed)
        return prices(relatives.nearest), prices(relatives.current)

    def _price_of(self, provider: Provider, model: str) -> Price | None:
        info = provider.find_model(model, all_providers=self._providers)
        if info is None:
            return None
        listed = info.get_prices(self._at)
        free = all(value is None for value in vars(listed).values())
        return self._price(provider, info) if free or _is_priced(listed) else None

    def _price(self, provider: Provider, info: ModelInfo) -> Price:
        listed = self._at_tier(info)
        tiered = [value for value in vars(listed).values() if isinstance(value, TieredPrices)]
        sizes = sorted({tier.start for value in tiered for tier in value.tiers})
        # Only Claude leaves it to the request whether the cache is written.
        writes_unasked = listed.cache_write_mtok is not None and "claude" not in info.id
        origin = [f"Listed as {provider.id}/{info.id} in {self._name}."]
        if writes_unasked:
            origin.append(f"The 12-hour cache rate is from {additions.CACHE_WRITE_12H.source}.")
        price = Price(
            "list",
            _rates(listed, 0, writes_unasked),
            tuple((size, _rates(listed, size + 1, writes_unasked)) for size in sizes),
            writes_unasked=writes_unasked,
            context_window=info.context_window,
            origin=tuple(origin),
        )
        if self._tier and listed == info.get_prices(self._at):
            factor, source = self._highest_multiplier([provider, *self._makers(info.id)])
            if factor > 1:
                reason = (
                    f"Its {self._tier} tier is not listed. Times {float(factor):.3g}, the most "
                    f"that this tier costs on other models, by {source}."
                )
                return replace(price.scaled(factor, reason), estimated=True)
        return price

    def _at_tier(self, info: ModelInfo) -> ModelPrice:
        context = {"service_tier": self._tier, "speed": self._tier} if self._tier else None
        return info.get_prices(self._at, context)

    def _highest_multiplier(self, providers: list[Provider]) -> additions.Multiplier:
        """Return the most that the tier multiplies a price by, in any of these lists."""
        found = [additions.Multiplier(Fraction(1), "")]
        for provider in providers:
            if added := additions.TIERS.get((provider.id, self._tier)):
                found.append(added)
            for info in provider.models:
                if info.price_variants and (usual := _rates(info.get_prices(self._at)).input):
                    factor = Fraction(_rates(self._at_tier(info)).input, usual)
                    found.append(additions.Multiplier(factor, self._name))
        return max(found)

    def _with_surcharges(self, price: Price, list_id: str) -> Price:
        derived = additions.DERIVED_LISTS.get(list_id)
        regional = derived[1] if derived else additions.REGIONS.get(self._region)
        if regional is None:
            return price
        reason = f"Times {float(regional.factor)} for regional processing, by {regional.source}."
        return price.scaled(regional.factor, reason)


def _is_priced(listed: ModelPrice) -> bool:
    """Whether it is billed in units that we count, unlike pages or characters."""
    units = ("input_mtok", "requests_kcount", "audio_hours")
    return any(vars(listed).get(unit) is not None for unit in units)


def _with_search_fee(price: Price, other: Price) -> Price:
    fee = other.base.web_search
    steps = tuple((above, replace(rates, web_search=fee)) for above, rates in price.steps)
    return replace(price, base=replace(price.base, web_search=fee), steps=steps)


def _rates(listed: ModelPrice, input_tokens: int = 0, writes_unasked: bool = False) -> Rates:
    fields: dict[str, Any] = {}
    for name, (key, units) in _LIST_KEYS.items():
        value: Decimal | TieredPrices | None = vars(listed).get(key)
        if isinstance(value, TieredPrices):
            reached = [tier.price for tier in value.tiers if input_tokens > tier.start]
            value = reached[-1] if reached else value.base
        if value is not None:
            fields[name] = nanodollars(round(value * units, 12))
    if writes_unasked:
        fields["cache_write_12h"] = round(fields.get("input", 0) * additions.CACHE_WRITE_12H.factor)
    return Rates(**fields)

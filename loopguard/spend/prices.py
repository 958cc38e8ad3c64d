"""Chooses the price for a call's hold, and works out its bill."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TypeVar

import msgspec
from genai_prices import data_snapshot
from genai_prices.data_snapshot import DataSnapshot

from loopguard import providers
from loopguard.spend import additions
from loopguard.spend.media_tokens import in_priced_units
from loopguard.spend.overrides import PriceOverride
from loopguard.spend.price_list import BEDROCK_ID, PriceList
from loopguard.spend.rates import FREE, Price
from loopguard.units import nanodollars
from loopguard.wire.apis.base import Options
from loopguard.wire.response import ResponseSummary

# Listed prices change by the date, and for some providers at half hours of the day.
_PRICE_SECONDS = 1800
_SNAPSHOT_SUFFIX = re.compile(r"([-@]20\d\d-?\d\d-?\d\d|[-:]latest)$")
_MAX_REMEMBERED = 1_000
_MAX_NAME, _MAX_TIER = 200, 20
# The names that providers give to their ordinary service.
_ORDINARY = ("", "auto", "default", "standard", "on_demand", "global", "not_available")
_T = TypeVar("_T")


class Bill(msgspec.Struct, frozen=True):
    usd: int
    estimated: bool
    unpriced: bool


@functools.cache
def _bundled() -> DataSnapshot:
    from genai_prices.data import providers as listed

    return DataSnapshot(listed, from_auto_update=False)


def provider_ids() -> list[str]:
    """Return the names of the price lists."""
    return [*(provider.id for provider in _bundled().providers), *additions.DERIVED_LISTS]


def provider_at(url: str) -> str:
    """Return the price list that applies at an address, or "" if the host is unknown."""
    if known := providers.price_list_at(url):
        return known
    return next((each.id for each in _bundled().providers if re.match(each.api_pattern, url)), "")


@dataclasses.dataclass
class SeenModels:
    """What replies have shown, by price list and the name asked for. It outlasts a reload."""

    latest: dict[tuple[str, str], str] = dataclasses.field(default_factory=dict)
    # An Azure deployment's name may suggest a cheaper model than the one that answers.
    costlier: dict[tuple[str, str], str] = dataclasses.field(default_factory=dict)
    # An account's settings can choose a service tier and a region that no request names.
    service: dict[tuple[str, str], tuple[str, str]] = dataclasses.field(default_factory=dict)


class PriceCatalog:
    """Prices from the config, else from the list, else from the model's family.

    `provider` is always the name of an upstream's price list. `date` fixes the day of the prices.
    """

    def __init__(
        self,
        overrides: Mapping[str, PriceOverride],
        date: datetime | None = None,
        seen: SeenModels | None = None,
    ) -> None:
        self._date = date
        self._overrides = {
            name.lower(): (model, override)
            for model, override in overrides.items()
            for name in (*override.aliases, model)
        }
        self._seen = seen or SeenModels()
        self._snapshot = data_snapshot.get_snapshot()
        self._cached = functools.lru_cache(maxsize=2048)(self._look_up)

    def behind(self, provider: str, model: str) -> list[str]:
        """Return the models that a deployment's or profile's name is known to stand for."""
        found, key = self._override(model), _key(provider, model)
        like = found[1].like if found else None
        names = (like, self._seen.latest.get(key), self._seen.costlier.get(key))
        return [name for name in names if name]

    def price(
        self, provider: str, model: str, tier: str, now: float, region: str = ""
    ) -> Price | None:
        """Return a model's price, or None if there is nothing to go by."""
        if (snapshot := data_snapshot.get_snapshot()) is not self._snapshot:
            self._snapshot = snapshot
            self._cached.cache_clear()
        period = int(self._date.timestamp() if self._date else now) // _PRICE_SECONDS
        tier, region = tier and _special(tier), region and _special(region)
        return self._cached(provider, model[:_MAX_NAME].lower(), tier, region, period)

    def ceiling(
        self, provider: str, model: str, tier: str, now: float, region: str = ""
    ) -> Price | None:
        """Return the price of the costliest model that has answered under this name."""
        costlier = self._seen.costlier
        if costlier and (answered := costlier.get(_key(provider, model))):
            price = self.price(provider, answered, tier, now, region)
            return price and dataclasses.replace(price, like=answered)
        return self.price(provider, model, tier, now, region)

    def for_request(self, provider: str, options: Options, now: float) -> Price | None:
        """Return the price at which to hold a call, whichever model and service answers it."""
        model, tier, region = options.model, options.tier, options.region
        price = self.ceiling(provider, model, tier, now, region)
        services = self._seen.service
        usual = services.get(_key(provider, model)) if services else None
        if not (usual or options.fallbacks or options.alternatives):
            return price
        others = [
            self.price(provider, fallback.model, fallback.tier or tier, now, region)
            for fallback in options.fallbacks
        ]
        others += [self.price(provider, name, tier, now, region) for name in options.alternatives]
        if not model and options.alternatives:  # then the first of them is tried first
            price = self.price(provider, options.alternatives[0], tier, now, region)
        if usual:
            tier = usual[0] if tier in ("", "auto") else tier
            others.append(self.ceiling(provider, model, tier, now, region or usual[1]))
        different = [other for other in others if other is not None and other is not price]
        return price.held_for(different) if price and different else price

    def bill(self, provider: str, asked: str, reply: ResponseSummary, now: float) -> Bill:
        """Return what a reply with usage cost."""
        if reply.reported_usd is None or self._is_configured(asked, reply.model):
            return self._bill_by_usage(provider, asked, reply, now)
        stated = nanodollars(reply.reported_usd)
        if providers.for_price_list(provider).states_cost:
            return Bill(stated, estimated=False, unpriced=False)
        bill = self._bill_by_usage(provider, asked, reply, now)
        # Any other host may be a gateway that passes on its cost, or one that always says zero.
        # So its figure can raise the charge, as an estimate, and never lower it.
        if stated > bill.usd:
            return Bill(stated, estimated=True, unpriced=False)
        return bill

    def _is_configured(self, *models: str) -> bool:
        tables = filter(None, map(self._override, models))
        return any(override.sets_price for _, override in tables)

    def _bill_by_usage(self, provider: str, asked: str, reply: ResponseSummary, now: float) -> Bill:
        assert reply.usage is not None
        if reply.tier or reply.region or self._seen.service:
            self._remember_service(provider, asked, reply)
        if reply.usage.model:  # a fallback answered, which says nothing of the name asked for
            price = self.price(provider, reply.usage.model, reply.tier, now, reply.region)
        else:
            price = self._answering_price(provider, asked, reply, now)
        if price is None:
            return Bill(0, estimated=False, unpriced=True)
        converted = in_priced_units(reply.usage, price)
        usd = 0 if reply.unbilled else price.cost(converted or reply.usage)
        estimated = price.estimated or converted is not None
        for usage in (*reply.extra, *reply.fees):
            own = self.price(provider, usage.model, "", now, reply.region) if usage.model else None
            usd += (own or price).cost(usage)
            estimated = estimated or (own or price).estimated
        return Bill(usd, estimated, unpriced=False)

    def _answering_price(
        self, provider: str, asked: str, reply: ResponseSummary, now: float
    ) -> Price | None:
        """Return the price of the model that answered, unless the name asked for says more."""
        price = self.price(provider, asked, reply.tier, now, reply.region)
        source = price.source if price else None
        if source != "list":
            _remember(self._seen.latest, _key(provider, asked), reply.model[:_MAX_NAME])
        if reply.model in ("", asked) or source in ("config", "free"):
            return price
        # Claude's reply on Bedrock leaves out the id's prefix, which says which rate applies.
        if source == "list" and BEDROCK_ID.match(asked) and not BEDROCK_ID.match(reply.model):
            return price
        answered = self.price(provider, reply.model, reply.tier, now, reply.region)
        if answered is None or (price is not None and answered.source == "family"):
            return price
        if held := self.ceiling(provider, asked, reply.tier, now, reply.region):
            old, new = held.base, answered.base
            if new.input + new.output > old.input + old.output:
                _remember(self._seen.costlier, _key(provider, asked), reply.model[:_MAX_NAME])
        return answered

    def _remember_service(self, provider: str, asked: str, reply: ResponseSummary) -> None:
        key, service = _key(provider, asked), (_special(reply.tier), _special(reply.region))
        if any(service):
            _remember(self._seen.service, key, service)
        else:
            self._seen.service.pop(key, None)

    def _override(self, model: str) -> tuple[str, PriceOverride] | None:
        model = model[:_MAX_NAME].lower()
        bare = model.rpartition("/")[2]
        names = (model, bare, _SNAPSHOT_SUFFIX.sub("", model), _SNAPSHOT_SUFFIX.sub("", bare))
        return next(filter(None, map(self._overrides.get, names)), None)

    def _look_up(
        self, provider: str, model: str, tier: str, region: str, period: int
    ) -> Price | None:
        """Work out a price, for the cache. `period` counts half hours."""
        at = datetime.fromtimestamp(period * _PRICE_SECONDS, UTC)
        free = provider == "free" or (provider == "openrouter" and model.endswith(":free"))
        # A refreshed list may have dropped a model that the bundled one has.
        snapshots = [self._snapshot, *([_bundled()] if self._snapshot.from_auto_update else [])]

        def listed(name: str, tier: str) -> Price | None:
            found = (PriceList(each, at, tier, region).listed(provider, name) for each in snapshots)
            return next(filter(None, found), None)

        def without_config(name: str, tier: str) -> Price | None:
            if free:
                return FREE
            lists = (PriceList(each, at, tier, region) for each in snapshots)
            estimates = (each.by_family(provider, name) for each in lists)
            return listed(name, tier) or next(filter(None, estimates), None)

        found = self._override(model)
        if found is None:
            return without_config(model, tier)
        named, override = found
        name = (override.like or named).lower()
        # A table without rates or `like` only adjusts the price that would apply without it.
        find = listed if override.like or override.input is not None else without_config
        return override.price(named, find(name, ""), find(name, tier))


def _key(provider: str, model: str) -> tuple[str, str]:
    return provider, model[:_MAX_NAME]


def _special(name: str) -> str:
    """Return a service tier's or a region's name, or "" for the ordinary one."""
    name = name[:_MAX_TIER].lower()
    return "" if name in _ORDINARY else name


def _remember(seen: dict[tuple[str, str], _T], key: tuple[str, str], value: _T) -> None:
    if key in seen or len(seen) < _MAX_REMEMBERED:
        seen[key] = value

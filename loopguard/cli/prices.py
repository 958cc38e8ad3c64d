"""`loopguard prices`: a model's rates, and where they came from."""

import sys
import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from loopguard.cli import options
from loopguard.cli.output import print_json, print_table, printable

if TYPE_CHECKING:
    from loopguard.config import Settings
    from loopguard.spend.rates import Price, Rates

_REFRESH_SECONDS = 15
# For each rate that is not per million tokens: its unit, and how many of those make a million.
_FEES = {
    "web_search": ("1,000 searches", 1_000),
    "file_search": ("1,000 searches", 1_000),
    "request": ("1,000 requests", 1_000),
    "audio_second": ("minute", 10**6 / 60),
    "image": ("picture", 10**6),
}
_TOKENS = ("million tokens", 1)
# The names that these rates have in a [prices] table.
_CONFIG_NAMES = {"audio_second": "per_minute", "image": "per_image"}

Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="The model's name, as a request gives it.")
]
Upstream = Annotated[
    str, typer.Option(metavar="NAME", help="Whose prices, such as bedrock. Default: its maker's.")
]
Tier = Annotated[
    str, typer.Option(metavar="NAME", help="A service tier, such as priority or fast.")
]


def prices(
    model: Model,
    upstream: Upstream = "",
    tier: Tier = "",
    as_json: options.Json = False,
    config: options.Config = None,
) -> None:
    """Show what a model costs, and where the rates came from."""
    from loopguard.config import load
    from loopguard.spend.prices import PriceCatalog

    settings, model = load(config), model.strip()
    provider = _price_list(settings, upstream)
    _refresh(settings)
    catalog = PriceCatalog(settings.prices, settings.price_date)
    price = catalog.price(provider, model, tier.strip(), time.time())
    if price is None:
        name = printable(model)
        print(
            f"loopguard: {name} has no price. If a host such as Groq serves it, add --upstream "
            "groq. Or give it one in loopguard.toml, in dollars per million tokens:\n"
            f'[prices."{name}"]\ninput = 3.0\noutput = 15.0',
            file=sys.stderr,
        )
        raise typer.Exit(1)
    if as_json:
        print_json(_view(model, price))
    else:
        _print(model, price)


def _price_list(settings: "Settings", upstream: str) -> str:
    from loopguard.config import upstreams
    from loopguard.spend.prices import provider_ids

    lists = {name: name for name in provider_ids()}
    lists |= {name: each.provider for name, each in upstreams.resolve(settings).items()}
    name = upstream.strip().lower()
    if name and name not in lists:
        known = ", ".join(sorted(filter(None, lists)))
        raise typer.BadParameter(f"use one of {known}", param_hint="--upstream")
    return lists.get(name, "")


def _refresh(settings: "Settings") -> None:
    from loopguard.spend.refresh import PriceRefresh

    if not settings.price_refresh:
        return
    refresh = PriceRefresh()
    refresh.configure(settings.price_refresh)
    try:
        fetched = refresh.wait(_REFRESH_SECONDS)
    except Exception:  # the updater has logged the cause
        fetched = False
    if not fetched:
        print("loopguard: no newer prices could be fetched; these are bundled.", file=sys.stderr)


def _dollars(rates: "Rates") -> dict[str, float]:
    from loopguard.units import NANO

    return {
        _CONFIG_NAMES.get(name, name): round(rate / NANO / _FEES.get(name, _TOKENS)[1], 9)
        for name, rate in asdict(rates).items()
        if rate is not None
    }


def _view(model: str, price: "Price") -> dict[str, Any]:
    charged = price.charged_at or price
    return {
        "model": model,
        "source": price.source,
        "estimated": price.estimated,
        "like": price.like or None,
        "rates": _dollars(charged.base),
        "long_context": [{"above": size, "rates": _dollars(r)} for size, r in charged.steps],
        "held_at": _dollars(price.base),
        "origin": list(price.origin),
    }


def _print(model: str, price: "Price") -> None:
    charged = price.charged_at or price
    columns = {"Charged": _dollars(charged.base)}
    columns |= {f"Above {size:,} tokens": _dollars(rates) for size, rates in charged.steps}
    if price.base != charged.base:
        columns["Held at"] = _dollars(price.base)
    units = {_CONFIG_NAMES.get(name, name): unit for name, (unit, _) in _FEES.items()}
    rows = [
        [name, *(_show(each.get(name)) for each in columns.values()), units.get(name, _TOKENS[0])]
        for name in columns["Charged"]
    ]
    print(printable(model) + (" (an estimate)" if price.estimated else ""))
    print_table(["Rate", *(f">{heading}" for heading in columns), "Per"], rows)
    print()
    for line in price.origin:
        print(printable(line))


def _show(dollars: float | None) -> str:
    if dollars is None:
        return ""
    whole, _, fraction = f"{dollars:,.6f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"

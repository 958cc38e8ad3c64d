"""The `[prices."model"]` tables of the config."""

import dataclasses
from decimal import Decimal
from fractions import Fraction
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from loopguard.spend.rates import MILLION, Price, Rates
from loopguard.units import Count, Dollars, nanodollars


class TokenPrices(BaseModel):
    """Dollars per million tokens."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: Dollars | None = None
    output: Dollars | None = None
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None

    def rates(self, usual: Rates) -> Rates:
        """Return these prices. Those left out keep the ratios that they have in `usual`."""
        input_rate = _rate(self.input, usual.input)
        output_rate = _rate(self.output, usual.output)
        scaled = usual.scaled_like(usual, Rates(input_rate, output_rate))
        return dataclasses.replace(
            scaled if input_rate else Rates(),
            input=input_rate,
            output=output_rate,
            cache_read=_rate(self.cache_read, scaled.cache_read or input_rate),
            cache_write=_rate(self.cache_write, scaled.cache_write or input_rate * 5 // 4),
            cache_write_1h=_rate(self.cache_write_1h, scaled.cache_write_1h or input_rate * 2),
        )


def _rate(dollars: Decimal | None, otherwise: int) -> int:
    return otherwise if dollars is None else nanodollars(dollars)


class LongContext(TokenPrices):
    above: Count


class PriceOverride(TokenPrices):
    web_search: Dollars | None = None  # per thousand
    per_image: Dollars | None = None  # each picture made
    per_minute: Dollars | None = None  # of sound transcribed
    multiplier: Decimal | None = Field(None, gt=0, le=1000)
    max_output: Count | None = Field(None, gt=0)
    long_context: LongContext | None = None
    like: str | None = None  # a listed model whose prices apply
    aliases: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _has_both_prices(self) -> Self:
        if self.like is None and (self.input is None) != (self.output is None):
            raise ValueError("give both input and output, in dollars per million tokens")
        return self

    @property
    def sets_price(self) -> bool:
        """Whether the table says anything about money."""
        return bool(self.model_fields_set - {"max_output", "aliases"})

    def price(self, name: str, standard: Price | None, at_tier: Price | None) -> Price | None:
        """Return this table's price, or None if it needs a listed price and there is none.

        `standard` and `at_tier` are the listed model's prices at the standard service tier and at
        the call's. The table's rates follow the list's tiers and steps in proportion.
        """
        table = f'[prices."{name}"] in the config'
        if self.model_fields_set <= {"max_output", "like", "aliases", "multiplier"}:
            price = at_tier
        elif standard or self.input is not None or self.per_image or self.per_minute:
            price = self._own_price(table, standard or _UNLISTED, at_tier or _UNLISTED)
        else:
            price = None
        if price is None:
            return None
        if self.like:
            origin = (f"Priced like {self.like}, by {table}.", *price.origin)
            like = price.like if price.source == "family" else self.like
            price = dataclasses.replace(price, like=like, origin=origin)
        if self.multiplier:
            price = price.scaled(Fraction(self.multiplier), f"Times {self.multiplier}, by {table}.")
            price = dataclasses.replace(price, source="config")
        return dataclasses.replace(price, max_output=self.max_output)

    def _own_price(self, table: str, standard: Price, at_tier: Price) -> Price:
        estimated = at_tier.estimated and (self.input is None or not standard.estimated)
        standard, at_tier = standard.charged_at or standard, at_tier.charged_at or at_tier
        base = self.rates(standard.base)
        if self.input is None and self.output is None and not base.input:
            base = standard.base  # billed by other units than tokens
        if self.web_search is not None:
            base = dataclasses.replace(base, web_search=nanodollars(self.web_search * 1000))
        if self.per_image is not None:
            base = dataclasses.replace(base, image=nanodollars(self.per_image * MILLION))
        if self.per_minute is not None:
            per_second = nanodollars(self.per_minute * MILLION / 60)
            base = dataclasses.replace(base, audio_second=per_second)

        if step := self.long_context:
            steps = [(step.above, step.rates(base).scaled_like(standard.base, at_tier.base))]
        elif base.input:
            steps = [(size, base.scaled_like(standard.base, own)) for size, own in at_tier.steps]
        else:
            steps = []
        origin = [f"Set by {table}."]
        if at_tier.base != standard.base or (steps and not step):
            origin.append("Service tiers and long prompts scale it as they do the listed price.")
        return Price(
            "config",
            base.scaled_like(standard.base, at_tier.base),
            tuple(steps),
            writes_unasked=standard.writes_unasked,
            estimated=estimated,
            origin=tuple(origin),
        )


_UNLISTED = Price("config", Rates())

"""The `[prices."model"]` tables of the config."""

import dataclasses
from decimal import Decimal
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from loopguard.spend.rates import Price, Rates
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
        """Cache prices that are left out keep the ratio to input that they have in `usual`."""
        base = usual.input if self.input is None else nanodollars(self.input)

        def cache(given: Decimal | None, known: int | None, percent: int) -> int:
            if given is not None:
                return nanodollars(given)
            return base * known // usual.input if known and usual.input else base * percent // 100

        return Rates(
            input=base,
            output=usual.output if self.output is None else nanodollars(self.output),
            cache_read=cache(self.cache_read, usual.cache_read, 100),
            cache_write=cache(self.cache_write, usual.cache_write, 125),
            cache_write_1h=cache(self.cache_write_1h, usual.cache_write_1h, 200),
            web_search=usual.web_search if base else None,
            file_search=usual.file_search if base else None,
        )


class LongContext(TokenPrices):
    above: Count


class PriceOverride(TokenPrices):
    web_search: Dollars | None = None  # per thousand
    max_output: Count | None = Field(None, gt=0)
    long_context: LongContext | None = None
    like: str | None = None  # a listed model whose prices apply
    aliases: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _has_both_prices(self) -> Self:
        if self.like is None and (self.input is None) != (self.output is None):
            raise ValueError("give both input and output, in dollars per million tokens")
        return self

    def price(self, listed: Price | None) -> Price | None:
        """This table's price. `listed` is what the list says of the same model."""
        if listed is None and (self.input is None or self.output is None):
            return None
        if listed and not self.model_fields_set - {"max_output", "like", "aliases"}:
            return dataclasses.replace(listed, max_output=self.max_output)
        base = self.rates(listed.base if listed else Rates())
        if self.web_search is not None:
            base = dataclasses.replace(base, web_search=nanodollars(self.web_search * 1000))
        step = self.long_context
        steps = listed.steps if listed and self.input is None else ()
        return Price(
            "config",
            base,
            ((step.above, step.rates(base)),) if step else steps,
            writes_unasked=listed.writes_unasked if listed else False,
            max_output=self.max_output,
        )

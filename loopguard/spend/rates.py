"""The one pricing function, for holds and for bills, streamed or not."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal

from loopguard.wire.response import Usage

MILLION = 10**6
Source = Literal["config", "list", "family", "free"]
INPUT_RATES = (
    *("input", "cache_read", "cache_write", "cache_write_1h", "cache_write_12h"),
    *("input_audio", "input_image", "input_video", "cache_audio_read", "cache_image_read"),
)
OUTPUT_RATES = ("output", "reasoning", "output_audio", "output_image")
# Most calls have none of these.
_input_media = attrgetter(
    "input_audio", "input_image", "input_video", "cache_audio_read", "cache_image_read"
)
_priced_by_the_piece = attrgetter(
    "web_searches", "image_searches", "maps_searches", "file_searches", "audio_seconds", "images"
)
_Part = tuple[int, int | None]  # some tokens, and their own rate if they have one


def round_up(numerator: int, denominator: int = MILLION) -> int:
    return -(-numerator // denominator)


@dataclass(frozen=True)
class Rates:
    """Nanodollars per million tokens or other units. None means no separate rate."""

    input: int = 0
    output: int = 0
    cache_read: int | None = None
    cache_write: int | None = None
    cache_write_1h: int | None = None
    cache_write_12h: int | None = None
    reasoning: int | None = None
    input_audio: int | None = None
    input_image: int | None = None
    input_video: int | None = None
    cache_audio_read: int | None = None
    cache_image_read: int | None = None
    output_audio: int | None = None
    output_image: int | None = None
    web_search: int | None = None
    file_search: int | None = None
    request: int | None = None
    audio_second: int | None = None
    image: int | None = None  # a picture that the model makes

    def cost(self, usage: Usage) -> int:
        """Return nanodollars. Each token is charged once, even if the counts contradict."""
        cost = self._input_cost(usage) + self._output_cost(usage) + (self.request or 0)
        if any(_priced_by_the_piece(usage)):
            searches = usage.web_searches + usage.image_searches + usage.maps_searches
            cost += searches * (self.web_search or 0)
            cost += usage.file_searches * (self.file_search or 0)
            cost += usage.audio_seconds * (self.audio_second or 0)
            cost += usage.images * (self.image or 0)
        return round_up(cost)

    def _input_cost(self, usage: Usage) -> int:
        read = min(usage.cache_read, usage.input)
        read_rate = self.input if self.cache_read is None else self.cache_read
        cached = read * read_rate
        parts: list[_Part] = []
        if usage.cache_write:
            for_12h = min(usage.cache_write_12h, usage.cache_write)
            for_1h = min(usage.cache_write_1h, usage.cache_write - for_12h)
            parts += (
                (for_12h, self.cache_write_12h or self.cache_write),
                (for_1h, self.cache_write_1h or self.cache_write),
                (usage.cache_write - for_12h - for_1h, self.cache_write),
            )
        if any(_input_media(usage)):
            audio = min(usage.cache_audio_read, read)
            image = min(usage.cache_image_read, read - audio)
            media_read = [(audio, self.cache_audio_read), (image, self.cache_image_read)]
            cached = _split(read, read_rate, media_read)
            parts += (
                (usage.input_audio - audio, self.input_audio),
                (usage.input_image - image, self.input_image),
                (usage.input_video, self.input_video),
            )
        fresh = usage.input - read
        return cached + (_split(fresh, self.input, parts) if parts else fresh * self.input)

    def _output_cost(self, usage: Usage) -> int:
        if not (usage.reasoning or usage.output_audio or usage.output_image):
            return usage.output * self.output
        parts = [
            (usage.output_audio, self.output_audio),
            (usage.output_image, self.output_image),
            (usage.reasoning, self.reasoning),
        ]
        return _split(usage.output, self.output, parts)

    def scaled(self, inputs: Fraction, outputs: Fraction) -> "Rates":
        """Multiply the input and the output rates. Fees stay as they are."""
        factors = dict.fromkeys((*INPUT_RATES, "audio_second"), inputs)
        factors |= dict.fromkeys((*OUTPUT_RATES, "image"), outputs)
        changed: dict[str, Any] = {
            name: round(rate * factor)
            for name, factor in factors.items()
            if (rate := getattr(self, name))
        }
        return replace(self, **changed)

    def scaled_like(self, before: "Rates", after: "Rates") -> "Rates":
        """Change these rates in the proportions by which `before` became `after`."""
        inputs = Fraction(after.input, before.input) if before.input else Fraction(1)
        outputs = Fraction(after.output, before.output) if before.output else Fraction(1)
        return self.scaled(inputs, outputs)

    @cached_property
    def highest_output(self) -> int:
        return max(self.output, self.reasoning or 0, self.output_audio or 0, self.output_image or 0)

    @cached_property
    def highest_media(self) -> int:
        return max(self.input_audio or 0, self.input_image or 0, self.input_video or 0)


def _split(total: int, rate: int, parts: list[_Part]) -> int:
    """Price `total` tokens at `rate`, except the parts that have a rate of their own."""
    cost = 0
    for tokens, own_rate in parts:
        if tokens > 0 and own_rate is not None:
            tokens = min(tokens, total)
            cost += tokens * own_rate
            total -= tokens
    return cost + total * rate


@dataclass(frozen=True)
class Price:
    """A model's rates. A prompt above a step's size reprices the whole call."""

    source: Source
    base: Rates
    steps: tuple[tuple[int, Rates], ...] = ()  # in rising order
    writes_unasked: bool = False  # the provider may bill cache writes that no marker asked for
    max_output: int | None = None
    context_window: int | None = None
    like: str = ""  # the model that it was taken from, if that is another
    charged_at: "Price | None" = None  # set if these rates are only an upper limit, for holds
    estimated: bool = False
    origin: tuple[str, ...] = ()  # where the rates came from, for a person to read

    def at(self, input_tokens: int) -> Rates:
        """Return the rates at which to hold a prompt of this size."""
        for above, rates in reversed(self.steps):
            if input_tokens > above:
                return rates
        return self.base

    def cost(self, usage: Usage) -> int:
        """Return the nanodollars to charge."""
        return (self.charged_at or self).at(usage.input).cost(usage)

    def scaled(self, factor: Fraction, reason: str) -> "Price":
        """Multiply every rate but the fees, and add the reason to `origin`."""
        return replace(
            self,
            base=self.base.scaled(factor, factor),
            steps=tuple((above, rates.scaled(factor, factor)) for above, rates in self.steps),
            charged_at=self.charged_at and self.charged_at.scaled(factor, reason),
            origin=(*self.origin, reason),
        )

    def held_for(self, others: Sequence["Price"]) -> "Price":
        """Return a price that charges like this one, and holds at the highest of all the rates."""
        prices = [self, *others]
        sizes = sorted({above for price in prices for above, _ in price.steps})
        steps = [(size, _highest([price.at(size + 1) for price in prices])) for size in sizes]
        return replace(
            self,
            base=_highest([price.base for price in prices]),
            steps=tuple(steps),
            writes_unasked=any(price.writes_unasked for price in prices),
            charged_at=self.charged_at or self,
        )

    @cached_property
    def free(self) -> bool:
        base = self.base
        fees = base.request or base.audio_second or base.image
        return not (base.input or base.highest_output or fees or self.steps)


def _highest(rates: list[Rates]) -> Rates:
    highest: dict[str, Any] = {}
    for field in fields(Rates):
        known = [rate for each in rates if (rate := getattr(each, field.name)) is not None]
        highest[field.name] = max(known, default=None)
    return Rates(**highest)


FREE = Price("free", Rates(), origin=("Free: the upstream or the model's name says so.",))

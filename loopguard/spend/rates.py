"""The one pricing function, for holds and for bills, streamed or not."""

from dataclasses import dataclass
from typing import Literal

from loopguard.wire.response import Usage

MILLION = 10**6
Source = Literal["config", "list", "family", "free"]


def round_up(numerator: int, denominator: int = MILLION) -> int:
    return -(-numerator // denominator)


@dataclass(frozen=True, slots=True)
class Rates:
    """Nanodollars per million tokens, searches or requests. None: no price of its own."""

    input: int = 0
    output: int = 0
    cache_read: int | None = None
    cache_write: int | None = None
    cache_write_1h: int | None = None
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

    def cost(self, usage: Usage) -> int:
        """Each token is charged once, at its most specific rate, even if the counts clash."""
        read = min(usage.cache_read, usage.input)
        audio_read = min(usage.cache_audio_read, read)
        image_read = min(usage.cache_image_read, read - audio_read)
        cached = _split(
            read,
            self.input if self.cache_read is None else self.cache_read,
            (audio_read, self.cache_audio_read),
            (image_read, self.cache_image_read),
        )
        long = min(usage.cache_write_1h, usage.cache_write)
        fresh = _split(
            usage.input - read,
            self.input,
            (long, self.cache_write_1h or self.cache_write),
            (usage.cache_write - long, self.cache_write),
            (usage.input_audio - audio_read, self.input_audio),
            (usage.input_image - image_read, self.input_image),
            (usage.input_video, self.input_video),
        )
        output = _split(
            usage.output,
            self.output,
            (usage.output_audio, self.output_audio),
            (usage.output_image, self.output_image),
            (usage.reasoning, self.reasoning),
        )
        fees = usage.web_searches * (self.web_search or 0) + (self.request or 0)
        return round_up(
            cached + fresh + output + fees + usage.file_searches * (self.file_search or 0)
        )

    @property
    def highest_output(self) -> int:
        return max(self.output, self.reasoning or 0, self.output_audio or 0, self.output_image or 0)

    @property
    def highest_media(self) -> int:
        return max(self.input_audio or 0, self.input_image or 0, self.input_video or 0)


def _split(total: int, rate: int, *parts: tuple[int, int | None]) -> int:
    cost = 0
    for tokens, own_rate in parts:
        if tokens > 0 and own_rate is not None:
            tokens = min(tokens, total)
            cost += tokens * own_rate
            total -= tokens
    return cost + total * rate


@dataclass(frozen=True, slots=True)
class Price:
    """A model's rates. A prompt above a step's size reprices the whole call."""

    source: Source
    base: Rates
    steps: tuple[tuple[int, Rates], ...] = ()  # in rising order
    writes_unasked: bool = False  # the provider may bill cache writes that no marker asked for
    max_output: int | None = None
    like: str = ""  # the model that it was taken from, if that is another

    def at(self, input_tokens: int) -> Rates:
        for above, rates in reversed(self.steps):
            if input_tokens > above:
                return rates
        return self.base

    def cost(self, usage: Usage) -> int:
        return self.at(usage.input).cost(usage)

    @property
    def free(self) -> bool:
        base = self.base
        return not (base.input or base.highest_output or base.request or self.steps)


FREE = Price("free", Rates())

"""What genai-prices lacks, each with its source. Where the list has an entry, the list wins."""

from fractions import Fraction
from typing import NamedTuple

_ANTHROPIC = "Anthropic's API guides, December 2026"
_LITELLM = "LiteLLM 1.114.2's price file"
_LIST = "genai-prices' entry for the same model at Google"


class SamePrice(NamedTuple):
    """An unlisted model that costs what a listed one does. It is matched inside a cloud's id."""

    pattern: str
    replacement: str
    source: str


class Multiplier(NamedTuple):
    factor: Fraction
    source: str


SAME_PRICES = (
    SamePrice(r"(claude-(?:opus|sonnet)-5[-.])6(?!\d)", r"\g<1>5", _ANTHROPIC),
    SamePrice(r"claude-mythos-(5[-.]1)(?!\d)", r"claude-fable-\1", _LITELLM),
    SamePrice(r"grok-4\.20(-0309)?-(non-)?reasoning", "grok-4.20", _LIST),
)

# By price list and service tier: the most that the tier multiplies any model's price by.
TIERS = {("openai", "ultrafast"): Multiplier(Fraction(6), _LITELLM)}

# By Anthropic's `inference_geo`.
REGIONS = {"us": Multiplier(Fraction(11, 10), _ANTHROPIC)}

# Price lists that are another list times a factor.
DERIVED_LISTS = {"openai-regional": ("openai", Multiplier(Fraction(11, 10), _LITELLM))}

# OpenAI's cache writes with a lifetime of 12 hours, as a multiple of the input rate.
CACHE_WRITE_12H = Multiplier(Fraction(5, 2), _LITELLM)

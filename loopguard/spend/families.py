"""Model families: what a model that is newer than the price list is likely to be."""

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

# A family's current models are those of its latest few versions.
CURRENT_VERSIONS = 4
_NO_VERSION = (0, 0)  # as in "-latest", so it is taken to be the newest

_BRANDS = {
    "claude": "anthropic",
    "gpt": "openai",
    "o": "openai",
    "gemini": "google",
    "grok": "x-ai",
    "deepseek": "deepseek",
    "mistral": "mistral",
    "ministral": "mistral",
    "magistral": "mistral",
    "codestral": "mistral",
    "devstral": "mistral",
    "kimi": "moonshotai",
    "glm": "zai",
    "minimax": "minimax",
    "sonar": "perplexity",
}
_FILLER = {"latest", "preview", "exp", "v"}
# Such models are priced apart, so only a name with the same word is compared with them.
_SPECIAL = {"audio", "realtime", "live", "image", "tts", "transcribe", "embedding", "oss", "ocr"}

# A fine-tuned model costs several times its base model, so it has no family.
_FINE_TUNED = re.compile(r"(^|/)ft:|\.ft-")

# The first match applies. The lower figure is the highest limit that every model of the row
# accepts; the higher is the most that any of them can write.
_OUTPUT_MAXIMA = [
    (r"claude-3[-.]5", 8_192, 8_192),
    (r"claude-3-(haiku|opus|sonnet)|claude-(2|v)", 4_096, 4_096),
    (r"claude-(4-opus|opus-4([-.][01]\b|[-@]2025|$))", 32_000, 32_000),
    (r"claude-(3[-.]7|(sonnet|haiku|opus)-4([-.][05]\b|[-@]2025|$))", 64_000, 128_000),
    (r"claude", 64_000, 128_000),
    # Bedrock refuses a limit above the model's own, and many of its models have low ones.
    (r"amazon\.nova-(micro|lite|pro)", 5_000, 10_240),
    (r"amazon\.nova-premier", 10_000, 32_000),
    (r"amazon\.titan-text", 3_072, 8_192),
    (r"meta\.llama3-(8|70)b", 2_048, 8_192),
    (r"cohere\.command|ai21\.jamba|mistral\.mixtral", 4_000, 8_192),
    (r"meta\.llama", 4_096, 131_072),
    (r"mistral\.|writer\.palmyra|google\.gemma|nvidia\.nemotron", 8_000, 131_072),
    (r"qwen\.qwen3-32b|deepseek\.|minimax\.", 8_000, 131_072),
    (r"gpt-image-1", 8_192, 8_192),
    (r"gpt-3\.?5|gpt-4(-|$)|gpt-4o-2024-05", 4_096, 8_192),
    (r"gpt-4o|gpt-4\.5|gpt.*chat", 16_384, 16_384),
    (r"gpt-4\.1", 32_768, 32_768),
    (r"gpt-5-pro", 128_000, 272_000),
    (r"gpt-[5-9]", 128_000, 128_000),
    (r"(^|/)o1-(mini|preview)", 32_768, 65_536),
    (r"(^|/)(o\d|codex-mini)", 100_000, 100_000),
    (r"gemini-(1\.|2\.0)", 8_192, 8_192),
    (r"gemini.*(image|tts|live)", 8_192, 32_768),
    (r"gemini", 65_535, 65_536),
    (r"deepseek-chat", 8_192, 384_000),
    (r"deepseek-(reasoner|v4|flash)", 64_000, 384_000),
]
UNKNOWN_OUTPUT = (16_000, 65_536)


@functools.lru_cache(maxsize=256)
def output_range(model: str) -> tuple[int, int]:
    """Return the highest limit that we may add, and the most the model writes without one."""
    for pattern, accepted, most in _OUTPUT_MAXIMA:
        if re.search(pattern, model.lower()):
            return accepted, most
    return UNKNOWN_OUTPUT


@functools.lru_cache(maxsize=256)
def reasons_beyond_limit(model: str) -> bool:
    """Whether the output limit leaves out reasoning and tool calls, as xAI's does."""
    name = model.lower()
    return "grok" in name and "imag" not in name


def _words(model: str) -> list[str]:
    return [word for word in re.findall("[a-z]+", model.lower()) if word not in _FILLER]


def _version(model: str) -> tuple[int, ...]:
    match = re.search(r"(?<!\d)(\d{1,4})(?:[-.](\d{1,2})(?![\db]))?", model)
    return (int(match[1]), int(match[2] or 0)) if match else _NO_VERSION


def brand_of(model: str) -> tuple[str, str] | None:
    """Return the brand in a model's name and its maker's price list, if it has a family."""
    name = model.lower().rpartition("/")[2]
    if _FINE_TUNED.search(model.lower()):
        return None
    if re.match(r"o\d", name):
        return "o", _BRANDS["o"]
    brand = next((word for word in _words(name) if word in _BRANDS and word != "o"), None)
    return (brand, _BRANDS[brand]) if brand else None


class Relatives(NamedTuple):
    """The listed models that stand in for an unlisted one."""

    nearest: list[str]  # of the nearest version: it is charged like these
    current: list[str]  # of the latest versions: it is held at the highest of these


def relatives(model: str, brand: str, listed: Iterable[str]) -> Relatives:
    """Find the listed models of the brand whose names are most like `model`."""
    words = set(_words(model))
    names = {
        name: set(theirs)
        for name in listed
        if (theirs := _words(name))[:1] == [brand] and not (set(theirs) - words) & _SPECIAL
    }
    # Shared words alone would pair "grok-4.20-reasoning" only with the cheap "fast-reasoning".
    most_shared = _best({name: len(theirs & words) for name, theirs in names.items()})
    fewest_different = _best({name: -len(theirs ^ words) for name, theirs in names.items()})
    same_words = [name for name, theirs in names.items() if theirs == words]
    return Relatives(
        nearest=_nearest_version(_version(model), same_words or most_shared + fewest_different),
        current=_latest_versions(most_shared) + _latest_versions(fewest_different),
    )


def _best(scores: dict[str, int]) -> list[str]:
    top = max(scores.values(), default=0)
    return [name for name, score in scores.items() if score == top]


def _latest_versions(names: list[str]) -> list[str]:
    latest = sorted(set(map(_version, names)))[-CURRENT_VERSIONS:]
    return [name for name in names if _version(name) in latest]


def _nearest_version(version: tuple[int, ...], names: list[str]) -> list[str]:
    """Keep the last version up to this one, or else the first after it."""
    versions = sorted(set(map(_version, names)))
    earlier = [each for each in versions if each <= version or version == _NO_VERSION]
    nearest = earlier[-1:] or versions[:1]
    return [name for name in names if _version(name) in nearest]

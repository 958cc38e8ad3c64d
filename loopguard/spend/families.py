"""Model families: what a model that is newer than the price list is likely to be."""

import re
from collections.abc import Iterable

# A family's current models are those of its latest few versions.
CURRENT_VERSIONS = 4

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
# Dearer or cheaper for reasons of their own, so only a name with that word is priced like them.
_SPECIAL = {"audio", "realtime", "live", "image", "tts", "transcribe", "embedding", "oss", "ocr"}

# The first match holds. The lower figure is the most that every model of the row accepts;
# the higher is the most that any can write.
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
    (r"mistral\.|writer\.palmyra|google\.gemma|nvidia\.nemotron", 8_192, 131_072),
    (r"gpt-3\.5|gpt-4(-|$)|gpt-4o-2024-05", 4_096, 8_192),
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


def output_range(model: str) -> tuple[int, int]:
    """The highest limit that we may add to a request, and the most it writes without one."""
    for pattern, accepted, most in _OUTPUT_MAXIMA:
        if re.search(pattern, model.lower()):
            return accepted, most
    return UNKNOWN_OUTPUT


def _words(model: str) -> list[str]:
    return [word for word in re.findall("[a-z]+", model.lower()) if word not in _FILLER]


def _version(model: str) -> tuple[int, ...]:
    match = re.search(r"(?<!\d)(\d{1,4})(?:[-.](\d{1,2})(?![\db]))?", model)
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def brand_of(model: str) -> tuple[str, str] | None:
    """The brand in a model's name, and the price list of its maker."""
    name = model.lower().rpartition("/")[2]
    if re.match(r"o\d", name):
        return "o", _BRANDS["o"]
    brand = next((word for word in _words(name) if word in _BRANDS and word != "o"), None)
    return (brand, _BRANDS[brand]) if brand else None


def current_kin(model: str, brand: str, listed: Iterable[str]) -> list[str]:
    """The latest listed models of the brand whose names share the most words with `model`."""
    words = set(_words(model))
    shared = {
        name: len(words & set(theirs))
        for name in listed
        if (theirs := _words(name))[:1] == [brand] and not (set(theirs) - words) & _SPECIAL
    }
    closest = [name for name, score in shared.items() if score == max(shared.values())]
    current = sorted({_version(name) for name in closest})[-CURRENT_VERSIONS:]
    return [name for name in closest if _version(name) in current]

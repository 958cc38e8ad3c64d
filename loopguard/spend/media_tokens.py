"""The tokens that pictures, PDFs and recordings cost, by each provider's own formula."""

import functools
import math
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from loopguard.spend.rates import Price
from loopguard.wire.media import Media
from loopguard.wire.response import Usage

_UNKNOWN_SIDE = 100_000  # pixels; so large that every formula gives its maximum
_PAGE = Media("image", 0, width=1_700, height=2_200, detail="high")  # US Letter at 200 dpi
_PAGE_TEXT_TOKENS = 3_000  # a dense page
_MIN_PAGE_TOKENS = 250
_AUDIO_TOKENS_PER_SECOND = 32
_VIDEO_TOKENS_PER_SECOND = 280 + _AUDIO_TOKENS_PER_SECOND  # one frame a second
# Opus at its lowest setting. No common format packs more sound into a byte.
_MIN_AUDIO_BYTES_PER_SECOND = 750
# For a file that cannot be measured: how far text compresses, and video at a low bit rate.
_MAX_COMPRESSION = 4
_VIDEO_BYTES_PER_TOKEN = 50
_MIN_AUDIO_TOKENS_PER_SECOND = 10
_TOKENS_PER_PICTURE_MADE = 4_160  # a square one of high quality
_GEMINI_RESOLUTIONS = {"ultra_high": 2_240, "low": 280, "medium": 560}

_Formula = Callable[[int, int, str], int]


class MediaTokens(NamedTuple):
    """What some files cost, in place of the bytes that they take up in a request."""

    size: int = 0
    lowest: int = 0
    expected: int = 0
    highest: int = 0
    certain: bool = True  # False if a file could cost more than `highest`


def _patches(width: int, height: int, side: int) -> int:
    return math.ceil(width / side) * math.ceil(height / side)


def _claude(most: int) -> _Formula:
    return lambda width, height, detail: min(_patches(width, height, 28), most)


def _openai_patches(multiplier: float, most_original: int) -> _Formula:
    def tokens(width: int, height: int, detail: str) -> int:
        most = 2_500 if detail in ("low", "high") else most_original
        return math.ceil(min(_patches(width, height, 32), most) * multiplier)

    return tokens


def _openai_tiles(base: int, per_tile: int) -> _Formula:
    def tokens(width: int, height: int, detail: str) -> int:
        if detail == "low":
            return base
        if width == _UNKNOWN_SIDE:
            width, height = 2_048, 768  # the shape with the most tiles
        scale = min(1, 2_048 / max(width, height), 768 / min(width, height))
        width, height = max(round(width * scale), 1), max(round(height * scale), 1)
        return base + per_tile * _patches(width, height, 512)

    return tokens


def _gemini(width: int, height: int, detail: str) -> int:
    return next((n for name, n in _GEMINI_RESOLUTIONS.items() if detail.endswith(name)), 1_120)


def _older_gemini(width: int, height: int, detail: str) -> int:
    """One tile for a small picture. A larger one may be cropped into up to twelve more."""
    return 258 if max(width, height) <= 384 else 13 * 258


def _other_model(width: int, height: int, detail: str) -> int:
    """Cover the open models: Pixtral's 16-pixel patches, Llama's tiles and Qwen's maximum."""
    return min(max(_patches(width, height, 16), 3_000), 16_384)


# The first match applies.
_FORMULAS: list[tuple[str, _Formula]] = [
    (r"claude-(3|4-|4\.[0-6]|(sonnet|haiku|opus)-4([-.][0-6]\b|[-@]20|$))", _claude(1_640)),
    (r"claude", _claude(4_784)),
    (r"gpt-4o-mini", _openai_tiles(2_833, 5_667)),
    (r"gpt-(4\.1|5)-nano", _openai_patches(2.46, 2_500)),
    (r"gpt-(4\.1|5|5\.1-codex)-mini", _openai_patches(1.62, 2_500)),
    (r"(^|/)o4-mini", _openai_patches(1.72, 2_500)),
    (r"gpt-4|gpt-5(\.1)?(-|$)|(^|/)o[13]|computer-use", _openai_tiles(85, 170)),
    (r"gpt-\d", _openai_patches(1.2, 30_000)),
    (r"gemini-[12]\.", _older_gemini),
    (r"gemini", _gemini),
]


@functools.lru_cache(maxsize=256)
def _formula(model: str) -> _Formula:
    matching = (formula for pattern, formula in _FORMULAS if re.search(pattern, model.lower()))
    return next(matching, _other_model)


def picture_tokens(model: str, picture: Media, detail: str = "") -> int:
    """Return a picture's tokens, or the most for one if its size is unknown."""
    width, height = picture.width or _UNKNOWN_SIDE, picture.height or _UNKNOWN_SIDE
    return _formula(model)(width, height, (picture.detail or detail).lower())


def longest_seconds(recording: Media) -> int:
    """Return the longest that a recording can be. A stated length may be an estimate."""
    if recording.seconds:
        return recording.seconds + recording.seconds // 10 + 1
    return recording.size // _MIN_AUDIO_BYTES_PER_SECOND + 1


def expected_seconds(recording: Media) -> int:
    """Return a recording's length, or a guess from its size."""
    return recording.seconds or longest_seconds(recording) // 8


def in_priced_units(usage: Usage, price: Price) -> Usage | None:
    """Convert usage that is reported in a unit with no rate. Return None if there is no need."""
    rates = price.base
    if price.free or not (usage.images or usage.audio_seconds or rates.audio_second):
        return None
    if usage.images and rates.image is None:
        tokens = usage.images * _TOKENS_PER_PICTURE_MADE
        return Usage(output=tokens, output_image=tokens)
    if usage.audio_seconds and rates.audio_second is None:
        tokens = usage.audio_seconds * _AUDIO_TOKENS_PER_SECOND
        return Usage(input=tokens, input_audio=tokens)
    if rates.audio_second and not rates.input and usage.input and not usage.audio_seconds:
        return Usage(audio_seconds=math.ceil(usage.input / _MIN_AUDIO_TOKENS_PER_SECOND))
    return None


def media_tokens(model: str, files: Iterable[Media], detail: str, allowance: int) -> MediaTokens:
    """Add up the files' tokens. A file that cannot be measured counts for up to `allowance`."""
    each = [_file_tokens(model, file, detail, allowance) for file in files if file.kind != "text"]
    return MediaTokens(
        size=sum(tokens.size for tokens in each),
        lowest=sum(tokens.lowest for tokens in each),
        expected=sum(tokens.expected for tokens in each),
        highest=sum(tokens.highest for tokens in each),
        certain=all(tokens.certain for tokens in each),
    )


def _file_tokens(model: str, file: Media, detail: str, allowance: int) -> MediaTokens:
    if file.kind == "image":
        tokens = picture_tokens(model, file, detail)
        expected = tokens if file.width else min(tokens, picture_tokens(model, _PAGE))
        return MediaTokens(file.size, expected // 8, expected, tokens)
    if file.kind == "audio" or file.seconds:
        rate = _AUDIO_TOKENS_PER_SECOND if file.kind == "audio" else _VIDEO_TOKENS_PER_SECOND
        highest = longest_seconds(file) * rate
        return MediaTokens(file.size, highest // 32, expected_seconds(file) * rate, highest)
    if file.pages:
        # Each page is billed as a picture and as its text, and nothing limits the text.
        highest = file.pages * (picture_tokens(model, _PAGE) + _PAGE_TEXT_TOKENS)
        lowest = file.pages * _MIN_PAGE_TOKENS
        return MediaTokens(file.size, lowest, highest // 2, highest, certain=False)
    highest = min(file.size * _MAX_COMPRESSION, allowance)
    if file.kind == "video":
        highest = max(highest, file.size // _VIDEO_BYTES_PER_TOKEN)
    return MediaTokens(file.size, 0, highest // 4, highest, certain=False)

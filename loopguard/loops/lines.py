"""Compare results of several lines by those lines, so that an echo or a new order hides nothing."""

import re
from array import array
from zlib import crc32

from xxhash import xxh3_64_intdigest

from loopguard.loops import counters
from loopguard.loops.prints import encode
from loopguard.loops.vocabulary import words

FEWEST, _MOST = 3, 400
_FEWEST_BYTES = 120
_MOST_ECHOED, _ARGUMENTS_ECHOED = 2_000, 8  # characters of each, and how many
_FOOTER_LINES, _FOOTER_WIDTH = 2, 160
_ADDRESS = re.compile(rb'"(?:url|link|href)": ?"([^"]{1,300})"')
_RANK = re.compile(rb"\n\d{1,3}[.)] ")
_LINE_NUMBER = b"0123456789:|> \t"


def in_any_order(text: bytes, arguments: list[tuple[str, str]], failed: bool) -> bytes:
    """The lines, sorted, less their ranks in a list and what they repeat of the arguments."""
    heading, *body = _RANK.sub(b"\n", text).split(b"\n")
    values = [encode(value[:_MOST_ECHOED]).strip() for _, value in arguments[:_ARGUMENTS_ECHOED]]
    for value in sorted(values, key=len, reverse=True):
        heading = heading.replace(value, b"")
        if b" " in value:  # a terminal repeats the command after its prompt
            body[0] = body[0].removesuffix(value)
    if failed:  # a refused edit is quoted back, often with line numbers
        quoted = {_unnumbered(line) for value in values for line in value.split(b"\n")}
        body = [line for line in body if _unnumbered(line) not in quoted]
    return b"\n".join([heading, *sorted(body)])


def _unnumbered(line: bytes) -> bytes:
    return line.lstrip(_LINE_NUMBER).rstrip()


def sketch(text: bytes) -> bytes:
    """Two bytes for each line. Empty for a text that is too short to tell, or too long to keep."""
    found = text.split(b"\n", _MOST)
    if not FEWEST <= len(found) <= _MOST:
        return b""
    hashes = {crc32(line.strip()) & 0xFFFF for line in found}
    # A few short values, or the same few over and over, are data that may well come again.
    is_data = 2 * len(hashes) < len(found) or len(text) < _FEWEST_BYTES
    return b"" if is_data else array("H", hashes).tobytes()


def all_seen(sketch: bytes, earlier: list[bytes]) -> bool:
    return set(array("H", sketch)).issubset(array("H", b"".join(earlier)))


def footer(text: bytes) -> tuple[int, int] | None:
    """If it ends in a count of steps or tokens: hashes of that, less its numbers, and the rest."""
    parts = text.rsplit(b"\n", _FOOTER_LINES)
    for at in range(1, len(parts)):
        if len(parts[at]) <= _FOOTER_WIDTH and counters.counts_effort(parts[at]):
            body, end = b"\n".join(parts[:at]), b"\n".join(parts[at:])
            shape = b" ".join([word for word in words(end) if word.isalpha()])
            kept = encode(counters.without_counters(end.decode("utf-8", "replace")))
            return xxh3_64_intdigest(shape), xxh3_64_intdigest(body + kept)
    return None


def addresses(text: bytes) -> bytes:
    """The hits of a web search, whatever their order, scores and snippets."""
    found = sorted(set(_ADDRESS.findall(text)))
    return b" ".join(found) if len(found) >= FEWEST else b""

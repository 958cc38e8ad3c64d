"""Split a call's arguments into fields, and say what each field is for."""

import json
from functools import lru_cache

import msgspec

from loopguard.loops.hints import ARGUMENT, name_words

_SORTED_JSON = msgspec.json.Encoder(order="sorted")
# Told by the last word of a field's name.
_ROLES = (
    "content",
    "narration",
    "command",
    "query",
    "path",
    "item",
    "duration",
    "position",
    "input",
)


def fields(arguments: str) -> list[tuple[str, str]]:
    """Names and values, sorted by name. Anything but a JSON object is one field with no name."""
    try:
        try:
            parsed = msgspec.json.decode(arguments)
            dump = _dump
        except ValueError:  # NaN, a lone surrogate, a raw newline, or no JSON at all
            parsed = json.loads(arguments, strict=False)
            dump = _dump_leniently
        if isinstance(parsed, dict):
            return [
                (key[:200], value if isinstance(value, str) else dump(value))
                for key, value in sorted(parsed.items())
                if value is not None
            ]
    except (ValueError, RecursionError):
        pass
    return [("", arguments)] if arguments.strip() else []


@lru_cache(maxsize=1024)
def role(key: str) -> str:
    """The name of the list in `[argument]` that fits a field's name, or "other"."""
    name = name_words(key)
    if not name:
        return "command"
    if name[-2:] in ([b"to", b"user"], [b"for", b"user"]):
        return "narration"
    if name[-1] in ARGUMENT["item"].words:
        return "item"
    for anywhere in ("pause", "tuning"):
        if ARGUMENT[anywhere].within(name) and b"for" not in name:
            return anywhere
    if name[0] in ARGUMENT["content"].words:
        return "content"
    return next((found for found in _ROLES if name[-1] in ARGUMENT[found].words), "other")


def _dump(value: object) -> str:
    return _SORTED_JSON.encode(value).decode()


def _dump_leniently(value: object) -> str:
    return json.dumps(value, sort_keys=True)

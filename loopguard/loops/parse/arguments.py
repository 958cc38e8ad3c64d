"""Split a call's arguments into fields, and say what each field is for."""

import json
from functools import lru_cache
from operator import itemgetter

import msgspec

from loopguard.loops.hints import ARGUMENT, name_words
from loopguard.loops.parse import shell

Field = tuple[str, str, str]  # a name, its value as text, and its role
BULKY = 200  # characters; a longer value is content that the call delivers

_SORTED_JSON = msgspec.json.Encoder(order="sorted")
# Told by the last word of a field's name.
_ROLES = ("content", "narration", "command", "query", "path", "duration", "position", "input")


def fields(arguments: str) -> list[Field]:
    """The fields, sorted by name. Anything but a JSON object is one field with no name."""
    try:
        try:
            parsed = msgspec.json.decode(arguments)
            dump = _dump
        except ValueError:  # NaN, a lone surrogate, a raw newline, or no JSON at all
            parsed = json.loads(arguments, strict=False)
            dump = _dump_leniently
        if isinstance(parsed, dict):
            found = [
                _field(name[:200], value if isinstance(value, str) else dump(value))
                for name, value in sorted(parsed.items())
                if value is not None
            ]
            return _with_captions(found) if len(found) > 1 else found
    except (ValueError, RecursionError):
        pass
    return [("", arguments, "command")] if arguments.strip() else []


def _field(name: str, value: str) -> Field:
    role = _role(name)
    if role in ("other", "position", "input") and " " in value and shell.is_command(value):
        role = "command"
    return name, value, role


@lru_cache(maxsize=1024)
def _role(key: str) -> str:
    """The name of the list in `[argument]` that fits a field's name, or "other"."""
    name = name_words(key)
    if not name:
        return "command"
    if name[-2:] in ([b"to", b"user"], [b"for", b"user"]):
        return "narration"
    if name[-1] in ARGUMENT.words["item"]:
        return "item"
    for anywhere in ("pause", "tuning"):
        if anywhere in hints(key) and b"for" not in name:
            return anywhere
    if name[0] in ARGUMENT.words["content"]:
        return "content"
    return next((role for role in _ROLES if name[-1] in ARGUMENT.words[role]), "other")


@lru_cache(maxsize=1024)
def hints(name: str) -> set[str]:
    """The lists in `[argument]` that have a word of a field's name."""
    return ARGUMENT.find(name_words(name))


def _with_captions(found: list[Field]) -> list[Field]:
    """Beside a command, a sentence in an unfamiliar field only says what the command is for."""
    if "command" not in map(itemgetter(2), found):
        return found
    for index, (name, value, role) in enumerate(found):
        if (role == "other" or name == "title") and _is_a_sentence(value):
            found[index] = name, value, "narration"
    return found


def _is_a_sentence(text: str) -> bool:
    return len(text) < BULKY and text[:1].isupper() and " " in text and "\n" not in text


def _dump(value: object) -> str:
    return _SORTED_JSON.encode(value).decode()


def _dump_leniently(value: object) -> str:
    return json.dumps(value, sort_keys=True)

"""JSON as clients and providers really send it: read leniently, edited without rebuilding."""

import gc
import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

from loopguard.text import decode

Json = dict[str, Any]

MAX_DEPTH = 256
# Decoded, a value of two bytes takes up to ninety. No model's context has room for this many.
MAX_VALUES = 2_500_000
_STRIDE = 2**17
_NO_STRUCTURE = bytes(set(range(256)) - set(b'",:[{'))
_LARGEST_COUNT = 10**12

_decode = msgspec.json.Decoder().decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode
encode = msgspec.json.Encoder().encode

# Providers take a lone surrogate (a string cut inside an emoji) and msgspec does not. So it
# travels behind a noncharacter while we work, and is put back in what we send.
_LONE = re.compile(
    rb"\\u(?i:(?=d[89ab][0-9a-f]{2}(?!\\ud[c-f][0-9a-f]{2}))"
    rb"|(?=d[c-f][0-9a-f]{2})(?<!\\ud[89ab][0-9a-f]{2}\\u))"
)
_HIGH_HALF = re.compile(rb"\\ud[89ab][0-9a-f]{2}", re.IGNORECASE)
_HIDDEN = re.compile(rb"\\ufdd0([dD][89a-fA-F][0-9a-fA-F]{2})")


class BadRequest(Exception):
    """The client sent something that we cannot guard, so it is not forwarded."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class TooDeep(BadRequest):
    def __init__(self) -> None:
        super().__init__(f"The request's JSON is nested deeper than the limit of {MAX_DEPTH}.")


class TooMany(BadRequest):
    def __init__(self, most: int, what: str) -> None:
        super().__init__(f"The request has more than the limit of {most:,} {what}.", 413)


# Each of these three gives an empty value in place of one of the wrong type.
def obj(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def number(value: Any) -> int | None:
    """Return a count in any spelling that a provider accepts or sends, or else None."""
    if type(value) is int and 0 <= value <= _LARGEST_COUNT:
        return value
    if value is None or isinstance(value, bool):
        return None
    try:
        whole = value if type(value) is int else int(float(value))
    except (TypeError, ValueError, OverflowError):
        return None
    return min(whole, _LARGEST_COUNT) if whole >= 0 else None


def count(value: Any) -> int:
    """Like `number`, with zero for what is missing or makes no sense."""
    return (number(value) or 0) if value else 0


def as_text(value: Any) -> str:
    """Return a string as it is, and any other value as JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else encode(value).decode()


def loads(data: bytes | Raw) -> Any:
    """Decode one value, or return None if it is not JSON."""
    try:
        return _decode(data)
    except RecursionError:
        return None
    except (msgspec.MsgspecError, UnicodeDecodeError):
        try:
            return json.loads(decode(_hide_surrogates(bytes(data)), "replace"))
        except (ValueError, RecursionError):
            return None


def loads_within_depth(data: bytes | Raw, depth: int) -> Any:
    """Decode a value that sits `depth` levels inside a request. Raises `TooDeep`."""
    value = loads(data)
    if len(data) < 2 * (MAX_DEPTH - depth):
        return value
    if value is None and bytes(memoryview(data)[:1]) in b"[{":
        raise TooDeep
    level = [value]
    for _ in range(MAX_DEPTH - depth):
        level = gc.get_referents(*level)  # the values inside its lists and objects, found in C
        if not level:
            return value
    if any(isinstance(inner, dict | list) for inner in level):
        raise TooDeep
    return value


def raw(value: Any) -> Raw:
    return Raw(encode(value))


def raw_fields(value: Raw | None) -> dict[str, Raw]:
    """Return an object's fields without decoding them, or none if it is not an object."""
    try:
        return {} if value is None else _decode_fields(value)
    except (msgspec.MsgspecError, UnicodeDecodeError):
        return {}


def raw_items(value: Raw | None) -> list[Raw] | None:
    """Return an array's items without decoding them, or None if it is not an array."""
    try:
        return None if value is None else _decode_items(value)
    except msgspec.MsgspecError:
        return None


def _unescaped(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield slices of JSON with their offsets, with each escaped backslash blanked out.

    The slices are short, so that a thread which works through them lets other threads run.
    """
    start = 0
    while start < len(data):
        stretch = data[start : start + _STRIDE].replace(b"\\\\", b"__")
        if start + _STRIDE < len(data) and (last := stretch.find(b"\\", -6)) >= 0:
            in_pair = _HIGH_HALF.fullmatch(stretch, last - 6, last)
            stretch = stretch[: last - 6 if in_pair else last]
        yield start, stretch
        start += len(stretch)


def _hide_surrogates(data: bytes) -> bytes:
    """Turn each lone surrogate's escape into U+FDD0 and its four digits, as `_HIDDEN` finds it."""
    pieces = []
    for start, stretch in _unescaped(data):
        cuts = [start, *(start + lone.end() for lone in _LONE.finditer(stretch))]
        ends = [*cuts[1:], start + len(stretch)]
        pieces.append(b"fdd0".join([data[a:b] for a, b in zip(cuts, ends, strict=True)]))
    return b"".join(pieces)


def _has_too_many_values(data: bytes) -> bool:
    """Count the commas, colons and opening brackets that are outside strings."""
    starts = range(0, len(data), _STRIDE)
    at_most = sum(len(data[at : at + _STRIDE].translate(None, _NO_STRUCTURE)) for at in starts)
    if at_most < MAX_VALUES:  # even with those inside strings
        return False
    values = quotes = 0
    for _, stretch in _unescaped(data):
        parts = stretch.replace(b'\\"', b"").translate(None, _NO_STRUCTURE).split(b'"')
        values += len(b"".join(parts[quotes % 2 :: 2]))  # every other part is inside a string
        quotes += len(parts) - 1
        if values > MAX_VALUES:
            return True
    return False


class Body:
    """A request's top-level fields. What we do not set keeps the client's own bytes."""

    __slots__ = ("_hidden", "_wrapped_in", "edited", "envelope", "fields")

    def __init__(self, fields: dict[str, Raw], hidden: bool = False) -> None:
        self.fields = fields
        self.edited = False
        self.envelope: dict[str, Raw] = {}  # after `unwrap`, the outer object's fields
        self._wrapped_in = ""
        self._hidden = hidden

    @classmethod
    def parse(cls, data: bytes) -> "Body":
        if len(data) > 2 * MAX_VALUES and _has_too_many_values(data):
            raise TooMany(MAX_VALUES, "JSON values")
        try:
            try:
                return cls(_decode_fields(data))
            except msgspec.DecodeError:
                repaired = _hide_surrogates(decode(data).encode())
                return cls(_decode_fields(repaired), hidden=True)
        except RecursionError:
            raise TooDeep from None
        except (msgspec.MsgspecError, UnicodeDecodeError) as error:
            raise BadRequest(f"The request's body is not a JSON object: {error}") from None

    def copy(self) -> "Body":
        twin = Body(dict(self.fields), self._hidden)
        twin.envelope, twin._wrapped_in = self.envelope, self._wrapped_in
        return twin

    def unwrap(self, name: str) -> "Body":
        """Return the object in one field as a body, which `encode` puts back in its place."""
        inner = Body(raw_fields(self.fields.get(name)), self._hidden)
        if not inner.fields:
            raise BadRequest(f"The request's body has no object in {name!r}.")
        inner.envelope, inner._wrapped_in = dict(self.fields), name
        return inner

    def get(self, name: str) -> Any:
        value = self.fields.get(name)
        return None if value is None else loads(value)

    def set(self, *path: str, to: Any) -> None:
        """Set a field, or one inside objects, which are made if they are missing."""
        self.edited = True
        _set(self.fields, path, raw(to))

    def remove(self, name: str) -> None:
        if self.fields.pop(name, None) is not None:
            self.edited = True

    def keep_only(self, names: tuple[str, ...]) -> None:
        self.fields = {name: value for name, value in self.fields.items() if name in names}

    def encode(self, instead: Json | None = None) -> bytes:
        """Return the body's JSON, with the fields in `instead` in place of its own."""
        fields = self.fields | instead if instead else self.fields
        data = encode({**self.envelope, self._wrapped_in: fields} if self._wrapped_in else fields)
        return _HIDDEN.sub(rb"\\u\1", data) if self._hidden else data


def _set(fields: dict[str, Raw], path: tuple[str, ...], value: Raw) -> None:
    if len(path) > 1:
        inner = raw_fields(fields.get(path[0]))
        _set(inner, path[1:], value)
        value = raw(inner)
    fields[path[0]] = value

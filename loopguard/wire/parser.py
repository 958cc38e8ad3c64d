"""Reads a request once. Old history is hashed, not rebuilt: only unseen items are decoded."""

from collections import defaultdict
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from loopguard.wire.apis.base import Api, Entry, Offer, is_unique
from loopguard.wire.body import MAX_DEPTH, Body, TooMany, loads_within_depth, obj, raw_items
from loopguard.wire.media import measure
from loopguard.wire.request import (
    HALF_DAY_CACHE,
    LARGE_BYTES,
    LARGE_ITEMS,
    LONG_CACHE,
    NO_CACHE,
    SHORT_CACHE,
    Extras,
    ItemDigest,
    Piece,
    Request,
)

MAX_ITEMS = 100_000
_MAX_BLOCKS = 256
_KEPT_DECODED = 16  # items at the end, which loop detection is about to read

_canonical = msgspec.json.Encoder(order="sorted").encode
V = TypeVar("V")


class _GenerationalCache(Generic[V]):
    """Results by the hash of their input, in two generations so that old ones fall away.

    A generation ends after `fresh` new results. Those still in use move on without counting, so
    that many long conversations at once do not push each other out, as they would in an LRU cache
    of fixed size. `young` is a plain dict, so that a whole history is looked up at C speed.
    """

    def __init__(self, fresh: int) -> None:
        self.young: dict[int, V] = {}
        self._old: dict[int, V] = {}
        self._fresh = self._room = fresh

    def get(self, key: int) -> V | None:
        value = self.young.get(key)
        if value is None and (value := self._old.pop(key, None)) is not None:
            self.young[key] = value
        return value

    def put(self, key: int, value: V) -> None:
        if self._room <= 0:
            self._old, self.young = self.young, {}
            self._room = self._fresh
        self._room -= 1
        self.young[key] = value


class RequestParser:
    """Reads requests, and remembers the items that it has seen."""

    def __init__(self) -> None:
        self._marks: dict[str, _GenerationalCache[ItemDigest]] = defaultdict(
            lambda: _GenerationalCache(25_000)
        )
        self._pieces: _GenerationalCache[Piece] = _GenerationalCache(2_000)

    def read_if_small(self, api: Api, path: str, data: bytes) -> Request | None:
        if len(data) > LARGE_BYTES:
            return None
        items = api.history(body := api.parse(data))
        return None if len(items) > LARGE_ITEMS else self._read(api, path, body, len(data), items)

    def read(self, api: Api, path: str, data: bytes) -> Request:
        body = api.parse(data)
        return self._read(api, path, body, len(data), api.history(body))

    def _read(self, api: Api, path: str, body: Body, size: int, items: list[Raw]) -> Request:
        if len(items) > MAX_ITEMS:
            raise TooMany(MAX_ITEMS, "messages")
        decoded: dict[int, Entry] = {}
        cache = self._marks[api.name]

        def mark(index: int) -> ItemDigest:
            if (made := cache.get(hashes[index])) is None:
                made, entry = _digest(api, items[index])
                cache.put(hashes[index], made)
                # Decoded, a large item can take four times its size for as long as the call lasts.
                if index >= len(items) - _KEPT_DECODED and len(items[index]) <= LARGE_BYTES:
                    decoded[index] = entry
            return made

        hashes = list(map(xxh3_64_intdigest, items))
        marks = [known or mark(i) for i, known in enumerate(map(cache.young.get, hashes))]
        return Request(api, path, body, size, items, marks, self._read_rest(api, body), decoded)

    def _read_rest(self, api: Api, body: Body) -> list[Piece]:
        pieces = []
        for name, value in body.fields.items():
            if name in api.prompt_fields:
                # Instructions go block by block: some clients change one on every call.
                blocks = raw_items(value) if name == api.prompt_fields[0] else None
                if not blocks or len(blocks) > _MAX_BLOCKS:
                    blocks = [value]
                pieces += [self._piece(api, name, block) for block in blocks]
            elif len(value) > MAX_DEPTH and (name != api.history_field or _is_object(value)):
                loads_within_depth(value, 1)
        return pieces

    def _piece(self, api: Api, name: str, data: Raw) -> Piece:
        key = xxh3_64_intdigest(data, xxh3_64_intdigest(f"{api.name} {name}".encode()))
        if (piece := self._pieces.get(key)) is None:
            value = loads_within_depth(data, 1)
            offer = api.offer(value) if name in api.tools_fields else Offer()
            self._pieces.put(key, piece := Piece(key, len(data), _strip_caching(value), offer))
        return piece


def _is_object(value: Raw) -> bool:
    return memoryview(value)[0] == ord("{")


def _strip_caching(value: Any, depth: int = 0) -> int:
    """Remove cache markers, which clients move on every turn, and return their longest lifetime."""
    caching = NO_CACHE
    if isinstance(value, dict):
        marker = value.pop("cache_control", None) or value.get("cachePoint")
        if marker or value.get("type") == "ephemeral":  # the latter is a request's own marker
            caching = LONG_CACHE if obj(marker or value).get("ttl") == "1h" else SHORT_CACHE
        elif obj(value.get("prompt_cache_breakpoint", value)).get("ttl") == "12h":
            caching = HALF_DAY_CACHE
        value = value.get("content") or value.get("tools") or value.get("output")
    if isinstance(value, list) and depth < 3:
        caching = max(caching, *(_strip_caching(inner, depth + 1) for inner in value), NO_CACHE)
        value[:] = [inner for inner in value if "cachePoint" not in obj(inner)]
    return caching


def _simplify(item: dict[str, Any]) -> None:
    """Replace a lone text block by its string, since clients switch between the two."""
    content = item.get("content")
    if isinstance(content, list):
        for block in content:
            if isinstance(block, dict) and "content" in block:
                _simplify(block)
        if len(content) == 1 and obj(content[0]).keys() == {"type", "text"}:
            item["content"] = content[0]["text"]
    if item.get("type") == "message":
        del item["type"]


def _digest(api: Api, data: Raw) -> tuple[ItemDigest, Entry]:
    value = loads_within_depth(data, 2)
    entry = api.entry(obj(value))
    caching = _strip_caching(value)
    _simplify(obj(value))
    ids = [result.id for result in entry.results if result.id]
    extras = Extras(
        entry.offers_tools,
        entry.unbounded,
        entry.media,
        caching,
        tuple(map(measure, entry.attachments)),
        entry.loads_tools,
        entry.structured,
        entry.side,
        entry.edited,
    )
    mark = ItemDigest(
        key=xxh3_64_digest(_canonical(value)),
        role=entry.role,
        calls=xxh3_64_digest(_canonical(entry.calls)) if entry.calls else b"",
        answers=xxh3_64_digest(_canonical(ids)) if ids else b"",
        is_result=bool(entry.results),
        unique=bool(ids) and is_unique(ids[0]),
        extras=extras if any(extras) else None,
    )
    return mark, entry

"""Reads a request once. Old history is hashed, not rebuilt: only unseen items are decoded."""

import functools
from collections import defaultdict
from collections.abc import Callable
from itertools import compress, count
from operator import not_
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw
from msgspec.structs import replace
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from loopguard.wire.apis.base import (
    HALF_DAY_CACHE,
    LONG_CACHE,
    NO_CACHE,
    SHORT_CACHE,
    Api,
    Entry,
    Extras,
    Offer,
    Options,
    is_unique,
)
from loopguard.wire.body import MAX_DEPTH, Body, Json, TooMany, loads_within_depth, obj, raw_items
from loopguard.wire.media import measure
from loopguard.wire.request import LARGE_BYTES, LARGE_ITEMS, ItemDigest, Piece, Request

MAX_ITEMS = 100_000
_MAX_BLOCKS = 256
# No model writes this much, whatever its limit. With both, a hold fits the ledger's columns.
_MAX_OUTPUT, _MAX_CHOICES = 10**7, 10_000
_MAX_MODELS = 64  # the price of each has to be looked up
_KEPT_DECODED = 16  # items at the end, which loop detection is about to read
_MAX_CACHED_SETTINGS = 4096  # bytes
_MARKER_FIELDS = frozenset(("cache_control", "cachePoint", "prompt_cache_breakpoint", "ttl"))
_TEXT_BLOCK = frozenset(("type", "text"))
_NO_EXTRAS = Extras()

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

    def get(self, key: int, make: Callable[..., V], *arguments: Any) -> V:
        """Return the result for a key, which is `make(*arguments)` if it is not known."""
        value = self.young.get(key) or self._old.pop(key, None)
        if value is None:
            value = make(*arguments)
            if self._room <= 0:
                self._old, self.young, self._room = self.young, {}, self._fresh
            self._room -= 1
        self.young[key] = value
        return value


class RequestParser:
    """Reads requests, and remembers the items that it has seen."""

    def __init__(self) -> None:
        self._digests: dict[str, _GenerationalCache[ItemDigest]] = defaultdict(
            lambda: _GenerationalCache(25_000)
        )
        self._pieces: _GenerationalCache[Piece] = _GenerationalCache(2_000)

    def read_if_small(self, api: Api, path: str, data: bytes) -> Request | None:
        """Like `read`, but return None for a request so large that a thread should read it."""
        if len(data) > LARGE_BYTES:
            return None
        items = api.history(body := api.parse(data))
        return None if len(items) > LARGE_ITEMS else self._read(api, path, body, len(data), items)

    def read(self, api: Api, path: str, data: bytes) -> Request:
        """Read a request, or raise `BadRequest`."""
        body = api.parse(data)
        return self._read(api, path, body, len(data), api.history(body))

    def _read(self, api: Api, path: str, body: Body, size: int, items: list[Raw]) -> Request:
        if len(items) > MAX_ITEMS:
            raise TooMany(MAX_ITEMS, "messages")
        if not items and api.history_field in body.fields:
            loads_within_depth(body.fields[api.history_field], 1)  # no list, but it is forwarded
        cache = self._digests[api.name]
        hashes = list(map(xxh3_64_intdigest, items))
        digests: list[Any] = list(map(cache.young.get, hashes))
        decoded: dict[int, Entry] = {}
        for index in compress(count(), map(not_, digests)):  # the indexes of the unseen items
            digests[index] = cache.get(hashes[index], _digest, api, items, index, decoded)
        pieces, options = self._read_pieces(api, body), _options(api, path, body)
        return Request(api, path, body, size, options, items, digests, pieces, decoded)

    def _read_pieces(self, api: Api, body: Body) -> list[Piece]:
        pieces = []
        for name in filter(api.prompt_fields.__contains__, body.fields):
            value = body.fields[name]
            # Instructions go block by block: some clients change one on every call.
            blocks = raw_items(value) if name == api.prompt_fields[0] else None
            if not blocks or len(blocks) > _MAX_BLOCKS:
                blocks = [value]
            seed = xxh3_64_intdigest(f"{api.name} {name}".encode())
            for block in blocks:
                key = xxh3_64_intdigest(block, seed)
                pieces.append(self._pieces.get(key, _piece, api, name, key, block))
        return pieces


def _options(api: Api, path: str, body: Body) -> Options:
    """Return a request's options. From turn to turn they seldom change, so they are cached."""
    if api.history_field:
        settings = body.encode(instead=api.bulky_fields)
        if len(settings) + len(path) <= _MAX_CACHED_SETTINGS:
            return replace(_cached_options(api, path, settings))  # a copy, which may be changed
    return _read_options(api, path, body)


@functools.lru_cache(maxsize=1024)
def _cached_options(api: Api, path: str, settings: bytes) -> Options:
    return _read_options(api, path, api.parse(settings))


def _read_options(api: Api, path: str, body: Body) -> Options:
    """Read the options, and check the depth of the fields that nothing else decodes."""
    for name, value in body.fields.items():
        if len(value) > MAX_DEPTH and name != api.history_field and name not in api.prompt_fields:
            loads_within_depth(value, 1)
    options = api.options(body, path)
    if options.choices > _MAX_CHOICES:
        raise TooMany(_MAX_CHOICES, "choices")
    if len(options.fallbacks) + len(options.alternatives) > _MAX_MODELS:
        raise TooMany(_MAX_MODELS, "fallback models")
    options.limit = options.limit and min(options.limit, _MAX_OUTPUT)
    return options


def _piece(api: Api, name: str, key: int, data: Raw) -> Piece:
    value = loads_within_depth(data, 1)
    offer = api.offer(value) if name in api.tools_fields else Offer()
    return Piece(key, len(data), _strip_caching(value), offer)


def _digest(api: Api, items: list[Raw], index: int, decoded: dict[int, Entry]) -> ItemDigest:
    """Decode an item and return its digest. One of the last items is also put in `decoded`."""
    data = items[index]
    value = loads_within_depth(data, 2)
    item = obj(value)
    entry = api.entry(item)
    # Decoded, a large item can take four times its size for as long as the call lasts.
    if index >= len(items) - _KEPT_DECODED and len(data) <= LARGE_BYTES:
        decoded[index] = entry
    extras = entry.extras
    extras.caching = _strip_caching(value)
    if entry.attachments:
        extras.attachments = tuple(map(measure, entry.attachments))
    _simplify(item)
    digest = ItemDigest(xxh3_64_digest(_canonical(value)), entry.role)
    if extras != _NO_EXTRAS:
        digest.extras = extras
    if entry.calls:
        digest.calls = xxh3_64_digest(_canonical(entry.calls))
    if entry.results:
        digest.is_result = True
        if ids := [result.id for result in entry.results if result.id]:
            digest.answers, digest.unique = xxh3_64_digest(_canonical(ids)), is_unique(ids[0])
    return digest


def _strip_caching(value: Any, depth: int = 0) -> int:
    """Remove cache markers, which clients move on every turn, and return their longest lifetime."""
    caching = NO_CACHE
    if type(value) is dict:
        if not _MARKER_FIELDS.isdisjoint(value) or value.get("type") == "ephemeral":
            caching = _take_marker(value)
        value = value.get("content") or value.get("tools") or value.get("output")
    if type(value) is list and depth < 3:
        for inner in value:
            if found := _strip_caching(inner, depth + 1):
                caching = max(caching, found)
        if caching:  # Converse's markers are blocks of their own
            value[:] = [inner for inner in value if "cachePoint" not in obj(inner)]
    return caching


def _take_marker(holder: Json) -> int:
    marker = holder.pop("cache_control", None) or holder.get("cachePoint")
    if marker or holder.get("type") == "ephemeral":  # the latter is a request's own marker
        return LONG_CACHE if obj(marker or holder).get("ttl") == "1h" else SHORT_CACHE
    half_day = obj(holder.get("prompt_cache_breakpoint", holder)).get("ttl") == "12h"
    return HALF_DAY_CACHE if half_day else NO_CACHE


def _simplify(item: Json) -> None:
    """Replace a lone text block by its string, since clients switch between the two."""
    content = item.get("content")
    if type(content) is list:
        for block in content:
            if type(block) is not dict:
                continue
            if "content" in block:
                _simplify(block)
            elif len(content) == 1 and block.keys() == _TEXT_BLOCK:
                item["content"] = block["text"]
    if item.get("type") == "message":
        del item["type"]

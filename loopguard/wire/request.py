"""A request, read once. Old history is hashed, not rebuilt: only unseen items are decoded."""

from array import array
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Raw
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from loopguard.steps import Action, Happening, Said, Step
from loopguard.wire.api import Api, Entry, Offer, Result, Role, is_unique
from loopguard.wire.body import MAX_DEPTH, Body, TooMany, loads, loads_within_depth, obj, raw_items
from loopguard.wire.reading import Call

NO_CACHE, SHORT_CACHE, LONG_CACHE = 0, 1, 2
MAX_ITEMS = 100_000
_MOST_BLOCKS = 256
# No model writes this much, whatever its limit. With both, a hold fits the ledger's columns.
_MOST_OUTPUT, _MOST_CHOICES = 10**7, 10_000
# Beyond either, a request is worked on in a thread, so that other agents' streams go on.
_LARGE_BYTES, _LARGE_ITEMS = 2**20, 5_000

_canonical = msgspec.json.Encoder(order="sorted").encode
V = TypeVar("V")


class Extras(NamedTuple):
    """What only a few items have."""

    offers_tools: bool
    unbounded: str
    media: bool
    images: tuple[int, ...]
    caching: int


class Mark(msgspec.Struct, frozen=True, gc=False):
    """What is remembered of an item: no content."""

    key: bytes  # a hash of it, less what clients move about
    role: Role
    calls: bytes  # a hash of its tool calls, if it has any
    answers: bytes  # a hash of the ids that its results answer, if they have ids
    unique: bool  # those ids are unique to one conversation
    extras: Extras | None


class Piece(NamedTuple):
    """A part of the prompt outside the history: a system block, the tools, a schema."""

    key: int
    size: int
    caching: int = NO_CACHE
    offer: Offer = Offer()


class _Memo(Generic[V]):
    """Results by the hash of their input, in two generations so that old ones fall away."""

    def __init__(self, size: int) -> None:
        self.young: dict[int, V] = {}
        self._old: dict[int, V] = {}
        self._size = size

    def get(self, key: int, make: Callable[[], V]) -> V:
        value = self.young.get(key)
        if value is None:
            value = self._old.get(key) or make()
            if len(self.young) >= self._size:
                self._old, self.young = self.young, {}
            self.young[key] = value
        return value


class Reader:
    """Reads requests, and remembers the items that it has seen."""

    def __init__(self) -> None:
        self._marks: dict[str, _Memo[Mark]] = {}
        self._pieces: _Memo[Piece] = _Memo(2_000)

    def read_if_small(self, api: Api, path: str, data: bytes) -> "Request | None":
        if len(data) > _LARGE_BYTES:
            return None
        items = api.history(body := Body.parse(data))
        return None if len(items) > _LARGE_ITEMS else self._read(api, path, body, len(data), items)

    def read(self, api: Api, path: str, data: bytes) -> "Request":
        body = Body.parse(data)
        return self._read(api, path, body, len(data), api.history(body))

    def _read(self, api: Api, path: str, body: Body, size: int, items: list[Raw]) -> "Request":
        if len(items) > MAX_ITEMS:
            raise TooMany(MAX_ITEMS, "messages")
        decoded: dict[int, Entry] = {}
        memo = self._marks.get(api.name) or self._marks.setdefault(api.name, _Memo(25_000))

        def mark(index: int) -> Mark:
            def make() -> Mark:
                made, entry = _mark(api, items[index])
                if index >= len(items) - 16:  # the newest are about to be judged
                    decoded[index] = entry
                return made

            return memo.get(hashes[index], make)

        hashes = list(map(xxh3_64_intdigest, items))
        marks = [known or mark(i) for i, known in enumerate(map(memo.young.get, hashes))]
        return Request(api, path, body, size, items, marks, self._read_rest(api, body), decoded)

    def _read_rest(self, api: Api, body: Body) -> list[Piece]:
        pieces = []
        for name, value in body.fields.items():
            if name in api.prompt_fields:
                # Instructions go block by block: some clients change one on every call.
                blocks = raw_items(value) if name == api.prompt_fields[0] else None
                if not blocks or len(blocks) > _MOST_BLOCKS:
                    blocks = [value]
                pieces += [self._piece(api, name, block) for block in blocks]
            elif len(value) > MAX_DEPTH and (name != api.history_field or _is_object(value)):
                loads_within_depth(value, 1)
        return pieces

    def _piece(self, api: Api, name: str, data: Raw) -> Piece:
        def make() -> Piece:
            value = loads_within_depth(data, 1)
            offer = api.offer(value) if name == api.tools_field else Offer()
            return Piece(key, len(data), _strip_caching(value), offer)

        key = xxh3_64_intdigest(data, xxh3_64_intdigest(f"{api.name} {name}".encode()))
        return self._pieces.get(key, make)


def _is_object(value: Raw) -> bool:
    return memoryview(value)[0] == ord("{")


def _strip_caching(value: Any, depth: int = 0) -> int:
    """Remove cache markers, which clients move on every turn, and say which kind they were."""
    caching = NO_CACHE
    if isinstance(value, dict):
        marker = value.pop("cache_control", None) or value.get("cachePoint")
        if marker:
            caching = LONG_CACHE if obj(marker).get("ttl") == "1h" else SHORT_CACHE
        elif value.get("type") == "ephemeral":  # a request's own cache_control field
            caching = LONG_CACHE if value.get("ttl") == "1h" else SHORT_CACHE
        value = value.get("content") or value.get("tools")
    if isinstance(value, list) and depth < 3:
        caching = max(caching, *(_strip_caching(inner, depth + 1) for inner in value), NO_CACHE)
        value[:] = [inner for inner in value if "cachePoint" not in obj(inner)]
    return caching


def _simplify(item: dict[str, Any]) -> None:
    """One text block and a plain string are the same content."""
    content = item.get("content")
    if isinstance(content, list):
        for block in content:
            if isinstance(block, dict) and "content" in block:
                _simplify(block)
        if len(content) == 1 and obj(content[0]).keys() == {"type", "text"}:
            item["content"] = content[0]["text"]
    if item.get("type") == "message":
        del item["type"]


def _mark(api: Api, data: Raw) -> tuple[Mark, Entry]:
    value = loads_within_depth(data, 2)
    entry = api.entry(obj(value))
    caching = _strip_caching(value)
    _simplify(obj(value))
    ids = [result.id for result in entry.results if result.id]
    extras = Extras(entry.offers_tools, entry.unbounded, entry.media, tuple(entry.images), caching)
    mark = Mark(
        key=xxh3_64_digest(_canonical(value)),
        role=entry.role,
        calls=xxh3_64_digest(_canonical(entry.calls)) if entry.calls else b"",
        answers=xxh3_64_digest(_canonical(ids)) if ids else b"",
        unique=bool(ids) and is_unique(ids[0]),
        extras=extras if any(extras) else None,
    )
    return mark, entry


class Request:
    """One model call. `start` is where the conversation begins, after the system messages."""

    def __init__(
        self,
        api: Api,
        path: str,
        body: Body,
        size: int,
        items: list[Raw],
        marks: list[Mark],
        pieces: list[Piece],
        decoded: dict[int, Entry],
    ) -> None:
        self.api, self.path, self.body, self.size = api, path, body, size
        self.items, self.marks, self.pieces = items, marks, pieces
        self.options = options = api.options(body, path)
        if options.choices > _MOST_CHOICES:
            raise TooMany(_MOST_CHOICES, "choices")
        if options.limit and options.limit > _MOST_OUTPUT:
            options.limit = _MOST_OUTPUT
        self._entries = decoded
        self.start = 0
        while self.start < len(marks) and marks[self.start].role == "system":
            key = int.from_bytes(marks[self.start].key)
            pieces.append(Piece(key, len(items[self.start])))
            self.start += 1
        self._keys = memoryview(b"".join([mark.key for mark in marks]))
        self._seed = xxh3_64_intdigest(
            (self.options.previous or self.options.conversation).encode()
        )
        self.extras = [(i, mark.extras) for i, mark in enumerate(marks) if mark.extras]
        self.offer = next((piece.offer for piece in pieces if piece.offer.tools), Offer())
        self.has_tools = self.offer.tools or any(extra.offers_tools for _, extra in self.extras)

    @property
    def large(self) -> bool:
        return self.size > _LARGE_BYTES or len(self.marks) > _LARGE_ITEMS

    @property
    def stateful(self) -> bool:
        """Whether the provider holds history that the request lacks."""
        return bool(self.options.previous or self.options.conversation)

    def release(self) -> None:
        """Let go of the content, which a long stream would keep in memory. Hashes stay."""
        self.items, self.body, self._entries = [], Body({}), {}

    def chain(self, end: int | None = None) -> int:
        """A hash of the conversation up to an item."""
        stop = len(self.marks) if end is None else end
        return xxh3_64_intdigest(self._keys[self.start * 8 : stop * 8], self._seed)

    def root(self) -> int:
        """A hash of how the conversation opens."""
        end = self.start
        while end < len(self.marks) and self.marks[end].role != "assistant":
            end += 1
        return self.chain(end)

    def last_spoken(self, end: int | None = None) -> int | None:
        """The index of the last item before `end` that is no system message."""
        for index in range((len(self.marks) if end is None else end) - 1, self.start - 1, -1):
            if self.marks[index].role != "system":
                return index
        return None

    def calls_before(self, index: int) -> bytes:
        """A hash of the tool calls that the item at `index` follows."""
        while index >= 0 and not self.marks[index].calls:
            index -= 1
        return self.marks[index].calls if index >= 0 else b""

    def tail(self, end: int | None = None) -> int | None:
        """A hash of the last tool call and result before `end`, wherever they stand."""
        index = self.last_spoken(end)
        if index is None or not self.marks[index].answers:
            return None
        return xxh3_64_intdigest(self.marks[index].key + self.calls_before(index))

    def reply_starts(self, most: int) -> list[int]:
        """Where the model's latest replies begin, the last one first."""
        marks, starts = self.marks, list[int]()
        merged = self.api.splits_replies
        for index in range(len(marks) - 1, self.start - 1, -1):
            if marks[index].role == "assistant" and not (
                merged and index and marks[index - 1].role == "assistant"
            ):
                starts.append(index)
                if len(starts) == most:
                    break
        return starts

    def entry(self, index: int) -> Entry:
        return self._entries.get(index) or self.api.entry(obj(loads(self.items[index])))

    def first_call(self, start: int) -> Call | None:
        """The first tool call in the reply that begins at `start`."""
        for index in range(start, len(self.marks)):
            if self.marks[index].role != "assistant":
                break
            if self.marks[index].calls:
                return self.entry(index).calls[0]
        return None

    def piece_keys(self) -> bytes:
        return array("Q", [piece.key for piece in self.pieces]).tobytes()

    def prompt(self, most: int) -> str:
        """The text of a request without history: its end, where the varying part tends to be."""
        texts = (text for i in range(len(self.items)) for text in self.entry(i).texts)
        return "\n".join(texts)[-most:]

    def happenings(self, start: int = 0, before: Entry | None = None) -> list[Happening]:
        """Steps and user messages from an item on. `before` is a reply that the request lacks."""
        entries = [self.entry(index) for index in range(start, len(self.items))]
        merged = self.api.splits_replies
        return happenings([before, *entries] if before else entries, merged)


def happenings(entries: list[Entry], merged: bool = False) -> list[Happening]:
    """Pair calls with results. With `merged`, a reply may be several entries in a row."""
    found: list[Happening] = []
    reply: Entry | None = None
    said: list[Said] = []

    def close() -> None:
        if reply is not None:
            found.append(Step("\n".join(reply.texts), _pair(reply.calls, reply.results)))
        found.extend(said)
        said.clear()

    for entry in entries:
        if entry.role == "user":
            if reply is not None:
                reply.results += entry.results
            said += [Said(text) for text in entry.texts if text]
        elif entry.role == "assistant":
            answered = reply is None or reply.results or said
            if reply is None or answered or not merged or (reply.texts and entry.texts):
                close()
                reply = Entry("assistant")
            reply.texts += entry.texts
            reply.calls += entry.calls
    close()
    return found


def _pair(calls: list[Call], results: list[Result]) -> tuple[Action, ...]:
    waiting: dict[str, list[Result]] = {}
    for result in reversed(results):
        waiting.setdefault(result.id or result.name, []).append(result)
        if result.id and result.name:
            waiting.setdefault(result.name, []).append(result)
    actions = []
    for call in calls:
        # Without ids, results follow their calls by name and order.
        match = waiting.get(call.id) or waiting.get(call.name) or waiting.get("")
        result = match.pop() if match else Result("", "", "")
        actions.append(Action(call.name, call.arguments, result.text, result.failed))
    return tuple(actions)

"""One model call as it was read: its options, and its history as raw items with their digests."""

from array import array
from typing import NamedTuple

import msgspec
from msgspec import Raw
from xxhash import xxh3_64_intdigest

from loopguard.steps import ThreadItem
from loopguard.wire.apis.base import Api, ConversationApi, Entry, Offer, Role
from loopguard.wire.body import Body, TooMany, loads, obj
from loopguard.wire.media import Media
from loopguard.wire.pairing import thread_items
from loopguard.wire.response import ToolCall

NO_CACHE, SHORT_CACHE, LONG_CACHE, HALF_DAY_CACHE = range(4)
# No model writes this much, whatever its limit. With both, a hold fits the ledger's columns.
_MAX_OUTPUT, _MAX_CHOICES = 10**7, 10_000
# Beyond either, a request is worked on in a thread, so that other agents' streams go on.
LARGE_BYTES, LARGE_ITEMS = 2**20, 5_000


class Extras(NamedTuple):
    """The facts about an item that few items have, kept apart to save memory."""

    offers_tools: bool
    unbounded: str
    media: bool
    caching: int
    attachments: tuple[Media, ...]
    loads_tools: bool
    structured: bool
    side: bool
    edited: bool


class ItemDigest(msgspec.Struct, frozen=True, gc=False):
    """What is remembered of a history item between requests. It has none of the content."""

    key: bytes  # a hash of it, without the cache markers that clients move
    role: Role
    calls: bytes  # a hash of its tool calls, if it has any
    answers: bytes  # a hash of the ids that its results answer, if they have ids
    is_result: bool
    unique: bool  # those ids are unique to one conversation
    extras: Extras | None


class Piece(NamedTuple):
    """A part of the prompt outside the history: a system block, the tools, a schema."""

    key: int
    size: int
    caching: int = NO_CACHE
    offer: Offer = Offer()


class Request:
    """One model call. `start` is where the conversation begins, after the system messages."""

    def __init__(
        self,
        api: Api,
        path: str,
        body: Body,
        size: int,
        items: list[Raw],
        marks: list[ItemDigest],
        pieces: list[Piece],
        decoded: dict[int, Entry],
    ) -> None:
        self.api, self.path, self.body, self.size = api, path, body, size
        self.items, self.marks, self.pieces = items, marks, pieces
        self.options = options = api.options(body, path)
        if options.choices > _MAX_CHOICES:
            raise TooMany(_MAX_CHOICES, "choices")
        if options.limit and options.limit > _MAX_OUTPUT:
            options.limit = _MAX_OUTPUT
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
        self.has_tools = self.offer.tools or options.stored_settings
        for index, extra in self.extras:
            self.has_tools |= extra.offers_tools
            options.structured |= extra.structured
            options.side |= extra.side and index == len(marks) - 1

    @property
    def large(self) -> bool:
        return self.size > LARGE_BYTES or len(self.marks) > LARGE_ITEMS

    @property
    def limitable(self) -> bool:
        """Whether an output limit can be set on this request."""
        return self.api.limitable and self.options.limitable

    @property
    def can_disable_tools(self) -> bool:
        in_api = isinstance(self.api, ConversationApi) and self.api.can_disable_tools
        return in_api and self.options.can_disable_tools

    @property
    def countable(self) -> bool:
        """Whether the provider can count this request's tokens for free."""
        return self.api.countable and self.options.countable

    @property
    def needs_whole_reply(self) -> bool:
        """Whether the meter must decode every event, since the next request will lack the calls."""
        return self.options.stored and self.api.streams_calls_in_pieces

    @property
    def follows_own_reply(self) -> bool:
        """Whether it continues from a reply that we made up, which no provider has stored."""
        return self.options.previous.startswith(self.api.new_reply_id(""))

    @property
    def has_media(self) -> bool:
        return any(extra.media for _, extra in self.extras)

    @property
    def stateful(self) -> bool:
        """Whether the provider holds history that the request lacks."""
        return bool(self.options.previous or self.options.conversation)

    def release(self) -> None:
        """Free the content, which a long stream would keep in memory. The hashes stay."""
        self.items, self.body, self._entries = [], Body({}), {}

    def chain(self, end: int | None = None) -> int:
        """Return a hash of the conversation up to an item."""
        stop = len(self.marks) if end is None else end
        return xxh3_64_intdigest(self._keys[self.start * 8 : stop * 8], self._seed)

    def outline(self, end: int | None = None) -> int:
        """Like `chain`, but without the text of results, which some clients blank out later."""
        keys = [b"-" if mark.is_result else mark.key for mark in self.marks[self.start : end]]
        return xxh3_64_intdigest(b"".join(keys), self._seed)

    def root(self) -> int:
        """Return a hash of the conversation up to the model's first reply."""
        end = self.start
        while end < len(self.marks) and self.marks[end].role != "assistant":
            end += 1
        return self.chain(end)

    def last_spoken(self, end: int | None = None) -> int | None:
        """Return the index of the last item before `end` that is not a system message."""
        for index in range((len(self.marks) if end is None else end) - 1, self.start - 1, -1):
            if self.marks[index].role != "system":
                return index
        return None

    def calls_before(self, index: int) -> bytes:
        """Return a hash of the tool calls that the item at `index` follows."""
        while index >= 0 and not self.marks[index].calls:
            index -= 1
        return self.marks[index].calls if index >= 0 else b""

    def tail(self, end: int | None = None) -> int | None:
        """Return a hash of the last tool call and result before `end`, wherever they stand."""
        index = self.last_spoken(end)
        if index is None or not self.marks[index].answers:
            return None
        return xxh3_64_intdigest(self.marks[index].key + self.calls_before(index))

    def reply_starts(self, most: int) -> list[int]:
        """Return where the model's latest replies begin, the last one first."""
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

    def first_call(self, start: int) -> ToolCall | None:
        """Return the first tool call in the reply that begins at `start`."""
        for index in range(start, len(self.marks)):
            if self.marks[index].role != "assistant":
                break
            if self.marks[index].calls:
                return self.entry(index).calls[0]
        return None

    def piece_keys(self) -> bytes:
        return array("Q", [piece.key for piece in self.pieces]).tobytes()

    def prompt(self, most: int) -> str:
        """Return the last `most` characters of the request's text, which vary the most."""
        texts = (text for i in range(len(self.items)) for text in self.entry(i).texts)
        return "\n".join(texts)[-most:]

    def thread_items(self, start: int = 0, before: Entry | None = None) -> list[ThreadItem]:
        """Return the steps and user messages from `start` on. `before` is a stored reply."""
        entries = [self.entry(index) for index in range(start, len(self.items))]
        merged = self.api.splits_replies
        return thread_items([before, *entries] if before else entries, merged)

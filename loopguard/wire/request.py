"""One model call as it was read: its options, and its history as raw items with their digests."""

from array import array
from itertools import compress, islice
from operator import attrgetter

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from loopguard.steps import ThreadItem
from loopguard.wire.apis.base import (
    NO_CACHE,
    Api,
    ConversationApi,
    Entry,
    Extras,
    Offer,
    Options,
    Role,
)
from loopguard.wire.body import Body, loads, obj, objects, string
from loopguard.wire.pairing import thread_items
from loopguard.wire.response import ToolCall

# Beyond either, a request is worked on in a thread, so that other agents' streams go on.
LARGE_BYTES, LARGE_ITEMS = 2**20, 5_000
_NO_OFFER = Offer()
# With `map`, these go through a long history in C.
_key_of, _extras_of = attrgetter("key"), attrgetter("extras")


class ItemDigest(Struct, gc=False):
    """What is remembered of a history item between requests. It has none of the content."""

    key: bytes  # a hash of it, without the cache markers that clients move
    role: Role
    calls: bytes = b""  # a hash of its tool calls, if it has any
    answers: bytes = b""  # a hash of the ids that its results answer, if they have ids
    is_result: bool = False
    unique: bool = False  # those ids are unique to one conversation
    extras: Extras | None = None


class Piece(Struct, frozen=True, gc=False):
    """A part of the prompt outside the conversation: a system block, the tools, a schema."""

    key: int
    size: int
    caching: int = NO_CACHE
    offer: Offer = _NO_OFFER


class Request:
    """One model call. Each of the history's `items` has its digest at the same index."""

    def __init__(
        self,
        api: Api,
        path: str,
        body: Body,
        size: int,
        options: Options,
        items: list[Raw],
        digests: list[ItemDigest],
        pieces: list[Piece],
        decoded: dict[int, Entry],
    ) -> None:
        self.api, self.path, self.body, self.size = api, path, body, size
        self.options, self.items, self.digests, self.pieces = options, items, digests, pieces
        self._entries = decoded
        self.large = size > LARGE_BYTES or len(digests) > LARGE_ITEMS
        self.limitable = api.limitable and options.limitable  # an output limit can be set
        self.countable = api.countable and options.countable  # the provider counts it for free
        stored = options.previous or options.conversation
        self.stateful = bool(stored)  # the provider holds history that the request lacks

        self.start = 0  # of the conversation, after the system messages
        for digest in digests:
            if digest.role != "system":
                break
            pieces.append(Piece(int.from_bytes(digest.key), len(items[self.start])))
            self.start += 1
        self._keys = memoryview(b"".join(map(_key_of, digests)))
        self._seed = xxh3_64_intdigest(stored.encode())
        self._chain = xxh3_64_intdigest(self._keys[self.start * 8 :], self._seed)
        self._piece_keys = array("Q", map(_key_of, pieces)).tobytes()
        extras = list(map(_extras_of, digests))
        self.extras: list[tuple[int, Extras]] = list(compress(enumerate(extras), extras))
        self._sum_up()

    def _sum_up(self) -> None:
        """Gather what the pieces and the items say about the request as a whole."""
        options = self.options
        self.offer = _NO_OFFER
        self.caching = NO_CACHE  # the longest lifetime that a cache marker asks for
        for piece in reversed(self.pieces):  # so that the first piece with tools gives the offer
            self.caching = max(self.caching, piece.caching)
            if piece.offer.tools:
                self.offer = piece.offer
        self.has_tools = self.offer.tools or options.stored_settings
        self.has_media = False
        for index, extra in self.extras:
            self.caching = max(self.caching, extra.caching)
            self.has_tools |= extra.offers_tools
            self.has_media |= extra.media
            options.structured |= extra.structured
            options.side |= extra.side and index == len(self.digests) - 1

    @property
    def can_disable_tools(self) -> bool:
        in_api = isinstance(self.api, ConversationApi) and self.api.can_disable_tools
        return in_api and self.options.can_disable_tools

    @property
    def needs_whole_reply(self) -> bool:
        """Whether the meter must decode every event, since the next request will lack the calls."""
        return self.options.stored and self.api.streams_calls_in_pieces

    @property
    def follows_own_reply(self) -> bool:
        """Whether it continues from a reply that we made up, which no provider has stored."""
        return self.options.previous.startswith(self.api.own_id_prefix)

    def other_models(self) -> list[str]:
        """Return the fallbacks and advisors that it names. "" is one that the provider picks."""
        body = self.body
        models = [fallback.model for fallback in self.options.fallbacks]
        if not models and body.get("fallbacks"):
            models.append("")
        models += self.options.alternatives
        if self.offer.hosted:
            for tool in objects(body.get("tools")):
                if string(tool.get("type")).startswith("advisor"):
                    models.append(string(tool.get("model")))
        return models

    def release(self) -> None:
        """Free the content, which a long stream would keep in memory. The hashes stay."""
        self.items, self.body, self._entries = [], Body({}), {}

    def chain(self, end: int | None = None) -> int:
        """Return a hash of the conversation up to an item."""
        if end is None:
            return self._chain
        return xxh3_64_intdigest(self._keys[self.start * 8 : end * 8], self._seed)

    def outline(self, end: int | None = None) -> int:
        """Like `chain`, but without the text of results, which some clients blank out later."""
        keys = [
            b"-" if digest.is_result else digest.key for digest in self.digests[self.start : end]
        ]
        return xxh3_64_intdigest(b"".join(keys), self._seed)

    def root(self) -> int:
        """Return a hash of the conversation up to the model's first reply."""
        for index, digest in enumerate(self.digests):
            if digest.role == "assistant":
                return self.chain(index)
        return self.chain()

    def last_spoken(self, end: int | None = None) -> int | None:
        """Return the index of the last item before `end` that is not a system message."""
        index = (len(self.digests) if end is None else end) - 1
        while index >= self.start:
            if self.digests[index].role != "system":
                return index
            index -= 1
        return None

    def calls_before(self, index: int) -> bytes:
        """Return a hash of the tool calls that the item at `index` follows."""
        for at in range(index, -1, -1):
            if calls := self.digests[at].calls:
                return calls
        return b""

    def tail(self, end: int | None = None) -> int | None:
        """Return a hash of the last tool call and result before `end`, wherever they stand."""
        index = self.last_spoken(end)
        if index is None or not self.digests[index].answers:
            return None
        return xxh3_64_intdigest(self.digests[index].key + self.calls_before(index))

    def reply_starts(self, most: int) -> list[int]:
        """Return where the model's latest replies begin, the last one first."""
        digests = self.digests
        found = (at for at in reversed(range(len(digests))) if digests[at].role == "assistant")
        if self.api.splits_replies:
            found = (at for at in found if at == 0 or digests[at - 1].role != "assistant")
        return list(islice(found, most))

    def entry(self, index: int) -> Entry:
        """Return an item's content, decoding it unless the parser has just done so."""
        return self._entries.get(index) or self.api.entry(obj(loads(self.items[index])))

    def first_call(self, start: int) -> ToolCall | None:
        """Return the first tool call in the reply that begins at `start`."""
        for index in range(start, len(self.digests)):
            if self.digests[index].role != "assistant":
                break
            if self.digests[index].calls:
                return self.entry(index).calls[0]
        return None

    def piece_keys(self) -> bytes:
        """Return the hashes of the instructions and the tools, eight bytes for each piece."""
        return self._piece_keys

    def prompt(self, most: int) -> str:
        """Return the last `most` characters of the request's text, which vary the most."""
        texts = (text for i in range(len(self.items)) for text in self.entry(i).texts)
        return "\n".join(texts)[-most:]

    def thread_items(self, start: int = 0, before: Entry | None = None) -> list[ThreadItem]:
        """Return the steps and user messages from `start` on. `before` is a stored reply."""
        entries = map(self.entry, range(start, len(self.items)))
        return thread_items([before, *entries] if before else entries, self.api.splits_replies)

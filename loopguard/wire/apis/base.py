"""What each API's module provides. Nothing outside `wire` knows an API's field names."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from enum import Enum, auto
from functools import cached_property
from typing import Any, Literal, NamedTuple

import xxhash
from msgspec import Raw, Struct, field

from loopguard.wire.body import Body, Json, count, encode, obj, objects, raw_items, string
from loopguard.wire.framing import SSE, Framing
from loopguard.wire.media import Attachment, Media
from loopguard.wire.output import OutputPattern
from loopguard.wire.response import ResponseSummary, ToolCall
from loopguard.wire.tail import StreamTail

Role = Literal["user", "assistant", "system"]
# Reasons that a call has no bound, where the bound treats them apart from the rest.
SERVER_TOOLS, STORED_ITEMS = "server tools", "stored items"
MEDIA_BY_REFERENCE = "media by reference"
SERVER_AGENTS, CONTINUED_REPLY = "server-side agents", "continued reply"
# Begins every text that LoopGuard adds to a request or a reply.
OWN_PREFIX = "[LoopGuard]"
# Anthropic's smallest thinking budget. The output limit has to be above the budget.
MIN_THINKING = 1_024
# The lifetimes that a cache marker can ask for, shortest first.
NO_CACHE, SHORT_CACHE, LONG_CACHE, HALF_DAY_CACHE = range(4)

_RUNS = re.compile(r"[A-Za-z0-9]{9,}")


class ToolResult(NamedTuple):
    id: str
    name: str
    text: str
    failed: bool = False


class Fallback(NamedTuple):
    """A model that the provider tries if the one before it declines."""

    model: str
    limit: int | None
    tier: str


class Extras(Struct, gc=False):
    """The facts about an item that few items have. They hold none of its content."""

    offers_tools: bool = False
    loads_tools: bool = False  # it refers to deferred tools, whose definitions then count
    unbounded: str = ""  # why its bytes do not bound its tokens
    structured: bool = False  # it asks for replies in JSON
    side: bool = False  # as the last item, it makes the request a side call
    edited: bool = False  # a reply that we cut or extended, which may need `Api.repair`
    media: bool = False
    # The parser fills in these two.
    attachments: tuple[Media, ...] = ()
    caching: int = NO_CACHE


class Entry(Struct):
    """One item of a conversation. Tool results are in the user's role."""

    role: Role
    texts: list[str] = []
    calls: list[ToolCall] = []
    results: list[ToolResult] = []
    attachments: list[Attachment] = []
    extras: Extras = field(default_factory=Extras)

    def add_media(self, source: str, *, inline: bool, image: bool, detail: str = "") -> str:
        """Record a picture, sound or file, and return the text that stands for it."""
        self.extras.media = True
        if not inline:
            self.extras.unbounded = MEDIA_BY_REFERENCE
        if inline or image:
            self.attachments.append(Attachment(source if inline else "", image, detail.lower()))
        return f"[media {xxhash.xxh3_64_hexdigest(source.encode(errors='replace'))}]"


class Offer(NamedTuple):
    """The tools of a request."""

    tools: bool = False
    hosted: bool = False  # the provider runs some itself, so their cost has no bound
    built_in: int = 0  # how many the provider describes to the model in words of its own
    deferred_bytes: int = 0  # of definitions that cost nothing until they are loaded
    searches_tools: bool = False  # the provider can load deferred tools during the call
    hosted_without_tools: bool = False  # its own tools still run after `disable_tools`


class Options(Struct):
    """What a request asks for, beside its conversation."""

    model: str
    stream: bool = False
    limit: int | None = None
    choices: int = 1
    thinking: int = 0  # a budget that the output limit has to exceed
    tier: str = ""
    structured: bool = False  # the reply must be JSON, so we cannot add a line to it
    previous: str = ""  # a stored reply that this request continues
    conversation: str = ""  # a stored conversation that it adds to
    stored: bool = False  # the reply can be continued or fetched by its id
    background: bool = False
    unbounded: str = ""
    session: str = ""  # the client's own id, where the body has one
    side: bool = False  # not a turn of the conversation: a compaction, or the rest of a reply
    # Each is false if the API has the feature and the provider would refuse it on this request.
    limitable: bool = True
    countable: bool = True
    can_disable_tools: bool = True
    # The provider holds the instructions and tools too, and no setting but the limit may change.
    stored_settings: bool = False
    fallbacks: tuple[Fallback, ...] = ()  # each that is tried can be billed
    alternatives: tuple[str, ...] = ()  # models that may answer instead; only that one is billed
    region: str = ""  # where the model is to run, if that changes the price
    media_detail: str = ""  # the resolution for attachments that name none
    uploads: tuple[Media, ...] = ()  # the files of a multipart request


class OwnReply(NamedTuple):
    content_type: str
    body: bytes


class RouteKind(Enum):
    MODEL = auto()  # metered and capped
    COUNT = auto()  # free, but its history needs our notes
    FETCH = auto()  # reads a stored reply, maybe the usage of a background call
    UNMETERED = auto()  # spends, in units that we cannot read
    UNKNOWN = auto()  # spends if its body names a model
    FREE = auto()


class RouteRule(NamedTuple):
    """One line of a module's `ROUTES`. `when` gets the request's body and headers."""

    pattern: str  # searched for in the decoded path, in any letter case
    kind: RouteKind
    api: "Api | None" = None
    method: str = "POST"  # stands for PUT and PATCH too
    when: Callable[[bytes, Mapping[str, str]], bool] | None = None


class Api(ABC):
    """The format of a route that costs tokens. Those with a conversation are `ConversationApi`."""

    name: str
    key_header = "authorization"
    required_headers: tuple[tuple[str, str], ...] = ()  # beside the key, for a request of our own
    own_id_prefix = "loopguard_"
    history_field = ""
    # Fields beside the history that the model reads. The first holds the instructions.
    prompt_fields: tuple[str, ...] = ()
    tools_fields: tuple[str, ...] = ("tools",)
    generates = False  # whether it bills output
    splits_replies = False  # whether one reply becomes several items of the history
    calls_lack_ids = False
    caches_unasked = True  # the provider caches prompts that carry no marker
    streams_calls_in_pieces = False  # no event of a stream has a whole call
    framing: Framing = SSE
    event_type_field = "type"
    # The meter decodes only the events that match, unless it is asked for more.
    usage_pattern = re.compile(rb"")
    output_pattern = OutputPattern()
    streams_arrays = False  # whether a stream can also come as one JSON array
    opening_events: tuple[str, ...] = ()  # the types that come before any output

    def parse(self, data: bytes) -> Body:
        """Return a request's fields, or raise `BadRequest`."""
        return Body.parse(data)

    @abstractmethod
    def options(self, body: Body, path: str) -> Options:
        """Read a request's options. `body` may lack the fields in `bulky_fields`."""

    @cached_property
    def bulky_fields(self) -> dict[str, None]:
        """The fields that hold the history, the instructions and the tools."""
        return dict.fromkeys((self.history_field, *self.prompt_fields[:1], *self.tools_fields))

    @abstractmethod
    def read(self, reply: Json, summary: ResponseSummary) -> None:
        """Fill in `summary` from a whole reply."""

    @abstractmethod
    def error(self, status: int, code: str, message: str) -> Json:
        """Return the body of an error, in the shape that this API's clients read."""

    def error_headers(self, status: int) -> list[tuple[str, str]]:
        return []

    def read_event(self, event: Json, summary: ResponseSummary) -> None:
        self.read(event, summary)

    def is_opening(self, event: Json) -> bool:
        """Whether an event is one of those that come before any output."""
        return event.get(self.event_type_field) in self.opening_events

    def error_in(self, event: Json) -> Any:
        """Return the error that a successful reply or one of its events reports, if any."""
        inner = obj(event.get("response")) or event
        return inner.get("error") or (inner if inner.get("type") == "error" else None)

    def has_output(self, event: Json) -> bool:
        """Whether a reply or event that reports an error holds output too."""
        inner = obj(event.get("response")) or event
        return any(map(inner.get, ("output", "choices", "candidates")))

    def history(self, body: Body) -> list[Raw]:
        return raw_items(body.fields.get(self.history_field)) or []

    def set_history(self, body: Body, items: list[Raw]) -> None:
        body.set(self.history_field, to=items)

    def entry(self, item: Json) -> Entry:
        """Read one item of the history."""
        return Entry("user")

    def offer(self, tools: Any) -> Offer:
        """Read the value of one of the `tools_fields`."""
        return Offer(bool(tools))

    def with_note(self, item: Raw, place: int, text: str, model: str) -> list[Raw]:
        """Return the items that replace `item`, so that a note follows it."""
        return [item]

    def set_limit(self, body: Body, limit: int, provider: str) -> None:
        """Apply an output limit. Called only if the route has one (`limitable`)."""
        raise NotImplementedError

    @cached_property
    def limitable(self) -> bool:
        return type(self).set_limit is not Api.set_limit

    def enforce_limit(self, body: Body, provider: str) -> None:
        """Restate the request's own output limit, if this provider would ignore it as it is."""
        return

    def ask_usage(self, body: Body, provider: str) -> bool:
        """Make a stream report its usage. Returns whether that adds an event to be hidden."""
        return False

    def only_usage(self, event: Json) -> bool:
        """Whether this is the event that `ask_usage` added."""
        return False

    def new_tail(self, model: str) -> StreamTail:
        """Return the state for rewriting one stream. Called only if `can_end_early`."""
        raise NotImplementedError

    @cached_property
    def can_end_early(self) -> bool:
        return type(self).new_tail is not Api.new_tail

    def new_reply_id(self, token: str) -> str:
        """Return an id for a reply of our own."""
        return self.own_id_prefix + token

    def repair(self, items: list[Raw], index: int) -> dict[int, Raw | None]:
        """Undo what a provider would refuse in a reply that we edited (`Extras.edited`).

        Returns replacements for items of the history, by index. None removes an item.
        """
        return {}

    def count_request(self, body: Body, path: str) -> str | None:
        """Turn `body` into a request for the free token count, and return that route's path."""
        return None

    @cached_property
    def countable(self) -> bool:
        return type(self).count_request is not Api.count_request

    def counted(self, reply: Any) -> int:
        """Return the number of tokens in the reply to `count_request`."""
        return count(obj(reply).get("input_tokens"))


class ConversationApi(Api):
    """An API whose requests hold a conversation, to which we can add notes and replies."""

    generates = True
    can_disable_tools = True
    can_question = False  # whether it has `question`

    @abstractmethod
    def with_note(self, item: Raw, place: int, text: str, model: str) -> list[Raw]: ...

    def note_place(self, item: Json, before: Json) -> int | None:
        """Return where a note goes in the last item, or None if the provider would refuse one.

        `before` is the item before it. `with_note` gets the result as its `place`.
        """
        return 0

    def set_thinking(self, body: Body, budget: int) -> None:
        """Lower the budget that `Options.thinking` reported."""
        raise NotImplementedError

    def disable_tools(self, body: Body, provider: str = "") -> None:
        """Make the model answer without calling a tool. Called only if `can_disable_tools`."""
        raise NotImplementedError

    def resend_error(self, message: str) -> tuple[int, Json]:
        """Return the status and body that make a client resend without `stored_settings`."""
        raise NotImplementedError

    def question(self, model: str, system: str, user: str, limit: int) -> tuple[str, Json]:
        """Return the route, after the API's root, and the body of a request of our own."""
        raise NotImplementedError

    def answer_calls(self, body: Body, calls: list[ToolCall], text: str) -> None:
        """Give the provider results for calls that it remembers and the agent never saw."""
        raise NotImplementedError

    def continue_from(self, body: Body, reply_id: str) -> None:
        """Name another stored reply as the one that this request follows."""
        raise NotImplementedError

    def build_reply(self, text: str, reply_id: str, body: Body, path: str) -> OwnReply:
        """Return a reply of our own to this request, streamed if it asked for a stream."""
        options, framing = self.options(body, path), self.framing
        if options.stream:
            events = self.own_events(text, reply_id, options.model, body)
            return OwnReply(framing.content_type, framing.join(events) + framing.terminator)
        return OwnReply("application/json", encode(self.own_reply(text, reply_id, options.model)))

    @abstractmethod
    def own_reply(self, text: str, reply_id: str, model: str) -> Json:
        """Return a whole reply that says `text` and used no tokens."""

    def own_events(self, text: str, reply_id: str, model: str, body: Body) -> list[Json]:
        """Return the same reply as the events of a stream."""
        return self.new_tail(model).end_early(text, None, reply_id)

    @abstractmethod
    def add_line(self, reply: Json, line: str) -> None:
        """Add to the end of a whole reply's text."""

    def all_calls(self, reply: Json) -> list[ToolCall]:
        """Return every tool call in a whole reply, in all its choices."""
        summary = ResponseSummary()
        self.read(reply, summary)
        return summary.calls

    @abstractmethod
    def drop_calls(self, reply: Json, only_cut: bool = False) -> None:
        """Remove every tool call, or with `only_cut` the one that an output limit cut off."""

    def keep_alive_bytes(self, path: str, codex: bool) -> bytes:
        """Return bytes that keep a client waiting, and may be repeated before the first event."""
        return self.framing.frame(self.new_tail("").keep_alive())

    def thought_bytes(self, path: str, text: str) -> bytes:
        """Return events that show a passing thought, or nothing if this API has none."""
        return self.framing.join(events) if (events := self.new_tail("").thought(text)) else b""


def deferred_bytes(tools: list[Json]) -> int:
    """Return the size of the tool definitions that enter the prompt only once they are loaded."""
    return sum(len(encode(tool)) for tool in tools if tool.get("defer_loading"))


def alternatives(body: Body) -> tuple[str, ...]:
    """Return OpenRouter's `models`, which it takes in every API. "" is one that it would pick."""
    if not (given := body.get("models")):
        return ()
    return tuple(map(string, given)) if isinstance(given, list) else ("",)


def ends_in_own_block(content: Any) -> bool:
    """Whether a reply's last block has text of ours, after others that we may have cut."""
    blocks = objects(content)
    return len(blocks) > 1 and OWN_PREFIX in string(blocks[-1].get("text"))


def is_unique(call_id: str) -> bool:
    """Whether an id is random. Counters, such as "call_1" or "functions.bash:0", recur."""
    for run in _RUNS.findall(call_id):
        if len(set(run)) >= 6 and not (run.isalpha() and run.islower()):
            return True
    return False

"""OpenAI Responses, with stored history, background calls and compaction."""

import re
import secrets
import time
from collections.abc import Mapping
from typing import Any

from msgspec import Raw

from loopguard.wire.apis import openai
from loopguard.wire.apis.base import (
    OWN_PREFIX,
    SERVER_AGENTS,
    SERVER_TOOLS,
    STORED_ITEMS,
    ConversationApi,
    Entry,
    Extras,
    Offer,
    Options,
    OwnReply,
    RouteKind,
    RouteRule,
    ToolResult,
    deferred_bytes,
)
from loopguard.wire.body import (
    Body,
    Json,
    as_text,
    count,
    encode,
    loads,
    number,
    obj,
    objects,
    raw,
    raw_items,
    string,
)
from loopguard.wire.framing import NAMED_SSE
from loopguard.wire.output import STRING, OutputPattern
from loopguard.wire.response import ResponseSummary, ToolCall, Usage
from loopguard.wire.tail import EventKind, StreamTail, paragraph

_CLIENT_TOOLS = ("function", "custom", "namespace")
_BUILT_IN_TOOLS = ("local_shell", "shell", "apply_patch", "computer", "computer_use_preview")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_ARGUMENT_FIELDS = ("arguments", "input", "action", "actions", "operation")
_BLANK_PICTURE = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
_OWN_MESSAGE = "msg_loopguard"  # begins the id of a message that we made up
_MAX_TEXT = 2**20  # of an unfinished message, kept so that the message can be closed
_COUNTED = ("model", "input", "instructions", "tools", "tool_choice", "text", "reasoning")


def _runs_at_provider(item: Json) -> bool:
    """Whether the provider runs this tool or call. Most such calls have no call_id at all."""
    return (
        item.get("execution") == "server"
        or item.get("type") in ("clock_call", "clock_call_output", "program_output")
        or "container" in string(obj(item.get("environment")).get("type"))
    )


def _result_item(call: ToolCall, text: str) -> Json:
    """Return a call's result in the shape that its kind requires, with `text` if it has room."""
    shapes: dict[str, Json] = {
        "shell_call": {
            "output": [{"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 1}}]
        },
        "local_shell_call": {"id": call.id, "output": text},
        "apply_patch_call": {"status": "failed", "output": text},
        "computer_call": {"output": {"type": "computer_screenshot", "image_url": _BLANK_PICTURE}},
        "tool_search_call": {"type": "tool_search_output", "execution": "client", "tools": []},
    }
    head = {"type": f"{call.kind}_output", "call_id": call.id}
    return head | shapes.get(call.kind, {"output": text})


def _user_message(text: str) -> Json:
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def _is_structured(text_options: Any) -> bool:
    return bool(obj(obj(text_options).get("format")).get("type", "text") != "text")


def _settings_entry(item: Json) -> Entry:
    """Read an item that changes the tools or the format from here on."""
    tools = item.get("tools")
    if isinstance(tools, dict):
        changes = objects(tools.get("add")) + objects(tools.get("replace"))
        tools = [obj(change.get("definition")) or {"type": "function"} for change in changes]
    offer = _offer(tools)
    extras = Extras(
        offers_tools=offer.tools,
        unbounded=SERVER_TOOLS if offer.hosted else "",
        structured=_is_structured(item.get("text")),
    )
    return Entry("system", extras=extras)


def _call(item: Json) -> ToolCall | None:
    """Return the item as a call, if it is one that the agent is to run.

    An `mcp_approval_request` is not: the client answers it, and approval rules leave it alone.
    """
    kind = string(item.get("type"))
    if not (kind.endswith("_call") and item.get("call_id")) or _runs_at_provider(item):
        return None
    arguments = next((item[name] for name in _ARGUMENT_FIELDS if name in item), None)
    return ToolCall(
        string(item["call_id"]), string(item.get("name")) or kind, as_text(arguments), kind
    )


def _offer(tools: Any) -> Offer:
    hosted, built_in = False, 0
    for tool in objects(tools):
        kind = tool.get("type")
        at_client = kind in _BUILT_IN_TOOLS or tool.get("execution") == "client"
        if at_client and not _runs_at_provider(tool):
            built_in += 1
        elif kind not in _CLIENT_TOOLS:
            hosted = True
    listed = objects(tools)
    searches = any(
        t.get("type") == "tool_search" and t.get("execution") != "client" for t in listed
    )
    in_namespaces = [inner for tool in listed for inner in objects(tool.get("tools"))]
    return Offer(bool(tools), hosted, built_in, deferred_bytes(listed + in_namespaces), searches)


def _text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _message_events(item: Json, index: int) -> list[Json]:
    """Return the six events that stream a message's last part."""
    part, last = item["content"][-1], len(item["content"]) - 1
    at = {"item_id": item.get("id"), "output_index": index, "content_index": last}
    opened = {**item, "status": "in_progress", "content": []}
    return [
        {"type": "response.output_item.added", "output_index": index, "item": opened},
        {"type": "response.content_part.added", **at, "part": {**part, "text": ""}},
        {"type": "response.output_text.delta", **at, "delta": part["text"], "logprobs": []},
        {"type": "response.output_text.done", **at, "text": part["text"], "logprobs": []},
        {"type": "response.content_part.done", **at, "part": part},
        {"type": "response.output_item.done", "output_index": index, "item": item},
    ]


def _new_message(text: str) -> Json:
    head = {"id": _OWN_MESSAGE + secrets.token_hex(12), "type": "message", "role": "assistant"}
    return {**head, "status": "completed", "content": [_text_part(text)]}


def _extend(item: Json, line: str) -> bool:
    """Add a line to a message item's last text. Returns False if it has no text."""
    parts = objects(item.get("content"))
    if item.get("type") != "message" or not parts or parts[-1].get("type") != "output_text":
        return False
    parts[-1]["text"] = string(parts[-1].get("text")) + paragraph(True, line)
    return True


def _deltas(events: str) -> tuple[str, str]:
    """Return patterns for the output in some `*.delta` events, with its type before or after it."""
    kind = rf'"response\.{events}\.delta"'
    return rf'{kind}[^\n]*?"delta": <string>', rf'"delta": (?={STRING}[^\n]*?{kind})<string>'


def _empty_response(reply_id: str, model: str) -> Json:
    return {
        "id": reply_id,
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "status": "in_progress",
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": None,
    }


def _completed(response: Json, output: list[Json], usage: Usage) -> Json:
    cache = {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}
    counts = {
        "input_tokens": usage.input,
        "input_tokens_details": cache,
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.input + usage.output,
    }
    return {**response, "status": "completed", "output": output, "usage": counts}


def _without_calls(output: list[Json], only_cut: bool) -> list[Json]:
    """Return the items before the first call, or before a last item that is a call."""
    start = max(len(output) - 1, 0) if only_cut else 0
    end = next((at for at in range(start, len(output)) if _call(output[at])), None)
    if end is None:
        return output
    # A reasoning item is refused without the item that it led to.
    while end and output[end - 1].get("type") == "reasoning":
        end -= 1
    return output[:end]


class Compaction(openai.OpenAi):
    """`/responses/compact`: reads like a Responses call, and takes no output limit."""

    name = "openai-compaction"
    history_field = "input"
    prompt_fields = ("instructions", "tools", "text", "prompt_cache_options")
    generates = True
    splits_replies = True
    framing = NAMED_SSE
    usage_pattern = re.compile(
        rb"response\.(?:created|completed|incomplete|failed|output_item\.done)"
    )
    output_pattern = OutputPattern(
        text=_deltas("(?:output_text|refusal)"),
        thinking=_deltas(r"reasoning\w*"),
        arguments=_deltas(r"\w+_(?:arguments|input|code|command|diff)"),
    )
    opening_events = ("response.created", "response.queued", "response.in_progress")

    def options(self, body: Body, path: str) -> Options:
        conversation = body.get("conversation")
        options = Options(
            model=openai.model_of(body, path),
            stream=bool(body.get("stream")),
            limit=number(body.get("max_output_tokens")) or None,
            tier=string(body.get("service_tier")),
            structured=_is_structured(body.get("text")),
            previous=string(body.get("previous_response_id")),
            conversation=string(conversation) or string(obj(conversation).get("id")),
            background=bool(body.get("background")),
        )
        options.stored = options.background or body.get("store") is not False
        if obj(body.get("reasoning")).get("mode") == "pro":
            options.unbounded = "pro reasoning"
        elif obj(body.get("multi_agent")).get("enabled"):
            options.unbounded = SERVER_AGENTS
        elif body.get("context_management"):
            options.unbounded = "server-side compaction"
        elif body.get("prompt"):
            options.unbounded = "stored prompt"
        return options

    def history(self, body: Body) -> list[Raw]:
        given = body.fields.get("input")
        items = raw_items(given)
        if items is None and given is not None and isinstance(body.get("input"), str):
            return [raw({"role": "user", "content": given})]
        return items or []

    def entry(self, item: Json) -> Entry:
        kind, role = string(item.get("type")) or "message", item.get("role")
        if kind in ("additional_tools", "configuration_update"):
            return _settings_entry(item)
        if kind == "compaction_trigger":
            return Entry("user", extras=Extras(side=True))
        if role in ("system", "developer"):
            return Entry("system")
        edited = string(item.get("id")).startswith(_OWN_MESSAGE)
        if kind == "item_reference" or (kind == "message" and not role):
            return Entry("assistant", extras=Extras(unbounded=STORED_ITEMS, edited=edited))
        if kind in ("message", "agent_message"):
            entry = Entry("assistant" if role == "assistant" and kind == "message" else "user")
            entry.texts = openai.content_texts(item.get("content"), entry)
            # Codex sends a message back without its id.
            ours = any(text.lstrip().startswith(OWN_PREFIX) for text in entry.texts[:1])
            entry.extras.edited = edited or (ours and entry.role == "assistant")
            return entry
        call_id = string(
            item.get("call_id") or (kind == "local_shell_call_output" and item.get("id"))
        )
        if kind.endswith("_output") and call_id and not _runs_at_provider(item):
            entry, output = Entry("user"), item.get("output", item.get("tools"))
            if obj(output).get("type") == "computer_screenshot" or obj(output).get("image_url"):
                output = [{**obj(output), "type": "input_image"}]
            text = "\n".join(openai.content_texts(output, entry)) or as_text(output or None)
            entry.results.append(ToolResult(call_id, "", text))
            return entry
        if kind in ("compaction", "mcp_approval_response"):
            return Entry("user")
        call = _call(item)
        # The provider looks up by its id an item that comes without its content.
        stored = not call and not item.get("encrypted_content") and item.get("id")
        entry = Entry("assistant", [], [call] if call else [])
        entry.extras.unbounded = STORED_ITEMS if stored else ""
        if kind == "image_generation_call" and (picture := string(item.get("result"))):
            entry.add_media(picture, inline=True, image=True)
        return entry

    def repair(self, items: list[Raw], index: int) -> dict[int, Raw | None]:
        """Leave no id in a reply that ends in our message: the provider may have stored none.

        Reasoning cannot be sent without its id, nor without the item that it led to.
        """
        repaired: dict[int, Raw | None] = {}
        for at in range(index, -1, -1):
            item = obj(loads(items[at]))
            if self.entry(item).role != "assistant":
                break
            item_id = string(item.pop("id", ""))
            if item.get("type") == "reasoning" or item_id.startswith("rs_"):
                repaired[at] = None
            elif item.get("role") or item.get("type") in ("function_call", "custom_tool_call"):
                repaired[at] = raw(item)
            elif item_id.startswith("msg_"):  # only a reference to a message
                repaired[at] = None
        return repaired

    def new_tail(self, model: str) -> StreamTail:
        return _ResponsesTail(model)

    def offer(self, tools: Any) -> Offer:
        return _offer(tools)

    def with_note(self, item: Raw, place: int, text: str, model: str) -> list[Raw]:
        return [item, raw(_user_message(text))]

    def read(self, reply: Json, summary: ResponseSummary) -> None:
        openai.read_identity(reply, summary)
        if reply.get("status") not in ("queued", "in_progress"):
            openai.read_usage(obj(reply.get("usage")), summary)
        reason = obj(reply.get("incomplete_details")).get("reason")
        summary.hit_limit = reason == "max_output_tokens"
        output = objects(reply.get("output"))
        if output:  # a stream's last event may leave out what came before it
            summary.forget_output()
            for item in output:
                self._read_item(item, summary)
        if summary.usage:
            self._read_tool_use(reply, output, summary.usage, summary)

    def _read_item(self, item: Json, summary: ResponseSummary) -> None:
        if call := _call(item):
            summary.calls.append(call)
        elif item.get("type") == "message":
            for part in objects(item.get("content")):
                summary.add_text(string(part.get("text")))

    def _read_tool_use(
        self, reply: Json, output: list[Json], usage: Usage, summary: ResponseSummary
    ) -> None:
        tools = obj(reply.get("tool_usage"))
        # Opening a page that a search found is free.
        searches = sum(
            item.get("type") == "web_search_call"
            and obj(item.get("action")).get("type", "search") == "search"
            for item in output
        )
        reported = count(obj(tools.get("web_search")).get("num_requests"))
        usage.web_searches = reported or searches or usage.web_searches
        usage.file_searches = sum(item.get("type") == "file_search_call" for item in output)
        summary.fees = openai.svg_fees(output)
        images = obj(tools.get("image_gen"))
        if drawn := count(images.get("output_tokens")):
            offered = (
                t for t in objects(reply.get("tools")) if t.get("type") == "image_generation"
            )
            model = string(next(offered, {}).get("model")) or openai.IMAGE_MODEL
            prompt = count(images.get("input_tokens"))
            summary.fees.append(Usage(prompt, drawn, output_image=drawn, model=model))

    def read_event(self, event: Json, summary: ResponseSummary) -> None:
        kind = event.get("type")
        if kind == "response.output_item.done":
            self._read_item(obj(event.get("item")), summary)
        elif kind == "response.created":
            openai.read_identity(obj(event.get("response")), summary)
        elif kind in _LAST_EVENTS or "usage" in event:
            self.read(obj(event.get("response")) or event, summary)
            summary.ended = True


class Responses(Compaction, ConversationApi):
    name = "openai-responses"
    can_question = True

    def set_limit(self, body: Body, limit: int, provider: str) -> None:
        body.set("max_output_tokens", to=limit)

    def count_request(self, body: Body, path: str) -> str | None:
        body.keep_only((*_COUNTED, "previous_response_id", "conversation"))
        return path.rstrip("/") + "/input_tokens"

    def note_place(self, item: Json, before: Json) -> int | None:
        return None if item.get("type") == "reasoning" else 0

    def disable_tools(self, body: Body, provider: str = "") -> None:
        body.set("tool_choice", to="none")

    def answer_calls(self, body: Body, calls: list[ToolCall], text: str) -> None:
        results = [_result_item(call, text) for call in calls]
        if any(call.kind in ("computer_call", "tool_search_call") for call in calls):
            results.append(_user_message(text))
        body.set("input", to=[*results, *self.history(body)])

    def question(self, model: str, system: str, user: str, limit: int) -> tuple[str, Json]:
        body = {"instructions": system, "input": [{"role": "user", "content": user}]}
        return "/responses", {"model": model, "store": False, **body, "max_output_tokens": limit}

    def continue_from(self, body: Body, reply_id: str) -> None:
        body.set("previous_response_id", to=reply_id)

    def new_reply_id(self, token: str) -> str:
        return f"resp_loopguard{token}"

    def build_reply(self, text: str, reply_id: str, body: Body, path: str) -> OwnReply:
        model = openai.model_of(body, path)
        if body.get("stream"):
            return self.streamed_reply(text, reply_id, model)
        whole = _completed(_empty_response(reply_id, model), [_new_message(text)], Usage())
        return OwnReply("application/json", encode(whole))

    def add_line(self, reply: Json, line: str) -> None:
        output = objects(reply.get("output"))
        if not (output and _extend(output[-1], line)):
            reply["output"] = [*output, _new_message(line)]

    def drop_calls(self, reply: Json, only_cut: bool = False) -> None:
        reply["output"] = _without_calls(objects(reply.get("output")), only_cut)

    def keep_alive_bytes(self, path: str, codex: bool) -> bytes:
        # OpenAI's SDK refuses any event before response.created.
        event = self.framing.frame(self.new_tail("").keep_alive())
        return event if codex else super().keep_alive_bytes(path, codex)


class ChatGptResponses(Responses):
    """Codex's route on a ChatGPT login, which refuses an output limit and has no token count."""

    name = "chatgpt-responses"
    can_question = False  # the login is for OpenAI's own client

    def options(self, body: Body, path: str) -> Options:
        options = super().options(body, path)
        options.limitable = options.countable = False
        return options


def _on_chatgpt(body: bytes, headers: Mapping[str, str]) -> bool:
    return "chatgpt-account-id" in headers


class _ResponsesTail(StreamTail):
    structure_pattern = re.compile(
        rb'\.(?:created|added|done|completed|incomplete|failed)"|"keepalive"'
    )

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._response: Json = {}
        self._sequence = -1
        self._items = 0  # how many have begun
        self._done: list[Json] = []
        self._open: dict[int, Json] = {}  # the unfinished items, by their index
        self._parts: list[Json] = []  # the finished parts of an unfinished message
        self._text: bytearray | None = None  # JSON-escaped, of its unfinished text part
        self._ended = False

    @property
    def wants_text(self) -> bool:
        return self._text is not None and len(self._text) < _MAX_TEXT

    def add_text(self, escaped: bytes) -> None:
        self.has_text = True
        if self._text is not None and self.wants_text:
            self._text += escaped

    def see(self, event: Json) -> None:
        kind, item = string(event.get("type")).removeprefix("response."), obj(event.get("item"))
        self._sequence = max(self._sequence, count(event.get("sequence_number")))
        if kind.startswith("output_item."):
            index = count(event.get("output_index"))
            self._items = max(self._items, index + 1)
            if item.get("type") == "message":
                self._parts, self._text = [], None
            if kind.endswith(".done"):
                self._open.pop(index, None)
                self._done.append(item)
            else:
                self._open[index] = item
        elif kind == "created":
            # The instructions and tools are repeated there, and are too large to keep.
            self._response = obj(event.get("response")) | {"instructions": None, "tools": []}
        elif kind == "content_part.added" and obj(event.get("part")).get("type") == "output_text":
            self._text = bytearray()
        elif kind == "content_part.done":
            self._parts.append(obj(event.get("part")))
            self._text = None
        elif kind == "output_text.delta":
            self.add_text(encode(string(event.get("delta")))[1:-1])
        elif event.get("type") in _LAST_EVENTS:
            self._ended = True

    def kind(self, event: Json) -> EventKind:
        kind = string(event.get("type"))
        if kind.startswith("response.output_item.") and _call(obj(event.get("item"))):
            return EventKind.CALL
        if kind in _LAST_EVENTS:
            output = objects(obj(event.get("response")).get("output"))
            return EventKind.CALL if any(map(_call, output)) else EventKind.CLOSING
        if kind == "response.output_text.done":
            return EventKind.CLOSING
        return EventKind.CONTENT if kind.endswith((".added", ".delta")) else EventKind.OTHER

    def end_early(self, text: str, usage: Usage | None, reply_id: str) -> list[Json]:
        if self._ended:
            return []
        response = self._response or _empty_response(reply_id, self.model)
        events = [] if self._response else [{"type": "response.created", "response": response}]
        output = list(self._done)
        for index, item in self._open.items():
            events += self._close(item, index)
            if item.get("type") == "message":
                output.append(obj(events[-1]["item"]))
        ours = _new_message(paragraph(self.has_text, text))
        whole = _completed(response, [*output, ours], usage or Usage())
        events += _message_events(ours, self._items)
        events.append({"type": "response.completed", "response": whole})
        return [{**e, "sequence_number": n} for n, e in enumerate(events, self._sequence + 1)]

    def _close(self, item: Json, index: int) -> list[Json]:
        """Return the events that finish an item. OpenAI's SDK fails if one is left open."""
        if item.get("type") != "message":
            # Clients run a call on this event, and pass over one that has no arguments at all.
            item = {name: value for name, value in item.items() if name not in _ARGUMENT_FIELDS}
            item["status"] = "incomplete"
        elif self._text is None:
            item = item | {"status": "completed", "content": self._parts}
        else:
            last = _text_part(string(loads(b'"%b"' % bytes(self._text))))
            item = item | {"status": "completed", "content": [*self._parts, last]}
            return _message_events(item, index)[-3:]
        return [{"type": "response.output_item.done", "output_index": index, "item": item}]

    def calls(self, held: list[Json]) -> list[ToolCall]:
        items = [obj(e.get("item")) for e in held if e.get("type") == "response.output_item.done"]
        items += [item for e in held for item in objects(obj(e.get("response")).get("output"))]
        return list({call.id: call for call in map(_call, items) if call}.values())

    def without_calls(self, held: list[Json], only_cut: bool) -> list[Json]:
        begun = [count(event.get("output_index")) for event in held if "item" in event]
        lowest = max(begun, default=0) if only_cut else 0
        for at, event in enumerate(held):
            if _call(obj(event.get("item"))) and count(event.get("output_index")) >= lowest:
                held = held[:at] + [e for e in held[at:] if e.get("type") in _LAST_EVENTS]
                break
        for response in (obj(e.get("response")) for e in held if e.get("type") in _LAST_EVENTS):
            response["output"] = _without_calls(objects(response.get("output")), only_cut)
        return held

    def with_line(self, held: list[Json], line: str) -> list[Json]:
        first = number(held[0].get("sequence_number")) if held else None
        last = [event for event in held if event.get("type") in _LAST_EVENTS]
        events = [event for event in held if event.get("type") not in _LAST_EVENTS]
        ends_in_text = events and events[0].get("type") == "response.output_text.done"
        item = None
        if ends_in_text and not any(_call(obj(event.get("item"))) for event in events):
            events = self._extended(events, line)
        else:
            item = _new_message(line)
            events += _message_events(item, self._items)
        for response in (obj(event.get("response")) for event in last):
            output = objects(response.get("output"))
            if item:
                response["output"] = [*output, item]
            elif output:
                _extend(output[-1], line)
        if first is not None:
            for sequence, event in enumerate([*events, *last], first):
                event["sequence_number"] = sequence
        return [*events, *last]

    def _extended(self, events: list[Json], line: str) -> list[Json]:
        done, text = events[0], paragraph(True, line)
        at: Json = {k: done[k] for k in ("item_id", "output_index", "content_index") if k in done}
        for event in events:
            for holder in (event, obj(event.get("part"))):
                if "text" in holder:
                    holder["text"] = string(holder["text"]) + text
            _extend(obj(event.get("item")), line)
        return [
            {"type": "response.output_text.delta", **at, "delta": text, "logprobs": []},
            *events,
        ]

    def keep_alive(self) -> Json:
        return {"type": "keepalive", "sequence_number": max(self._sequence, 0)}


COMPACTION = Compaction()
RESPONSES = Responses()
CHATGPT_RESPONSES = ChatGptResponses()
_STORED = r"/responses/(?!compact$|input_tokens$)[^/]+"
ROUTES = (
    RouteRule(r"/backend-api/codex/responses$", RouteKind.MODEL, CHATGPT_RESPONSES),
    RouteRule(r"/responses$", RouteKind.MODEL, CHATGPT_RESPONSES, when=_on_chatgpt),
    RouteRule(r"/responses$", RouteKind.MODEL, RESPONSES),
    RouteRule(r"/responses/compact$", RouteKind.MODEL, COMPACTION),
    RouteRule(r"/responses/input_tokens$", RouteKind.COUNT, RESPONSES),
    RouteRule(_STORED + "/cancel$", RouteKind.FETCH, RESPONSES),
    RouteRule(_STORED + "$", RouteKind.FETCH, RESPONSES, method="GET"),
)

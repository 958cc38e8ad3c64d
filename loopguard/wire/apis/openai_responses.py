"""OpenAI Responses, with stored history, background calls and compaction."""

import re
import secrets
import time
from typing import Any

from msgspec import Raw

from loopguard.wire.apis import openai
from loopguard.wire.apis.base import (
    SERVER_TOOLS,
    STORED_ITEMS,
    Api,
    ConversationApi,
    Entry,
    EventKind,
    Offer,
    Options,
    OwnReply,
    StreamTail,
    ToolResult,
    paragraph,
)
from loopguard.wire.body import (
    Body,
    Json,
    as_text,
    count,
    encode,
    number,
    obj,
    objects,
    raw,
    raw_items,
    string,
)
from loopguard.wire.framing import NAMED_SSE
from loopguard.wire.response import ResponseSummary, ToolCall, Usage

_CLIENT_TOOLS = ("function", "custom", "namespace")
_BUILT_IN_TOOLS = ("local_shell", "shell", "apply_patch", "computer", "computer_use_preview")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_COUNTED = ("model", "input", "instructions", "tools", "tool_choice", "text", "reasoning")


def _call(item: Json) -> ToolCall | None:
    """The item as a call that the agent runs. The provider's own calls have no call_id."""
    kind = string(item.get("type"))
    if not (kind.endswith("_call") and item.get("call_id")) or item.get("execution") == "server":
        return None
    fields = ("arguments", "input", "action", "actions", "operation")
    arguments = next((item[name] for name in fields if name in item), None)
    return ToolCall(
        string(item["call_id"]), string(item.get("name")) or kind, as_text(arguments), kind
    )


def _offer(tools: Any) -> Offer:
    hosted, built_in = False, 0
    for tool in objects(tools):
        kind = tool.get("type")
        in_container = "container" in string(obj(tool.get("environment")).get("type"))
        if (kind in _BUILT_IN_TOOLS and not in_container) or tool.get("execution") == "client":
            built_in += 1
        elif kind not in _CLIENT_TOOLS:
            hosted = True
    return Offer(bool(tools), hosted, built_in)


def _message(item_id: str, text: str) -> Json:
    part = {"type": "output_text", "text": text, "annotations": []}
    done = {"id": item_id, "type": "message", "role": "assistant", "status": "completed"}
    return {**done, "content": [part]}


def _message_events(item: Json, index: int) -> list[Json]:
    part = item["content"][0]
    at = {"item_id": item["id"], "output_index": index, "content_index": 0}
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
    return _message(f"msg_loopguard{secrets.token_hex(12)}", text)


def _extend(item: Json, line: str) -> bool:
    """Add a line to a message item's last text. False if it has none."""
    parts = objects(item.get("content"))
    if item.get("type") != "message" or not parts or parts[-1].get("type") != "output_text":
        return False
    parts[-1]["text"] = string(parts[-1].get("text")) + paragraph(True, line)
    return True


class Compaction(Api):
    """`/responses/compact`: reads like a Responses call, and takes no output limit."""

    name = "openai-compaction"
    history_field = "input"
    prompt_fields = ("instructions", "tools", "text")
    generates = True
    splits_replies = True
    framing = NAMED_SSE
    usage_pattern = re.compile(
        rb"response\.(?:created|completed|incomplete|failed|output_item\.done)"
    )
    opening_events = ("response.created", "response.queued", "response.in_progress")

    def options(self, body: Body, path: str) -> Options:
        conversation = body.get("conversation")
        options = Options(
            model=openai.model_of(body, path),
            stream=bool(body.get("stream")),
            limit=number(body.get("max_output_tokens")),
            tier=string(body.get("service_tier")),
            structured=obj(obj(body.get("text")).get("format")).get("type", "text") != "text",
            previous=string(body.get("previous_response_id")),
            conversation=string(conversation) or string(obj(conversation).get("id")),
            background=bool(body.get("background")),
        )
        options.stored = options.background or body.get("store") is not False
        if obj(body.get("reasoning")).get("mode") == "pro":
            options.unbounded = "pro reasoning"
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
        if kind == "additional_tools":
            hosted = SERVER_TOOLS if _offer(item.get("tools")).hosted else ""
            return Entry("system", offers_tools=True, unbounded=hosted)
        if role in ("system", "developer"):
            return Entry("system")
        if kind == "item_reference" or (kind == "message" and not role):
            return Entry("assistant", unbounded=STORED_ITEMS)
        if kind in ("message", "agent_message"):
            entry = Entry("assistant" if role == "assistant" and kind == "message" else "user")
            entry.texts = openai.content_texts(item.get("content"), entry)
            return entry
        if kind.endswith("_output") and item.get("call_id"):
            entry, output = Entry("user"), item.get("output", item.get("tools"))
            if obj(output).get("image_url"):  # a computer tool's screenshot
                output = [{**obj(output), "type": "input_image"}]
            text = "\n".join(openai.content_texts(output, entry)) or as_text(output or None)
            entry.results.append(ToolResult(string(item["call_id"]), "", text))
            return entry
        if kind in ("compaction", "mcp_approval_response"):
            return Entry("user")
        call = _call(item)
        # The provider looks up by its id an item that comes without its content.
        stored = not call and not item.get("encrypted_content") and item.get("id")
        return Entry(
            "assistant", [], [call] if call else [], unbounded=STORED_ITEMS if stored else ""
        )

    def offer(self, tools: Any) -> Offer:
        return _offer(tools)

    def with_note(self, item: Raw, place: int, text: str, model: str) -> list[Raw]:
        content = [{"type": "input_text", "text": text}]
        return [item, raw({"type": "message", "role": "user", "content": content})]

    def read(self, reply: Json, reading: ResponseSummary) -> None:
        openai.read_identity(reply, reading)
        if reply.get("status") not in ("queued", "in_progress"):
            openai.read_usage(obj(reply.get("usage")), reading)
        output = objects(reply.get("output"))
        if output:  # a stream's last event may leave out what came before it
            reading.calls, reading.text = [], ""
            for item in output:
                self._read_item(item, reading)
        if reading.usage:
            self._read_tool_use(reply, output, reading.usage, reading)

    def _read_item(self, item: Json, reading: ResponseSummary) -> None:
        if call := _call(item):
            reading.calls.append(call)
        elif item.get("type") == "message":
            for part in objects(item.get("content")):
                reading.add_text(string(part.get("text")))

    def _read_tool_use(
        self, reply: Json, output: list[Json], usage: Usage, into: ResponseSummary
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
        images = obj(tools.get("image_gen"))
        if drawn := count(images.get("output_tokens")):
            offered = (
                t for t in objects(reply.get("tools")) if t.get("type") == "image_generation"
            )
            model = string(next(offered, {}).get("model")) or "gpt-image-1"
            prompt = count(images.get("input_tokens"))
            into.fees = [Usage(prompt, drawn, output_image=drawn, model=model)]

    def read_event(self, event: Json, reading: ResponseSummary) -> None:
        kind = event.get("type")
        if kind == "response.output_item.done":
            self._read_item(obj(event.get("item")), reading)
        elif kind == "response.created":
            openai.read_identity(obj(event.get("response")), reading)
        elif kind in _LAST_EVENTS or "usage" in event:
            self.read(obj(event.get("response")) or event, reading)
            reading.ended = True

    def error(self, status: int, code: str, message: str) -> Json:
        return openai.error(status, code, message)


class Responses(Compaction, ConversationApi):
    name = "openai-responses"

    def set_limit(self, body: Body, limit: int, provider: str) -> None:
        body.set("max_output_tokens", to=limit)

    def count_request(self, body: Body, path: str) -> str | None:
        body.keep_only((*_COUNTED, "previous_response_id", "conversation"))
        return path.rstrip("/") + "/input_tokens"

    def note_place(self, item: Json) -> int | None:
        return None if item.get("type") == "reasoning" else 0

    def disable_tools(self, body: Body) -> None:
        body.set("tool_choice", to="none")

    def answer_calls(self, body: Body, calls: list[ToolCall], text: str) -> None:
        results = [{"type": f"{c.kind}_output", "call_id": c.id, "output": text} for c in calls]
        body.set("input", to=[*results, *self.history(body)])

    def continue_from(self, body: Body, reply_id: str) -> None:
        body.set("previous_response_id", to=reply_id)

    def new_reply_id(self, token: str) -> str:
        return f"resp_loopguard{token}"

    def build_reply(self, text: str, reply_id: str, body: Body, path: str) -> OwnReply:
        item = _new_message(text)
        whole = {
            "id": reply_id,
            "object": "response",
            "created_at": int(time.time()),
            "model": openai.model_of(body, path),
            "status": "completed",
            "output": [item],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": 0,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": 0,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": 0,
            },
        }
        if not body.get("stream"):
            return OwnReply("application/json", encode(whole))
        opened = {**whole, "status": "in_progress", "output": [], "usage": None}
        events = [
            {"type": "response.created", "response": opened},
            *_message_events(item, 0),
            {"type": "response.completed", "response": whole},
        ]
        numbered = ({**event, "sequence_number": n} for n, event in enumerate(events))
        return OwnReply(self.framing.content_type, b"".join(map(self.framing.frame, numbered)))

    def add_line(self, reply: Json, line: str) -> None:
        output = objects(reply.get("output"))
        if not (output and _extend(output[-1], line)):
            reply["output"] = [*output, _new_message(line)]

    def drop_calls(self, reply: Json) -> None:
        output = objects(reply.get("output"))
        first = next((at for at, item in enumerate(output) if _call(item)), len(output))
        reply["output"] = output[:first]

    def keep_alive_bytes(self, path: str, codex: bool) -> bytes:
        # OpenAI's SDK refuses any event before response.created.
        event = self.framing.frame(self.ending().keep_alive())
        return event if codex else super().keep_alive_bytes(path, codex)

    def ending(self) -> StreamTail:
        return _ResponsesEnding(self)


class _ResponsesEnding(StreamTail):
    def __init__(self, api: Responses) -> None:
        self._api = api
        self._items = 0

    def see(self, event: Json) -> EventKind:
        kind = string(event.get("type"))
        if kind.startswith("response.output_item."):
            self._items = max(self._items, count(event.get("output_index")) + 1)
            if _call(obj(event.get("item"))):
                return EventKind.CALL
        if kind in _LAST_EVENTS:
            output = objects(obj(event.get("response")).get("output"))
            return EventKind.CALL if any(map(_call, output)) else EventKind.CLOSING
        if kind == "response.output_text.done":
            return EventKind.CLOSING
        return EventKind.CONTENT if kind.endswith((".added", ".delta")) else EventKind.OTHER

    def calls(self, held: list[Json]) -> list[ToolCall]:
        items = [obj(e.get("item")) for e in held if e.get("type") == "response.output_item.done"]
        items += [item for e in held for item in objects(obj(e.get("response")).get("output"))]
        return list({call.id: call for call in map(_call, items) if call}.values())

    def without_calls(self, held: list[Json]) -> list[Json]:
        first = next((at for at, e in enumerate(held) if _call(obj(e.get("item")))), None)
        if first is not None:
            self._items = count(held[first].get("output_index"))
            held = held[:first] + [e for e in held[first:] if e.get("type") in _LAST_EVENTS]
        for event in held:
            if event.get("type") in _LAST_EVENTS:
                self._api.drop_calls(obj(event.get("response")))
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
        return {"type": "keepalive"}


COMPACTION = Compaction()
RESPONSES = Responses()

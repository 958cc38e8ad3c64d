"""Anthropic Messages."""

import re
from typing import Any

from msgspec import Raw

from loopguard.wire.apis.base import (
    SERVER_TOOLS,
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
    loads,
    number,
    obj,
    objects,
    raw,
    raw_fields,
    raw_items,
    string,
)
from loopguard.wire.framing import NAMED_SSE, Framing
from loopguard.wire.response import ResponseSummary, ToolCall, Usage

_BUILT_IN_TOOLS = ("bash_", "text_editor_", "computer_", "memory_")
COUNTED_FIELDS = (
    "model",
    "messages",
    "system",
    "tools",
    "tool_choice",
    "thinking",
    "output_config",
)
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
}
_OLD_SESSION = re.compile(r"_session_([\w-]+)$")


def _call(block: Json) -> ToolCall:
    return ToolCall(string(block.get("id")), string(block.get("name")), as_text(block.get("input")))


def _usage(usage: Json, model: str = "") -> Usage:
    read = count(usage.get("cache_read_input_tokens"))
    lifetimes = obj(usage.get("cache_creation"))
    long = count(lifetimes.get("ephemeral_1h_input_tokens"))
    split = long + count(lifetimes.get("ephemeral_5m_input_tokens"))
    written = count(usage.get("cache_creation_input_tokens")) or split
    return Usage(
        input=count(usage.get("input_tokens")) + read + written,
        output=count(usage.get("output_tokens")),
        cache_read=read,
        cache_write=written,
        cache_write_1h=long,
        web_searches=count(obj(usage.get("server_tool_use")).get("web_search_requests")),
        model=model,
    )


def _texts(content: Any, entry: Entry) -> list[str]:
    if not isinstance(content, list):
        return [as_text(content)] if content else []
    texts = []
    for block in objects(content):
        kind = block.get("type")
        if kind == "text":
            texts.append(string(block.get("text")))
        elif kind == "tool_use":
            entry.calls.append(_call(block))
        elif kind == "tool_result":
            text = "\n".join(_texts(block.get("content"), entry))
            text = text or as_text(block.get("content") or None)
            failed = bool(block.get("is_error"))
            entry.results.append(ToolResult(string(block.get("tool_use_id")), "", text, failed))
        elif kind in ("image", "document", "container_upload"):
            source = obj(block.get("source"))
            inline = source.get("type") in ("base64", "text", "content")
            data = string(source.get("data")) or as_text(source)
            texts.append(entry.add_media(data, inline=inline, image=kind == "image"))
    return texts


class Messages(ConversationApi):
    name = "anthropic-messages"
    history_field = "messages"
    prompt_fields = ("system", "tools", "output_config", "cache_control")
    framing: Framing = NAMED_SSE
    usage_pattern = re.compile(rb'message_(?:start|delta|stop)|"tool_use"')
    opening_events = ("message_start", "ping")

    def options(self, body: Body, path: str) -> Options:
        user = string(obj(body.get("metadata")).get("user_id"))
        old_style = _OLD_SESSION.search(user)
        options = Options(
            model=string(body.get("model")),
            stream=bool(body.get("stream")),
            limit=number(body.get("max_tokens")),
            thinking=count(obj(body.get("thinking")).get("budget_tokens")),
            tier=string(body.get("speed")),
            structured=bool(obj(body.get("output_config")).get("format")),
        )
        if user.startswith("{"):
            options.session = string(obj(loads(user.encode())).get("session_id"))
        elif old_style:
            options.session = old_style[1]
        edits = objects(obj(body.get("context_management")).get("edits"))
        if body.get("mcp_servers") or body.get("container"):
            options.unbounded = SERVER_TOOLS
        elif any(string(edit.get("type")).startswith("compact") for edit in edits):
            options.unbounded = "server-side compaction"
        return options

    def entry(self, item: Json) -> Entry:
        role = item.get("role")
        if role == "system":
            return Entry("system")
        entry = Entry("assistant" if role == "assistant" else "user")
        entry.texts = _texts(item.get("content"), entry)
        return entry

    def offer(self, tools: Any) -> Offer:
        kinds = [string(tool.get("type")) for tool in objects(tools)]
        typed = [kind for kind in kinds if kind not in ("", "custom")]
        # A tool search adds only definitions that are in the request.
        built_in = sum(kind.startswith((*_BUILT_IN_TOOLS, "tool_search")) for kind in typed)
        return Offer(bool(kinds), len(typed) > built_in, built_in)

    def read(self, reply: Json, reading: ResponseSummary) -> None:
        reading.model = string(reply.get("model")) or reading.model
        self._read_usage(obj(reply.get("usage")), reading)
        reading.final = reading.usage is not None
        for block in objects(reply.get("content")):
            self._read_block(block, reading)

    def _read_block(self, block: Json, reading: ResponseSummary) -> None:
        if block.get("type") == "tool_use":
            reading.calls.append(_call(block))
        reading.add_text(string(block.get("text")))

    def _read_usage(self, usage: Json, reading: ResponseSummary) -> None:
        if "input_tokens" not in usage and "output_tokens" not in usage:
            return
        # A later event overwrites only the counts that it has.
        reading.scratch |= {name: value for name, value in usage.items() if value is not None}
        reading.usage = _usage(reading.scratch)
        reading.tier = string(reading.scratch.get("speed"))
        reading.extra = [
            _usage(step, string(step.get("model")))
            for step in objects(reading.scratch.get("iterations"))
            if step.get("type") not in ("message", "fallback_message")  # counted already
        ]

    def read_event(self, event: Json, reading: ResponseSummary) -> None:
        kind = event.get("type")
        if kind == "message_start":
            self.read(obj(event.get("message")), reading)
            reading.final = False
        elif kind == "content_block_start":
            self._read_block(obj(event.get("content_block")), reading)
        elif kind == "content_block_delta":
            reading.add_text(string(obj(event.get("delta")).get("text")))
        elif kind == "message_delta":
            self._read_usage(obj(event.get("usage")), reading)
            reading.final = "output_tokens" in obj(event.get("usage"))
        elif kind == "message_stop":
            reading.ended = True

    def error(self, status: int, code: str, message: str) -> Json:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def set_limit(self, body: Body, limit: int, provider: str) -> None:
        body.set("max_tokens", to=limit)

    def set_thinking(self, body: Body, budget: int) -> None:
        body.set("thinking", "budget_tokens", to=budget)

    def count_request(self, body: Body, path: str) -> str | None:
        body.keep_only(COUNTED_FIELDS)
        return path.rstrip("/") + "/count_tokens"

    def note_place(self, item: Json) -> int | None:
        if item.get("role") != "user":  # a prefill, or a paused turn
            return None
        content = item.get("content")
        return len(content) if isinstance(content, list) else 1

    def with_note(self, item: Raw, place: int, text: str, model: str) -> list[Raw]:
        fields = raw_fields(item)
        content = fields.get("content")
        blocks = raw_items(content)
        if blocks is None:
            blocks = [raw({"type": "text", "text": content})]
        # Not at the end: a client may later add blocks to this message, after the note.
        blocks.insert(place, raw({"type": "text", "text": text}))
        return [raw({**fields, "content": blocks})]

    def disable_tools(self, body: Body) -> None:
        body.set("tool_choice", to={"type": "none"})

    def new_reply_id(self, token: str) -> str:
        return f"msg_loopguard{token}"

    def build_reply(self, text: str, reply_id: str, body: Body, path: str) -> OwnReply:
        options = self.options(body, path)
        usage = {"input_tokens": 0, "output_tokens": 0}
        head = {"id": reply_id, "type": "message", "role": "assistant", "model": options.model}
        stop = {"stop_reason": "end_turn", "stop_sequence": None}
        if not options.stream:
            whole = {**head, "content": [{"type": "text", "text": text}], **stop, "usage": usage}
            return OwnReply("application/json", encode(whole))
        opened: Json = {**head, "content": [], **dict.fromkeys(stop), "usage": usage}
        events = [
            {"type": "message_start", "message": opened},
            *_text_block(0, text),
            {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 0}},
            {"type": "message_stop"},
        ]
        return OwnReply(self.framing.content_type, b"".join(map(self.framing.frame, events)))

    def add_line(self, reply: Json, line: str) -> None:
        blocks = objects(reply.get("content"))
        # Into the last block, since Claude Code prints that one alone.
        if blocks and blocks[-1].get("type") == "text":
            blocks[-1]["text"] = string(blocks[-1].get("text")) + paragraph(True, line)
        else:
            reply["content"] = [*blocks, {"type": "text", "text": line}]

    def drop_calls(self, reply: Json) -> None:
        reply["content"] = [b for b in objects(reply.get("content")) if b.get("type") != "tool_use"]
        reply["stop_reason"] = "end_turn"

    def keep_alive_bytes(self, path: str, codex: bool) -> bytes:
        return self.framing.frame(self.ending().keep_alive())

    def ending(self) -> StreamTail:
        return _MessagesEnding()


def _text_delta(index: int, text: str) -> Json:
    delta = {"type": "text_delta", "text": text}
    return {"type": "content_block_delta", "index": index, "delta": delta}


def _text_block(index: int, text: str) -> list[Json]:
    empty = {"type": "text", "text": ""}
    return [
        {"type": "content_block_start", "index": index, "content_block": empty},
        _text_delta(index, text),
        {"type": "content_block_stop", "index": index},
    ]


def _starts_call(event: Json) -> bool:
    return obj(event.get("content_block")).get("type") == "tool_use"


class _MessagesEnding(StreamTail):
    def __init__(self) -> None:
        self._blocks: list[Any] = []  # the type of each

    def see(self, event: Json) -> EventKind:
        kind = event.get("type")
        if kind == "content_block_start":
            self._blocks.append(obj(event.get("content_block")).get("type"))
            return EventKind.CALL if _starts_call(event) else EventKind.CONTENT
        closing = kind in ("content_block_stop", "message_delta", "message_stop")
        return EventKind.CLOSING if closing else EventKind.OTHER

    def calls(self, held: list[Json]) -> list[ToolCall]:
        blocks = {count(e.get("index")): e["content_block"] for e in held if _starts_call(e)}
        pieces: dict[int, list[str]] = {index: [] for index in blocks}
        for event in held:
            if piece := string(obj(event.get("delta")).get("partial_json")):
                pieces.get(count(event.get("index")), []).append(piece)
        return [
            _call({**block, "input": "".join(pieces[index]) or block.get("input")})
            for index, block in blocks.items()
        ]

    def without_calls(self, held: list[Json]) -> list[Json]:
        first = next((at for at, event in enumerate(held) if _starts_call(event)), len(held))
        if "tool_use" in self._blocks:
            del self._blocks[self._blocks.index("tool_use") :]
        last = [e for e in held[first:] if not string(e.get("type")).startswith("content_block")]
        for event in last:
            if event.get("type") == "message_delta":
                event["delta"] = {**obj(event.get("delta")), "stop_reason": "end_turn"}
        return held[:first] + last

    def with_line(self, held: list[Json], line: str) -> list[Json]:
        stops = [at for at, event in enumerate(held) if event.get("type") == "content_block_stop"]
        if stops and self._blocks[-1:] == ["text"]:
            at = stops[-1]
            delta = _text_delta(count(held[at].get("index")), paragraph(True, line))
            return [*held[:at], delta, *held[at:]]
        at = stops[-1] + 1 if stops else 0
        return [*held[:at], *_text_block(len(self._blocks), line), *held[at:]]

    def keep_alive(self) -> Json:
        return {"type": "ping"}


MESSAGES = Messages()

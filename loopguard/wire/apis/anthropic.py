"""Anthropic Messages."""

import re
from itertools import groupby, zip_longest
from typing import Any

from msgspec import Raw

from loopguard.wire.apis.base import (
    SERVER_TOOLS,
    ConversationApi,
    Entry,
    Fallback,
    Offer,
    Options,
    OwnReply,
    RouteKind,
    RouteRule,
    ToolResult,
    deferred_bytes,
    ends_in_own_block,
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
from loopguard.wire.output import OutputPattern
from loopguard.wire.response import ResponseSummary, ToolCall, Usage
from loopguard.wire.tail import CUT_SIGNATURE, EventKind, StreamTail, paragraph

# Anthropic defines these tools, and the client runs them.
_BUILT_IN_TOOLS = ("bash_", "text_editor_", "computer_", "memory_", "browser_", "wait_")
# A refusal that comes before any output is billed only in these categories.
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")
_ATTEMPTS = ("message", "fallback_message")
_MIN_THINKING = 1_024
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
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_DELTA = r'"delta": \{\s*(?:"type": "\w+"\s*,\s*)?'
_OLD_SESSION = re.compile(r"_session_([\w-]+)$")


def _call(block: Json) -> ToolCall:
    return ToolCall(string(block.get("id")), string(block.get("name")), as_text(block.get("input")))


def _usage(given: Json, model: str = "") -> Usage:
    usage = Usage(count(given.get("input_tokens")), count(given.get("output_tokens")), model=model)
    usage.cache_read = count(given.get("cache_read_input_tokens"))
    usage.cache_write = count(given.get("cache_creation_input_tokens"))
    if lifetimes := given.get("cache_creation"):
        usage.cache_write_1h = count(obj(lifetimes).get("ephemeral_1h_input_tokens"))
        short = count(obj(lifetimes).get("ephemeral_5m_input_tokens"))
        usage.cache_write = usage.cache_write or usage.cache_write_1h + short
    if tools := given.get("server_tool_use"):
        usage.web_searches = count(obj(tools).get("web_search_requests"))
    usage.input += usage.cache_read + usage.cache_write
    return usage


def _step_usage(step: Json) -> Usage:
    return _usage(step, string(step.get("model")))


def _total(steps: list[Usage]) -> Usage:
    names = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
    sums: Json = {name: sum(getattr(step, name) for step in steps) for name in names}
    return Usage(**sums, model=steps[0].model)


def _fallback(entry: Json, speed: str) -> Fallback:
    limit = number(entry.get("max_tokens"))
    return Fallback(string(entry.get("model")), limit, string(entry.get("speed", speed)))


def _offer(tools: list[Json]) -> Offer:
    typed = [kind for tool in tools if (kind := string(tool.get("type"))) not in ("", "custom")]
    built_in = sum(kind.startswith(_BUILT_IN_TOOLS) for kind in typed)
    searches = any(kind.startswith("tool_search") for kind in typed)
    return Offer(bool(tools), len(typed) > built_in, built_in, deferred_bytes(tools), searches)


def _awaits_server_call(reply: Json) -> bool:
    """Whether the provider has yet to finish one of its own tool calls in this reply."""
    blocks = objects(reply.get("content"))
    answered = {string(block.get("tool_use_id")) for block in blocks}
    return any(
        (block.get("type") in _SERVER_CALLS and _call(block).id not in answered)
        or (block.get("type") == "tool_use" and obj(block.get("caller")).get("tool_id"))
        for block in blocks
    )


def _blocks(message: Raw) -> list[Raw]:
    content = raw_fields(message).get("content")
    blocks = raw_items(content)
    return [raw({"type": "text", "text": content})] if blocks is None else blocks


def _leave_thread(body: Body) -> None:
    """Send a thread's first request without the thread, after a change to its settings.

    The thread would keep those settings and refuse the client's own. A client that tries to
    continue it is told that it is lost, and starts another.
    """
    if obj(body.get("thread")).get("type") == "create":
        body.remove("thread")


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
        elif kind in ("tool_reference", "tool_search_tool_result"):
            entry.extras.loads_tools = True
        elif kind == "tool_addition":
            added = obj(obj(block.get("tool")).get("definition"))
            entry.extras.offers_tools = True
            entry.extras.loads_tools |= not added
            if _offer([added]).hosted:
                entry.extras.unbounded = SERVER_TOOLS
        elif kind in ("image", "document", "container_upload"):
            source = obj(block.get("source"))
            inline = source.get("type") in ("base64", "text", "content")
            data = string(source.get("data")) or as_text(source)
            texts.append(entry.add_media(data, inline=inline, image=kind == "image"))
    return texts


class Messages(ConversationApi):
    name = "anthropic-messages"
    key_header = "x-api-key"
    required_headers: tuple[tuple[str, str], ...] = (("anthropic-version", "2023-06-01"),)
    can_question = True
    streams_calls_in_pieces = True
    history_field = "messages"
    caches_unasked = False
    prompt_fields = ("system", "tools", "output_config", "output_format", "cache_control")
    framing: Framing = NAMED_SSE
    usage_pattern = re.compile(rb'message_(?:start|delta|stop)|"(?:tool_use|fallback)"')
    output_pattern = OutputPattern(
        text=(_DELTA + '"text": <string>',),
        thinking=(_DELTA + '"(?:thinking|content)": <string>',),
        arguments=(_DELTA + '"partial_json": <string>', r'"input": (?=\{\s*")<object>'),
    )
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
            structured=bool(
                obj(body.get("output_config")).get("format") or body.get("output_format")
            ),
            region=string(body.get("inference_geo")),
            side=body.get("compaction") is not None,
        )
        if thread := obj(body.get("thread")):
            options.stored, options.previous = True, string(thread.get("previous_message_id"))
            options.stored_settings = bool(options.previous)
            options.countable = not options.previous
        if obj(body.get("resumption")).get("token") or body.get("fallback_credit_token"):
            # The request has to match the earlier one that its token came from.
            options.side, options.limitable, options.can_disable_tools = True, False, False
        fallbacks = body.get("fallbacks")
        options.fallbacks = tuple(_fallback(entry, options.tier) for entry in objects(fallbacks))
        if user.startswith("{"):
            options.session = string(obj(loads(user.encode())).get("session_id"))
        elif old_style:
            options.session = old_style[1]
        edits = objects(obj(body.get("context_management")).get("edits"))
        if body.get("mcp_servers") or body.get("container"):
            options.unbounded = SERVER_TOOLS
        elif any(string(edit.get("type")).startswith("compact") for edit in edits):
            options.unbounded = "server-side compaction"
        elif fallbacks and not options.fallbacks:  # Anthropic chooses them
            options.unbounded = "fallback models"
        return options

    def entry(self, item: Json) -> Entry:
        role, content = item.get("role"), item.get("content")
        entry = Entry(role if role in ("system", "assistant") else "user")
        texts = _texts(content, entry)  # a system message can add tools
        if role != "system":
            entry.texts = texts
        if role == "assistant" and texts:
            entry.extras.edited = ends_in_own_block(content)
        return entry

    def repair(self, items: list[Raw], index: int) -> dict[int, Raw | None]:
        """Remove thinking that we cut, and calls that never got a result."""
        message = obj(loads(items[index]))
        blocks = objects(message.get("content"))
        later = (objects(obj(loads(item)).get("content")) for item in items[index : index + 4])
        answered = {string(block.get("tool_use_id")) for content in later for block in content}
        # The provider's own calls may wait for their results while the client runs one.
        waits = any(b.get("type") == "tool_use" and _call(b).id in answered for b in blocks)
        calls = ("tool_use",) if waits else ("tool_use", *_SERVER_CALLS)
        kept = [
            block
            for block in blocks
            if block.get("signature") != CUT_SIGNATURE
            and (block.get("type") not in calls or _call(block).id in answered)
        ]
        return {index: raw({**message, "content": kept})} if len(kept) < len(blocks) else {}

    def offer(self, tools: Any) -> Offer:
        return _offer(objects(tools))

    def read(self, reply: Json, summary: ResponseSummary) -> None:
        summary.model = string(reply.get("model")) or summary.model
        summary.id = string(reply.get("id")) or summary.id
        for block in objects(reply.get("content")):
            self._read_block(block, summary)
        self._read_usage(obj(reply.get("usage")), summary)
        self._read_stop(reply, summary)
        summary.final = summary.usage is not None

    def read_event(self, event: Json, summary: ResponseSummary) -> None:
        kind, delta = event.get("type"), obj(event.get("delta"))
        if kind == "message_start":
            self.read(obj(event.get("message")), summary)
            summary.final = False
        elif kind == "content_block_start":
            self._read_block(obj(event.get("content_block")), summary)
        elif kind == "content_block_delta":
            summary.add_text(string(delta.get("text")))
            if summary.scratch.get("in_call"):
                summary.add_arguments(string(delta.get("partial_json")))
        elif kind == "content_block_stop":
            summary.end_arguments()
        elif kind == "message_delta":
            self._read_usage(obj(event.get("usage")), summary)
            self._read_stop(delta, summary)
            summary.final = "output_tokens" in obj(event.get("usage"))
        elif kind == "message_stop":
            summary.ended = True

    def _read_block(self, block: Json, summary: ResponseSummary) -> None:
        kind = block.get("type")
        summary.scratch.pop("arguments", None)  # of a call whose other events were not decoded
        summary.scratch["in_call"] = kind == "tool_use"
        if kind == "tool_use":
            summary.calls.append(_call(block))
        elif kind == "fallback":
            summary.scratch.setdefault("fallbacks", []).append(block)
            summary.model = string(obj(block.get("to")).get("model")) or summary.model
        if "text" in block:
            summary.add_text(string(block["text"]))

    def _read_stop(self, stop: Json, summary: ResponseSummary) -> None:
        summary.hit_limit = stop.get("stop_reason") == "max_tokens"
        if stop.get("stop_reason") == "refusal" and summary.usage and not summary.usage.output:
            summary.unbilled = obj(stop.get("stop_details")).get("category") not in _BILLED_REFUSALS

    def _read_usage(self, given: Json, summary: ResponseSummary) -> None:
        if "input_tokens" not in given and "output_tokens" not in given:
            return
        usage = given
        if earlier := summary.scratch.get("usage"):  # a later event gives only some of the counts
            usage = earlier | {name: value for name, value in given.items() if value is not None}
        summary.scratch["usage"] = usage
        summary.usage = _usage(usage)
        summary.tier = string(usage.get("speed"))
        summary.region = string(usage.get("inference_geo"))
        if "iterations" not in usage:
            return
        steps = objects(usage["iterations"])
        # Advisors and compaction lie outside the totals.
        summary.extra = [_step_usage(step) for step in steps if step.get("type") not in _ATTEMPTS]
        if any(step.get("type") == "fallback_message" for step in steps):
            attempts = [_step_usage(step) for step in steps if step.get("type") in _ATTEMPTS]
            self._read_fallback(attempts, summary.usage.web_searches, summary)

    def _read_fallback(self, steps: list[Usage], searches: int, summary: ResponseSummary) -> None:
        """After a fallback, the totals leave out the attempts that declined, which are billed."""
        *declined, answered = (_total(list(run)) for _, run in groupby(steps, lambda u: u.model))
        answered.web_searches = searches
        summary.usage, summary.model = answered, answered.model or summary.model
        blocks: list[Json] = summary.scratch.get("fallbacks", [])
        for attempt, block in zip_longest(declined, blocks[: len(declined)]):
            attempt.model = attempt.model or string(obj(obj(block).get("from")).get("model"))
            category = obj(obj(block).get("trigger")).get("category")
            if attempt.output or block is None or category in _BILLED_REFUSALS:
                summary.extra.append(attempt)

    def error(self, status: int, code: str, message: str) -> Json:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def resend_error(self, message: str) -> tuple[int, Json]:
        error = self.error(404, "", message)
        error["error"]["details"] = {"error_code": "thread_not_found"}
        return 404, error

    def set_limit(self, body: Body, limit: int, provider: str) -> None:
        body.set("max_tokens", to=min(limit, number(body.get("max_tokens")) or limit))
        fallbacks = objects(body.get("fallbacks"))
        for entry in fallbacks:
            if count(entry.get("max_tokens")) > limit:
                entry["max_tokens"] = limit
            if count(obj(entry.get("thinking")).get("budget_tokens")) >= limit:
                lower = {**entry["thinking"], "budget_tokens": max(limit // 2, _MIN_THINKING)}
                entry["thinking"] = lower if limit > _MIN_THINKING else {"type": "disabled"}
        if fallbacks:
            body.set("fallbacks", to=fallbacks)

    def set_thinking(self, body: Body, budget: int) -> None:
        body.set("thinking", "budget_tokens", to=budget)
        _leave_thread(body)

    def count_request(self, body: Body, path: str) -> str | None:
        body.keep_only(COUNTED_FIELDS)
        return path.rstrip("/") + "/count_tokens"

    def note_place(self, item: Json, before: Json) -> int | None:
        if item.get("role") != "user":  # a prefill, or a paused turn
            return None
        if _awaits_server_call(before):  # then the message may hold only results
            return None
        content = item.get("content")
        return len(content) if isinstance(content, list) else 1

    def with_note(self, item: Raw, place: int, text: str, model: str) -> list[Raw]:
        blocks = _blocks(item)
        # Not at the end: a client may later add blocks to this message, after the note.
        blocks.insert(place, raw({"type": "text", "text": text}))
        return [raw({**raw_fields(item), "content": blocks})]

    def disable_tools(self, body: Body, provider: str = "") -> None:
        body.set("tool_choice", to={"type": "none"})
        _leave_thread(body)

    def answer_calls(self, body: Body, calls: list[ToolCall], text: str) -> None:
        result = {"type": "tool_result", "content": text, "is_error": True}
        results = [raw({**result, "tool_use_id": call.id}) for call in calls]
        first, *rest = self.history(body) or [raw({"role": "user", "content": []})]
        if results:
            message = raw({**raw_fields(first), "content": [*results, *_blocks(first)]})
            body.set("messages", to=[message, *rest])

    def continue_from(self, body: Body, reply_id: str) -> None:
        body.set("thread", "previous_message_id", to=reply_id)

    def question(self, model: str, system: str, user: str, limit: int) -> tuple[str, Json]:
        body = {"system": system, "messages": [{"role": "user", "content": user}]}
        return "/messages", {"model": model, **body, "max_tokens": limit}

    def new_reply_id(self, token: str) -> str:
        return f"msg_loopguard{token}"

    def build_reply(self, text: str, reply_id: str, body: Body, path: str) -> OwnReply:
        options = self.options(body, path)
        if options.stream:
            return self.streamed_reply(text, reply_id, options.model)
        said = {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}
        return OwnReply("application/json", encode(_empty_message(reply_id, options.model) | said))

    def add_line(self, reply: Json, line: str) -> None:
        blocks = objects(reply.get("content"))
        # Into the last block, since Claude Code prints that one alone.
        if blocks and blocks[-1].get("type") == "text":
            blocks[-1]["text"] = string(blocks[-1].get("text")) + paragraph(True, line)
        else:
            reply["content"] = [*blocks, {"type": "text", "text": line}]

    def drop_calls(self, reply: Json, only_cut: bool = False) -> None:
        blocks = objects(reply.get("content"))
        if only_cut:
            cut = bool(blocks) and blocks[-1].get("type") == "tool_use"
            reply["content"] = blocks[:-1] if cut else blocks
            return
        answered = {string(block.get("tool_use_id")) for block in blocks}
        calls = ("tool_use", *_SERVER_CALLS)
        reply["content"] = [
            b for b in blocks if b.get("type") not in calls or _call(b).id in answered
        ]
        reply["stop_reason"] = "end_turn"

    def keep_alive_bytes(self, path: str, codex: bool) -> bytes:
        return self.framing.frame(self.new_tail("").keep_alive())

    def new_tail(self, model: str) -> StreamTail:
        return _MessagesTail(model)


def _empty_message(reply_id: str, model: str) -> Json:
    return {
        "id": reply_id,
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }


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


class _MessagesTail(StreamTail):
    structure_pattern = re.compile(rb'message_|_block_st|signature_delta|"ping"')
    wants_text = False

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._seen: set[str] = set()  # the types of event
        self._blocks = 0
        self._last_type = ""  # of the last block
        self._open = False  # the last block has not stopped
        self._signed = False
        self._has_calls = False

    def see(self, event: Json) -> None:
        kind = string(event.get("type"))
        if kind.startswith("message_"):
            self._seen.add(kind)
        elif kind == "content_block_start":
            self._last_type = string(obj(event.get("content_block")).get("type"))
            self._blocks += 1
            self._open, self._signed = True, False
        elif kind == "content_block_stop":
            self._open = False
            self._has_calls = self._has_calls or self._last_type == "tool_use"
        elif obj(event.get("delta")).get("signature"):
            self._signed = True

    def kind(self, event: Json) -> EventKind:
        kind = event.get("type")
        if kind == "content_block_start":
            return EventKind.CALL if _starts_call(event) else EventKind.CONTENT
        closing = kind in ("content_block_stop", "message_delta", "message_stop")
        return EventKind.CLOSING if closing else EventKind.OTHER

    def end_early(self, text: str, usage: Usage | None, reply_id: str) -> list[Json]:
        if "message_stop" in self._seen:
            return []
        if "message_delta" in self._seen:
            return [{"type": "message_stop"}]
        start = {"type": "message_start", "message": _empty_message(reply_id, self.model)}
        # Clients run a call when its block stops, or when the reply's stop reason is "tool_use".
        in_call = self._open and self._last_type == "tool_use"
        reason = "tool_use" if self._has_calls and not in_call else "end_turn"
        return [
            *([] if self._seen else [start]),
            *self._closed_with(text),
            {
                "type": "message_delta",
                "delta": {"stop_reason": reason, "stop_sequence": None},
                "usage": {"output_tokens": usage.output if usage else 0},
            },
            {"type": "message_stop"},
        ]

    def _closed_with(self, text: str) -> list[Json]:
        index, block = self._blocks - 1, _text_block(self._blocks, text)
        stop = {"type": "content_block_stop", "index": index}
        if not self._open or self._last_type.endswith("tool_use"):
            return block
        if self._last_type == "text":
            return [_text_delta(index, paragraph(True, text)), stop]
        if self._last_type == "thinking" and not self._signed:
            delta = {"type": "signature_delta", "signature": CUT_SIGNATURE}
            return [{"type": "content_block_delta", "index": index, "delta": delta}, stop, *block]
        return [stop, *block]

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

    def without_calls(self, held: list[Json], only_cut: bool) -> list[Json]:
        starts = [at for at, e in enumerate(held) if e.get("type") == "content_block_start"]
        candidates = starts[-1:] if only_cut else starts
        first = next((at for at in candidates if _starts_call(held[at])), len(held))
        last = [e for e in held[first:] if not string(e.get("type")).startswith("content_block")]
        for event in last:
            if event.get("type") == "message_delta" and not only_cut:
                event["delta"] = {**obj(event.get("delta")), "stop_reason": "end_turn"}
        return held[:first] + last

    def with_line(self, held: list[Json], line: str) -> list[Json]:
        stops = [at for at, event in enumerate(held) if event.get("type") == "content_block_stop"]
        if stops and self._last_type == "text":
            at = stops[-1]
            delta = _text_delta(count(held[at].get("index")), paragraph(True, line))
            return [*held[:at], delta, *held[at:]]
        at = stops[-1] + 1 if stops else 0
        return [*held[:at], *_text_block(self._blocks, line), *held[at:]]

    def keep_alive(self) -> Json:
        return {"type": "ping"}


MESSAGES = Messages()
ROUTES = (
    RouteRule(r"/messages$", RouteKind.MODEL, MESSAGES),
    RouteRule(r"/messages/count_tokens$", RouteKind.COUNT, MESSAGES),
)

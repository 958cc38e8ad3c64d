"""Anthropic Messages."""

import re
from itertools import groupby, zip_longest
from typing import Any

from msgspec import Raw

from loopguard.wire.apis.anthropic_stream import MessagesTail, empty_message, tool_call
from loopguard.wire.apis.base import (
    MIN_THINKING,
    SERVER_TOOLS,
    ConversationApi,
    Entry,
    Fallback,
    Offer,
    Options,
    RouteKind,
    RouteRule,
    ToolResult,
    alternatives,
    deferred_bytes,
    ends_in_own_block,
)
from loopguard.wire.body import (
    Body,
    Json,
    as_text,
    count,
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
from loopguard.wire.tail import CUT_SIGNATURE, StreamTail, paragraph

# Anthropic defines these tools, and the client runs them.
_BUILT_IN_TOOLS = ("bash_", "text_editor_", "computer_", "memory_", "browser_", "wait_")
# A refusal that comes before any output is billed only in these categories.
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")
_ATTEMPTS = ("message", "fallback_message")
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
    """Add up the steps that one model ran."""
    names = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
    sums: Json = {name: sum(getattr(step, name) for step in steps) for name in names}
    return Usage(**sums, model=steps[0].model)


def _fallback(entry: Json, speed: str) -> Fallback:
    limit = number(entry.get("max_tokens"))
    return Fallback(string(entry.get("model")), limit, string(entry.get("speed", speed)))


def _session(user_id: str) -> str:
    """Return the session that Claude Code names in `metadata.user_id`, in either of its forms."""
    if user_id.startswith("{"):
        return string(obj(loads(user_id.encode())).get("session_id"))
    old_form = _OLD_SESSION.search(user_id)
    return old_form[1] if old_form else ""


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
        (block.get("type") in _SERVER_CALLS and tool_call(block).id not in answered)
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
    """Return the texts in a message or result, and record its other blocks on `entry`."""
    if not isinstance(content, list):
        return [as_text(content)] if content else []
    texts = []
    for block in objects(content):
        kind = block.get("type")
        if kind == "text":
            texts.append(string(block.get("text")))
        elif kind == "tool_use":
            entry.calls.append(tool_call(block))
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
    own_id_prefix = "msg_loopguard"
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
        options = Options(
            model=string(body.get("model")),
            stream=bool(body.get("stream")),
            limit=number(body.get("max_tokens")),
            thinking=count(obj(body.get("thinking")).get("budget_tokens")),
            tier=string(body.get("speed")),
            alternatives=alternatives(body),
            structured=bool(
                obj(body.get("output_config")).get("format") or body.get("output_format")
            ),
            region=string(body.get("inference_geo")),
            side=body.get("compaction") is not None,
            session=_session(string(obj(body.get("metadata")).get("user_id"))),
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
        waits = any(b.get("type") == "tool_use" and tool_call(b).id in answered for b in blocks)
        calls = ("tool_use",) if waits else ("tool_use", *_SERVER_CALLS)
        kept = [
            block
            for block in blocks
            if block.get("signature") != CUT_SIGNATURE
            and (block.get("type") not in calls or tool_call(block).id in answered)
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
            summary.calls.append(tool_call(block))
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
                lower = {**entry["thinking"], "budget_tokens": max(limit // 2, MIN_THINKING)}
                entry["thinking"] = lower if limit > MIN_THINKING else {"type": "disabled"}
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

    def own_reply(self, text: str, reply_id: str, model: str) -> Json:
        said = {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}
        return empty_message(reply_id, model) | said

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
            b for b in blocks if b.get("type") not in calls or tool_call(b).id in answered
        ]
        reply["stop_reason"] = "end_turn"

    def new_tail(self, model: str) -> StreamTail:
        return MessagesTail(model)


MESSAGES = Messages()
ROUTES = (
    RouteRule(r"/messages$", RouteKind.MODEL, MESSAGES),
    RouteRule(r"/messages/count_tokens$", RouteKind.COUNT, MESSAGES),
)

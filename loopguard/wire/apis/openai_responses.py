"""OpenAI Responses, with stored history, background calls and compaction."""

import re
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
    RouteKind,
    RouteRule,
    ToolResult,
    alternatives,
    deferred_bytes,
)
from loopguard.wire.apis.openai_responses_stream import (
    LAST_EVENTS,
    OWN_MESSAGE,
    ResponsesTail,
    before_calls,
    completed,
    empty_response,
    extend_text,
    new_message,
    runs_at_provider,
    tool_call,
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
    raw_items,
    string,
)
from loopguard.wire.framing import NAMED_SSE, SSE_COMMENT
from loopguard.wire.output import STRING, OutputPattern
from loopguard.wire.response import ResponseSummary, ToolCall, Usage
from loopguard.wire.tail import StreamTail

_CLIENT_TOOLS = ("function", "custom", "namespace")
_BUILT_IN_TOOLS = ("local_shell", "shell", "apply_patch", "computer", "computer_use_preview")
_BLANK_PICTURE = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
_COUNTED = ("model", "input", "instructions", "tools", "tool_choice", "text", "reasoning")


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


def _call_or_result(item: Json, kind: str) -> Entry:
    """Read an item that is not a message: a call, a result, reasoning or a compaction."""
    call_id = item.get("call_id") or (kind == "local_shell_call_output" and item.get("id"))
    if kind.endswith("_output") and string(call_id) and not runs_at_provider(item):
        entry, output = Entry("user"), item.get("output", item.get("tools"))
        if obj(output).get("type") == "computer_screenshot" or obj(output).get("image_url"):
            output = [{**obj(output), "type": "input_image"}]
        text = "\n".join(openai.content_texts(output, entry)) or as_text(output or None)
        entry.results.append(ToolResult(string(call_id), "", text))
        return entry
    if kind in ("compaction", "mcp_approval_response"):
        return Entry("user")
    entry = Entry("assistant")
    if call := tool_call(item):
        entry.calls.append(call)
    elif item.get("id") and not item.get("encrypted_content"):
        entry.extras.unbounded = STORED_ITEMS  # the provider looks up its content by the id
    if kind == "image_generation_call" and (picture := string(item.get("result"))):
        entry.add_media(picture, inline=True, image=True)
    return entry


def _offer(tools: Any) -> Offer:
    listed, hosted, built_in = objects(tools), False, 0
    for tool in listed:
        kind = tool.get("type")
        at_client = kind in _BUILT_IN_TOOLS or tool.get("execution") == "client"
        if at_client and not runs_at_provider(tool):
            built_in += 1
        elif kind not in _CLIENT_TOOLS:
            hosted = True
    searches = any(
        t.get("type") == "tool_search" and t.get("execution") != "client" for t in listed
    )
    in_namespaces = [inner for tool in listed for inner in objects(tool.get("tools"))]
    return Offer(bool(tools), hosted, built_in, deferred_bytes(listed + in_namespaces), searches)


def _deltas(events: str) -> tuple[str, str]:
    """Return patterns for the output in some `*.delta` events, with its type before or after it."""
    kind = rf'"response\.{events}\.delta"'
    return rf'{kind}[^\n]*?"delta": <string>', rf'"delta": (?={STRING}[^\n]*?{kind})<string>'


class Compaction(openai.OpenAi):
    """`/responses/compact`. `Responses` reads in the same way, and adds limits and replies."""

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
            alternatives=alternatives(body),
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
        edited = string(item.get("id")).startswith(OWN_MESSAGE)
        if kind == "item_reference" or (kind == "message" and not role):
            return Entry("assistant", extras=Extras(unbounded=STORED_ITEMS, edited=edited))
        if kind in ("message", "agent_message"):
            entry = Entry("assistant" if role == "assistant" and kind == "message" else "user")
            entry.texts = openai.content_texts(item.get("content"), entry)
            # Codex sends a message back without its id.
            ours = any(text.lstrip().startswith(OWN_PREFIX) for text in entry.texts[:1])
            entry.extras.edited = edited or (ours and entry.role == "assistant")
            return entry
        return _call_or_result(item, kind)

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
        return ResponsesTail(model)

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
        if call := tool_call(item):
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
        elif kind in LAST_EVENTS or "usage" in event:
            self.read(obj(event.get("response")) or event, summary)
            summary.ended = True


class Responses(Compaction, ConversationApi):
    name = "openai-responses"
    can_question = True
    own_id_prefix = "resp_loopguard"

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

    def own_reply(self, text: str, reply_id: str, model: str) -> Json:
        return completed(empty_response(reply_id, model), [new_message(text)], Usage())

    def add_line(self, reply: Json, line: str) -> None:
        output = objects(reply.get("output"))
        if not (output and extend_text(output[-1], line)):
            reply["output"] = [*output, new_message(line)]

    def drop_calls(self, reply: Json, only_cut: bool = False) -> None:
        reply["output"] = before_calls(objects(reply.get("output")), only_cut)

    def keep_alive_bytes(self, path: str, codex: bool) -> bytes:
        # OpenAI's SDK refuses any event before response.created.
        return super().keep_alive_bytes(path, codex) if codex else SSE_COMMENT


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


RESPONSES = Responses()
CHATGPT_RESPONSES = ChatGptResponses()
_STORED = r"/responses/(?!compact$|input_tokens$)[^/]+"
ROUTES = (
    RouteRule(r"/backend-api/codex/responses$", RouteKind.MODEL, CHATGPT_RESPONSES),
    RouteRule(r"/responses$", RouteKind.MODEL, CHATGPT_RESPONSES, when=_on_chatgpt),
    RouteRule(r"/responses$", RouteKind.MODEL, RESPONSES),
    RouteRule(r"/responses/compact$", RouteKind.MODEL, Compaction()),
    RouteRule(r"/responses/input_tokens$", RouteKind.COUNT, RESPONSES),
    RouteRule(_STORED + "/cancel$", RouteKind.FETCH, RESPONSES),
    RouteRule(_STORED + "$", RouteKind.FETCH, RESPONSES, method="GET"),
)

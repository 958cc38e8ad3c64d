"""OpenAI Chat Completions, and the hosts that copy it."""

import re
import time
from typing import Any

from msgspec import Raw

from loopguard.wire.apis import openai
from loopguard.wire.apis.base import (
    SERVER_TOOLS,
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
    loads,
    number,
    obj,
    objects,
    raw,
    string,
)
from loopguard.wire.response import ResponseSummary, ToolCall

_LIMITS = ("max_completion_tokens", "max_tokens")
# These refuse a user message straight after a tool result, on any host.
_MISTRAL = re.compile(r"mistral|mixtral|codestral|devstral|magistral|ministral|pixtral", re.I)
_SEARCHES = re.compile(r"search|compound|sonar|:online")
# OpenAI's reasoning models refuse max_tokens; most other hosts ignore or refuse its successor.
_NEW_LIMIT_HOSTS = ("openai", "azure", "groq", "x-ai", "cerebras")
_NEW_LIMIT_MODELS = re.compile(r"gpt-(?!oss)|o\d")
# These report usage unasked, and Mistral refuses fields that it does not know.
_VOLUNTEERS = ("mistral", "groq")


def _calls(message: Json) -> list[ToolCall]:
    calls = []
    legacy = [{"function": message["function_call"]}] if message.get("function_call") else []
    for call in objects(message.get("tool_calls")) or legacy:
        inner = obj(call.get("function") or call.get("custom"))
        arguments = as_text(inner.get("arguments", inner.get("input")))
        calls.append(ToolCall(string(call.get("id")), string(inner.get("name")), arguments))
    return calls


def _is_whole(arguments: str) -> bool:
    return not arguments.startswith("{") or loads(arguments.encode(errors="replace")) is not None


def _drop_calls(choice: Json, message: Json) -> None:
    message.pop("tool_calls", None)
    message.pop("function_call", None)
    if choice.get("finish_reason") in ("tool_calls", "function_call"):
        choice["finish_reason"] = "stop"


class Completions(Api):
    """The older route that takes a bare prompt. Chat shares its limits, usage and streams."""

    name = "openai-completions"
    generates = True
    # "usage", "tool_calls" and [DONE], from a rare letter on: every chunk is searched for them.
    usage_pattern = re.compile(rb'ge"\s*:\s*\{|_calls"\s*:\s*\[|DONE\]')

    def options(self, body: Body, path: str) -> Options:
        limits = [limit for name in _LIMITS if (limit := number(body.get(name))) is not None]
        options = Options(
            model=openai.model_of(body, path),
            stream=bool(body.get("stream")),
            limit=max(limits, default=None),
            choices=max(count(body.get("n")), count(body.get("best_of")), 1),
            tier=string(body.get("service_tier")),
            structured=obj(body.get("response_format")).get("type", "text") != "text",
        )
        prompt = body.get("prompt")
        if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int):
            options.choices *= len(prompt)
        hosted = body.get("web_search_options") is not None or body.get("plugins")
        if hosted or _SEARCHES.search(options.model):
            options.unbounded = SERVER_TOOLS
        elif body.get("models"):
            options.unbounded = "fallback models"
        return options

    def read(self, reply: Json, reading: ResponseSummary) -> None:
        openai.read_identity(reply, reading)
        choices = objects(reply.get("choices"))
        choice = choices[0] if choices else {}
        usage = reply.get("usage") or obj(reply.get("x_groq")).get("usage") or choice.get("usage")
        openai.read_usage(obj(usage), reading)
        message = obj(choice.get("message") or choice.get("delta"))
        reading.add_text(string(message.get("content")))
        reading.calls = reading.calls or _calls(message)

    def read_event(self, event: Json, reading: ResponseSummary) -> None:
        self.read(event, reading)
        if event.get("usage"):
            # Some servers send a running count with every chunk.
            choices = objects(event.get("choices"))
            running = any(c.get("finish_reason") is None and c.get("delta") for c in choices)
            reading.final = reading.usage is not None and not running

    def error(self, status: int, code: str, message: str) -> Json:
        return openai.error(status, code, message)

    def set_limit(self, body: Body, limit: int, provider: str) -> None:
        names = [name for name in _LIMITS if number(body.get(name)) is not None]
        for name in names or [self._limit_field(body, provider)]:
            body.set(name, to=min(limit, number(body.get(name)) or limit))

    def _limit_field(self, body: Body, provider: str) -> str:
        return "max_tokens"

    def ask_usage(self, body: Body, provider: str) -> bool:
        if provider in _VOLUNTEERS or obj(body.get("stream_options")).get("include_usage"):
            return False
        body.set("stream_options", "include_usage", to=True)
        return True

    def only_usage(self, event: Json) -> bool:
        return bool(event.get("usage")) and not event.get("choices")


class Chat(Completions, ConversationApi):
    name = "openai-chat"
    history_field = "messages"
    prompt_fields = ("system", "tools", "functions", "response_format", "cache_control")
    tools_fields = ("tools", "functions")

    def options(self, body: Body, path: str) -> Options:
        options = super().options(body, path)
        options.thinking = count(obj(body.get("reasoning")).get("max_tokens"))  # OpenRouter
        return options

    def entry(self, item: Json) -> Entry:
        role = item.get("role")
        if role in ("system", "developer"):
            return Entry("system", offers_tools=bool(item.get("tools")))
        entry = Entry("assistant" if role == "assistant" else "user")
        texts = openai.content_texts(item.get("content"), entry)
        if role in ("tool", "function"):
            call_id, name = string(item.get("tool_call_id")), string(item.get("name"))
            entry.results.append(ToolResult(call_id, name, "\n".join(texts)))
        else:
            entry.texts, entry.calls = texts, _calls(item)
        return entry

    def offer(self, tools: Any) -> Offer:
        kinds = [tool.get("type", "function") for tool in objects(tools)]
        return Offer(bool(kinds), any(kind not in ("function", "custom") for kind in kinds))

    def _limit_field(self, body: Body, provider: str) -> str:
        modern = _NEW_LIMIT_MODELS.match(string(body.get("model")))
        new = provider in _NEW_LIMIT_HOSTS or (not provider and modern)
        return "max_completion_tokens" if new else "max_tokens"

    def set_thinking(self, body: Body, budget: int) -> None:
        body.set("reasoning", "max_tokens", to=budget)

    def with_note(self, item: Raw, place: int, text: str, model: str) -> list[Raw]:
        note = raw({"role": "user", "content": text})
        if _MISTRAL.search(model) and obj(loads(item)).get("role") != "assistant":
            return [item, raw({"role": "assistant", "content": "OK"}), note]
        return [item, note]

    def disable_tools(self, body: Body) -> None:
        if body.get("tools"):
            body.set("tool_choice", to="none")
        elif body.get("functions"):
            body.set("function_call", to="none")

    def new_reply_id(self, token: str) -> str:
        return f"chatcmpl-loopguard{token}"

    def build_reply(self, text: str, reply_id: str, body: Body, path: str) -> OwnReply:
        head = {"id": reply_id, "created": int(time.time()), "model": openai.model_of(body, path)}
        message = {"role": "assistant", "content": text}
        usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
        if not body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            whole = {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
            return OwnReply("application/json", encode(whole))
        head["object"] = "chat.completion.chunk"
        events: list[Json] = [
            {**head, "choices": [{"index": 0, "delta": message, "finish_reason": None}]},
            {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        ]
        if obj(body.get("stream_options")).get("include_usage"):
            events.append({**head, "choices": [], "usage": usage})
        frames = b"".join(map(self.framing.frame, events))
        return OwnReply(self.framing.content_type, frames + b"data: [DONE]\n\n")

    def add_line(self, reply: Json, line: str) -> None:
        for choice in objects(reply.get("choices")):
            message = obj(choice.get("message"))
            content = message.get("content")
            if isinstance(content, list):
                content.append({"type": "text", "text": paragraph(content, line)})
            else:
                message["content"] = string(content) + paragraph(content, line)

    def drop_calls(self, reply: Json) -> None:
        for choice in objects(reply.get("choices")):
            _drop_calls(choice, obj(choice.get("message")))

    def all_calls(self, reply: Json) -> list[ToolCall]:
        return [
            call for c in objects(reply.get("choices")) for call in _calls(obj(c.get("message")))
        ]

    def ending(self) -> StreamTail:
        return _ChatEnding()


class _ChatEnding(StreamTail):
    def __init__(self) -> None:
        self._head: Json = {}
        self._spoke = False

    def see(self, event: Json) -> EventKind:
        self._head = {k: event[k] for k in ("id", "object", "created", "model") if k in event}
        flow = EventKind.OTHER
        for choice in objects(event.get("choices")):
            delta = obj(choice.get("delta"))
            self._spoke = self._spoke or bool(delta.get("content"))
            if delta.get("tool_calls") or delta.get("function_call"):
                return EventKind.CALL
            flow = EventKind.CLOSING if choice.get("finish_reason") else EventKind.CONTENT
        return flow

    def calls(self, held: list[Json]) -> list[ToolCall]:
        joined: dict[tuple[int, int], ToolCall] = {}
        whole: list[ToolCall] = []
        for choice in (choice for event in held for choice in objects(event.get("choices"))):
            delta = obj(choice.get("delta"))
            places = [count(piece.get("index")) for piece in objects(delta.get("tool_calls"))]
            for place, piece in zip(places or [0], _calls(delta), strict=False):
                key = (count(choice.get("index")), place)
                known = joined.get(key, ToolCall("", "", ""))
                # Some hosts reuse index 0, and some give each piece of one call a new id.
                renamed = piece.id and piece.name and known.id not in ("", piece.id)
                if renamed and (piece.name != known.name or _is_whole(known.arguments)):
                    whole.append(known)
                    known = ToolCall("", "", "")
                name = known.name if piece.name == known.name else known.name + piece.name
                joined[key] = ToolCall(
                    known.id or piece.id, name, known.arguments + piece.arguments
                )
        return [*whole, *joined.values()]

    def without_calls(self, held: list[Json]) -> list[Json]:
        for choice in (choice for event in held for choice in objects(event.get("choices"))):
            _drop_calls(choice, obj(choice.get("delta")))
        return held

    def with_line(self, held: list[Json], line: str) -> list[Json]:
        text = paragraph(self._spoke, line)
        for at, event in enumerate(held):
            for choice in objects(event.get("choices")):
                if not choice.get("finish_reason"):
                    continue
                if content := string(obj(choice.get("delta")).get("content")):
                    choice["delta"]["content"] = content + text
                    return held
                return [*held[:at], self._chunk(text, count(choice.get("index"))), *held[at:]]
        return [self._chunk(text, 0), *held]

    def _chunk(self, text: str, index: int) -> Json:
        choice = {"index": index, "delta": {"content": text}, "finish_reason": None}
        return {**self._head, "choices": [choice]}

    def keep_alive(self) -> Json:
        # An empty delta, not an empty list of choices: many clients index choices[0].
        return {**self._head, "choices": [{"index": 0, "delta": {}, "finish_reason": None}]}


COMPLETIONS = Completions()
CHAT = Chat()

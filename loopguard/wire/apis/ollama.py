"""Ollama's own chat, generate and embed routes. Its OpenAI-style ones need nothing of their own."""

import re
from datetime import UTC, datetime

from msgspec import Raw

from loopguard.wire.apis.base import (
    Api,
    ConversationApi,
    Entry,
    Options,
    RouteKind,
    RouteRule,
    ToolResult,
)
from loopguard.wire.body import Body, Json, as_text, count, obj, objects, raw, string
from loopguard.wire.framing import JSON_LINES
from loopguard.wire.output import OutputPattern
from loopguard.wire.response import ResponseSummary, ToolCall, Usage
from loopguard.wire.tail import EventKind, StreamTail, paragraph


def _message(reply: Json) -> Json:
    return obj(reply.get("message"))


def _calls(message: Json) -> list[ToolCall]:
    pairs = ((call, obj(call.get("function"))) for call in objects(message.get("tool_calls")))
    return [
        ToolCall(string(call.get("id")), string(inner.get("name")), as_text(inner.get("arguments")))
        for call, inner in pairs
    ]


class OllamaEmbeddings(Api):
    name = "ollama-embeddings"
    framing = JSON_LINES

    def options(self, body: Body, path: str) -> Options:
        return Options(string(body.get("model")))

    def read(self, reply: Json, summary: ResponseSummary) -> None:
        summary.model = string(reply.get("model")) or summary.model
        summary.hit_limit = reply.get("done_reason") == "length"
        # A count of zero is left out, and a call that only loads a model has neither.
        counted = reply.keys() & {"prompt_eval_count", "eval_count"}
        if counted or reply.get("done_reason") in ("load", "unload"):
            prompt, output = count(reply.get("prompt_eval_count")), count(reply.get("eval_count"))
            summary.usage, summary.final = Usage(prompt, output), True

    def error(self, status: int, code: str, message: str) -> Json:
        return {"error": message}


class OllamaGenerate(OllamaEmbeddings):
    name = "ollama-generate"
    generates = True
    usage_pattern = re.compile(rb'"done"\s*:\s*true|"tool_calls"')
    output_pattern = OutputPattern(
        text=('"(?:content|response)": <string>',),
        thinking=('"thinking": <string>',),
        arguments=('"arguments": <object>',),
    )

    def options(self, body: Body, path: str) -> Options:
        options = super().options(body, path)
        options.stream = body.get("stream") is not False
        # Zero and below mean no limit.
        options.limit = count(obj(body.get("options")).get("num_predict")) or None
        options.structured = bool(body.get("format"))
        return options

    def read_event(self, event: Json, summary: ResponseSummary) -> None:
        self.read(event, summary)
        summary.ended = event.get("done") is True

    def set_limit(self, body: Body, limit: int, provider: str) -> None:
        body.set("options", "num_predict", to=limit)

    def new_tail(self, model: str) -> StreamTail:
        return _GenerateTail(model)


class OllamaChat(OllamaGenerate, ConversationApi):
    name = "ollama-chat"
    history_field = "messages"
    prompt_fields = ("system", "tools", "format")
    calls_lack_ids = True

    def entry(self, item: Json) -> Entry:
        role = string(item.get("role")).lower()
        if role == "system":
            return Entry("system")
        entry = Entry("assistant" if role == "assistant" else "user")
        texts = [text] if (text := as_text(item.get("content"))) else []
        if isinstance(images := item.get("images"), list):
            texts += [entry.add_media(as_text(each), inline=True, image=True) for each in images]
        if role == "tool":
            call_id, name = string(item.get("tool_call_id")), string(item.get("tool_name"))
            entry.results.append(ToolResult(call_id, name, "\n".join(texts)))
        else:
            entry.texts, entry.calls = texts, _calls(item)
        return entry

    def read(self, reply: Json, summary: ResponseSummary) -> None:
        super().read(reply, summary)
        summary.add_text(string(_message(reply).get("content")))
        summary.calls += _calls(_message(reply))

    def with_note(self, item: Raw, place: int, text: str, model: str) -> list[Raw]:
        return [item, raw({"role": "user", "content": text})]

    def disable_tools(self, body: Body, provider: str = "") -> None:
        body.set("tools", to=[])  # there is no tool_choice

    def own_reply(self, text: str, reply_id: str, model: str) -> Json:
        first, last = self.new_tail(model).end_early(text, None, reply_id)
        return last | {"message": first["message"]}

    def add_line(self, reply: Json, line: str) -> None:
        text = string(_message(reply).get("content"))
        _message(reply)["content"] = text + paragraph(text, line)

    def drop_calls(self, reply: Json, only_cut: bool = False) -> None:
        if not only_cut:  # Ollama gives a call whole or not at all
            _message(reply).pop("tool_calls", None)

    def new_tail(self, model: str) -> StreamTail:
        return _OllamaTail(model)


class _OllamaTail(StreamTail):
    structure_pattern = re.compile(rb'"done"\s*:\s*true')

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._ended = False

    def see(self, event: Json) -> None:
        self.model = string(event.get("model")) or self.model
        self.has_text |= bool(_message(event).get("content") or event.get("response"))
        self._ended |= bool(event.get("done"))

    def kind(self, event: Json) -> EventKind:
        if _message(event).get("tool_calls"):
            return EventKind.CALL
        return EventKind.CLOSING if event.get("done") else EventKind.CONTENT

    def end_early(self, text: str, usage: Usage | None, reply_id: str) -> list[Json]:
        usage = usage or Usage()
        counts = {"prompt_eval_count": usage.input, "eval_count": usage.output}
        last = self._chunk("") | {"done": True, "done_reason": "stop", **counts}
        return [] if self._ended else [self._chunk(paragraph(self.has_text, text)), last]

    def calls(self, held: list[Json]) -> list[ToolCall]:
        return [call for event in held for call in _calls(_message(event))]

    def without_calls(self, held: list[Json], only_cut: bool) -> list[Json]:
        for event in [] if only_cut else held:
            _message(event).pop("tool_calls", None)
        return held

    def with_line(self, held: list[Json], line: str) -> list[Json]:
        # Some clients read no text from the last event, so whatever it has goes with the line.
        at = next((at for at, event in enumerate(held) if event.get("done")), len(held))
        last = _message(held[at]) if at < len(held) else {}
        text, last["content"] = string(last.get("content")), ""
        return [*held[:at], self._chunk(text + paragraph(self.has_text, line)), *held[at:]]

    def keep_alive(self) -> Json:
        return self._chunk("")  # the Python client fails on a blank line

    def _chunk(self, text: str) -> Json:
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        return {"model": self.model, "created_at": now, **self._text_field(text), "done": False}

    def _text_field(self, text: str) -> Json:
        return {"message": {"role": "assistant", "content": text}}


class _GenerateTail(_OllamaTail):
    def _text_field(self, text: str) -> Json:
        return {"response": text}


OLLAMA_GENERATE = OllamaGenerate()
OLLAMA_CHAT = OllamaChat()
ROUTES = (
    RouteRule(r"/api/chat$", RouteKind.MODEL, OLLAMA_CHAT),
    RouteRule(r"/api/generate$", RouteKind.MODEL, OLLAMA_GENERATE),
    RouteRule(r"/api/embed(dings)?$", RouteKind.MODEL, OllamaEmbeddings()),
)

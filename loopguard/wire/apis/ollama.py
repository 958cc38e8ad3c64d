"""Ollama's own chat, generate and embed routes. Its OpenAI-style ones need nothing of their own."""

import re
from datetime import UTC, datetime

from msgspec import Raw

from loopguard.wire.apis.base import (
    Api,
    ConversationApi,
    Entry,
    EventKind,
    Options,
    OwnReply,
    StreamTail,
    ToolResult,
    paragraph,
)
from loopguard.wire.body import Body, Json, as_text, count, encode, obj, objects, raw, string
from loopguard.wire.framing import JSON_LINES
from loopguard.wire.response import ResponseSummary, ToolCall, Usage


def _message(reply: Json) -> Json:
    return obj(reply.get("message"))


def _calls(message: Json) -> list[ToolCall]:
    pairs = ((call, obj(call.get("function"))) for call in objects(message.get("tool_calls")))
    return [
        ToolCall(string(call.get("id")), string(inner.get("name")), as_text(inner.get("arguments")))
        for call, inner in pairs
    ]


def _chunk(model: str, text: str) -> Json:
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
    message = {"role": "assistant", "content": text}
    return {"model": model, "created_at": now, "message": message, "done": False}


class OllamaEmbeddings(Api):
    name = "ollama-embeddings"
    framing = JSON_LINES

    def options(self, body: Body, path: str) -> Options:
        return Options(string(body.get("model")))

    def read(self, reply: Json, reading: ResponseSummary) -> None:
        reading.model = string(reply.get("model")) or reading.model
        # A count of zero is left out, and a call that only loads a model has neither.
        counted = reply.keys() & {"prompt_eval_count", "eval_count"}
        if counted or reply.get("done_reason") in ("load", "unload"):
            prompt, output = count(reply.get("prompt_eval_count")), count(reply.get("eval_count"))
            reading.usage, reading.final = Usage(prompt, output), True

    def error(self, status: int, code: str, message: str) -> Json:
        return {"error": message}


class OllamaGenerate(OllamaEmbeddings):
    name = "ollama-generate"
    generates = True
    usage_pattern = re.compile(rb'"done"\s*:\s*true|"tool_calls"')

    def options(self, body: Body, path: str) -> Options:
        options = super().options(body, path)
        options.stream = body.get("stream") is not False
        # Zero and below mean no limit.
        options.limit = count(obj(body.get("options")).get("num_predict")) or None
        options.structured = bool(body.get("format"))
        return options

    def read_event(self, event: Json, reading: ResponseSummary) -> None:
        self.read(event, reading)
        reading.ended = event.get("done") is True

    def set_limit(self, body: Body, limit: int, provider: str) -> None:
        body.set("options", "num_predict", to=limit)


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

    def read(self, reply: Json, reading: ResponseSummary) -> None:
        super().read(reply, reading)
        reading.add_text(string(_message(reply).get("content")))
        reading.calls += _calls(_message(reply))

    def with_note(self, item: Raw, place: int, text: str, model: str) -> list[Raw]:
        return [item, raw({"role": "user", "content": text})]

    def disable_tools(self, body: Body) -> None:
        body.set("tools", to=[])  # there is no tool_choice

    def build_reply(self, text: str, reply_id: str, body: Body, path: str) -> OwnReply:
        options = self.options(body, path)
        end = {"done": True, "done_reason": "stop", "prompt_eval_count": 0, "eval_count": 0}
        if not options.stream:
            return OwnReply("application/json", encode(_chunk(options.model, text) | end))
        events = (_chunk(options.model, text), _chunk(options.model, "") | end)
        return OwnReply(self.framing.content_type, b"".join(map(self.framing.frame, events)))

    def add_line(self, reply: Json, line: str) -> None:
        text = string(_message(reply).get("content"))
        _message(reply)["content"] = text + paragraph(text, line)

    def drop_calls(self, reply: Json) -> None:
        _message(reply).pop("tool_calls", None)

    def keep_alive_bytes(self, path: str, codex: bool) -> bytes:
        return self.framing.frame(self.ending().keep_alive())

    def ending(self) -> StreamTail:
        return _OllamaEnding()


class _OllamaEnding(StreamTail):
    def __init__(self) -> None:
        self._model = ""
        self._spoke = False

    def see(self, event: Json) -> EventKind:
        self._model = string(event.get("model")) or self._model
        self._spoke = self._spoke or bool(_message(event).get("content"))
        if _message(event).get("tool_calls"):
            return EventKind.CALL
        return EventKind.CLOSING if event.get("done") else EventKind.CONTENT

    def calls(self, held: list[Json]) -> list[ToolCall]:
        return [call for event in held for call in _calls(_message(event))]

    def without_calls(self, held: list[Json]) -> list[Json]:
        for event in held:
            _message(event).pop("tool_calls", None)
        return held

    def with_line(self, held: list[Json], line: str) -> list[Json]:
        # Some clients read no text from the last event, so whatever it has goes with the line.
        at = next((at for at, event in enumerate(held) if event.get("done")), len(held))
        last = _message(held[at]) if at < len(held) else {}
        text, last["content"] = string(last.get("content")), ""
        return [*held[:at], _chunk(self._model, text + paragraph(self._spoke, line)), *held[at:]]

    def keep_alive(self) -> Json:
        return _chunk(self._model, "")  # the Python client fails on a blank line


OLLAMA_EMBEDDINGS = OllamaEmbeddings()
OLLAMA_GENERATE = OllamaGenerate()
OLLAMA_CHAT = OllamaChat()

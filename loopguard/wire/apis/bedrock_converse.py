"""Bedrock's Converse."""

import re
from typing import Any

from msgspec import Raw

from loopguard.wire.apis import bedrock
from loopguard.wire.apis.base import (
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
    raw_fields,
    raw_items,
    string,
)
from loopguard.wire.eventstream import EVENT_STREAM
from loopguard.wire.response import ResponseSummary, ToolCall, Usage

_OWN_FIELDS = "additionalModelRequestFields"  # handed to the model as they are
_COUNTED = ("messages", "system", "toolConfig", _OWN_FIELDS)
_THINKING = ("thinking", "reasoning_config")
_MEDIA = ("image", "document", "video", "audio")
# Llama and Mistral refuse text beside a tool's result; only Claude and Nova are known to take
# it. An ARN that names no maker is most often Claude.
_OTHER_MAKER = re.compile(r"^(?!.*(claude|nova)).*\.")


def _call(block: Json) -> ToolCall | None:
    """A call that the agent is to run, and not one that Bedrock has run."""
    use = obj(block.get("toolUse"))
    if not use or use.get("type") == "server_tool_use":
        return None
    return ToolCall(
        string(use.get("toolUseId")), string(use.get("name")), as_text(use.get("input"))
    )


def _message(reply: Json) -> Json:
    return obj(obj(reply.get("output")).get("message"))


def _texts(content: Any, entry: Entry) -> list[str]:
    texts = []
    for block in objects(content):
        if "text" in block:
            texts.append(string(block["text"]))
        elif call := _call(block):
            entry.calls.append(call)
        elif result := obj(block.get("toolResult")):
            text = "\n".join(_texts(result.get("content"), entry))
            failed = result.get("status") == "error"
            entry.results.append(ToolResult(string(result.get("toolUseId")), "", text, failed))
        elif data := block.get("json", block.get("searchResult")):
            texts.append(as_text(data))
        elif guarded := obj(obj(block.get("guardContent")).get("text")):
            texts.append(string(guarded.get("text")))
        elif kind := next((kind for kind in _MEDIA if kind in block), ""):
            source = obj(obj(block[kind]).get("source"))
            data, inline = string(source.get("bytes")), "s3Location" not in source
            texts.append(
                entry.add_media(data or as_text(source), inline=inline, image=kind == "image")
            )
    return texts


def _real_blocks(blocks: list[Raw]) -> list[int]:
    """The positions of those that are no cache points, which clients move on every turn."""
    return [at for at, block in enumerate(blocks) if "cachePoint" not in raw_fields(block)]


def _text_delta(index: int, text: str) -> Json:
    return {"contentBlockDelta": {"contentBlockIndex": index, "delta": {"text": text}}}


def _text_block(index: int, text: str) -> list[Json]:
    return [_text_delta(index, text), {"contentBlockStop": {"contentBlockIndex": index}}]


def _started_call(event: Json) -> ToolCall | None:
    return _call(obj(obj(event.get("contentBlockStart")).get("start")))


def _delta(event: Json) -> Json:
    return obj(obj(event.get("contentBlockDelta")).get("delta"))


def _index(event: Json) -> int | None:
    """Which content block an event belongs to, if any."""
    return number(obj(next(iter(event.values()), None)).get("contentBlockIndex"))


class Converse(bedrock.Bedrock, ConversationApi):
    name = "bedrock-converse"
    history_field = "messages"
    prompt_fields = ("system", "toolConfig", "outputConfig")
    tools_fields = ("toolConfig",)
    framing = EVENT_STREAM
    # toolChoice has no "none", and a history with tool calls is refused without toolConfig.
    can_disable_tools = False

    def options(self, body: Body, path: str) -> Options:
        model, stream = bedrock.model_and_stream(path)
        own = obj(body.get(_OWN_FIELDS))
        limits = (obj(body.get("inferenceConfig")).get("maxTokens"), own.get("max_tokens"))
        return Options(
            model,
            stream,
            limit=max(map(count, limits)) or None,
            thinking=max(count(obj(own.get(name)).get("budget_tokens")) for name in _THINKING),
            tier=string(obj(body.get("serviceTier")).get("type")),
            structured=bool(obj(body.get("outputConfig")).get("textFormat")),
            unbounded="stored prompt" if ":prompt/" in model else "",
        )

    def entry(self, item: Json) -> Entry:
        if item.get("role") == "system":
            return Entry("system")
        entry = Entry("assistant" if item.get("role") == "assistant" else "user")
        entry.texts = _texts(item.get("content"), entry)
        if entry.role == "assistant":
            entry.results.clear()  # of tools that Bedrock ran
        return entry

    def offer(self, tools: Any) -> Offer:
        listed = objects(obj(tools).get("tools"))
        return Offer(bool(listed), any("systemTool" in tool for tool in listed))

    def read(self, reply: Json, reading: ResponseSummary) -> None:
        for block in objects(_message(reply).get("content")):
            reading.add_text(string(block.get("text")))
            if call := _call(block):
                reading.calls.append(call)
        router = obj(obj(reply.get("trace")).get("promptRouter"))
        reading.model = string(router.get("invokedModelId"))
        reading.tier = string(obj(reply.get("serviceTier")).get("type"))
        usage = obj(reply.get("usage"))
        if "inputTokens" not in usage:
            return
        read = count(usage.get("cacheReadInputTokens"))
        written = count(usage.get("cacheWriteInputTokens"))
        long = (part for part in objects(usage.get("cacheDetails")) if part.get("ttl") == "1h")
        reading.usage = Usage(
            input=count(usage["inputTokens"]) + read + written,
            output=count(usage.get("outputTokens")),
            cache_read=read,
            cache_write=written,
            cache_write_1h=sum(count(part.get("inputTokens")) for part in long),
        )
        reading.final = True

    def read_event(self, event: Json, reading: ResponseSummary) -> None:
        if "contentBlockDelta" in event:
            reading.add_text(string(_delta(event).get("text")))
        elif call := _started_call(event):
            reading.calls.append(call)
        elif "metadata" in event:
            self.read(obj(event["metadata"]), reading)
            reading.ended = reading.final

    def set_limit(self, body: Body, limit: int, provider: str) -> None:
        own = "max_tokens" in obj(body.get(_OWN_FIELDS))
        if own:
            body.set(_OWN_FIELDS, "max_tokens", to=limit)
        if not own or "maxTokens" in obj(body.get("inferenceConfig")):
            body.set("inferenceConfig", "maxTokens", to=limit)

    def set_thinking(self, body: Body, budget: int) -> None:
        own = obj(body.get(_OWN_FIELDS))
        for name in _THINKING:
            if "budget_tokens" in obj(own.get(name)):
                body.set(_OWN_FIELDS, name, "budget_tokens", to=budget)

    def count_request(self, body: Body, path: str) -> str | None:
        body.keep_only(_COUNTED)
        counted = body.fields
        body.keep_only(())
        body.set("input", "converse", to=counted)
        return bedrock.count_path(path)

    def note_place(self, item: Json) -> int | None:
        if item.get("role") != "user":  # a prefill
            return None
        return sum("cachePoint" not in block for block in objects(item.get("content")))

    def with_note(self, item: Raw, place: int, text: str, model: str) -> list[Raw]:
        fields = raw_fields(item)
        blocks = raw_items(fields.get("content")) or []
        if _OTHER_MAKER.match(model) and any("toolResult" in raw_fields(b) for b in blocks):
            turns = (("assistant", "OK"), ("user", text))  # roles have to alternate
            return [item, *(raw({"role": r, "content": [{"text": said}]}) for r, said in turns)]
        before = _real_blocks(blocks)[:place]
        blocks.insert(before[-1] + 1 if before else 0, raw({"text": text}))
        return [raw({**fields, "content": blocks})]

    def disable_tools(self, body: Body) -> None:
        raise NotImplementedError("Converse cannot disable tools")

    def build_reply(self, text: str, reply_id: str, body: Body, path: str) -> OwnReply:
        usage = dict.fromkeys(("inputTokens", "outputTokens", "totalTokens"), 0)
        stop, metadata = {"stopReason": "end_turn"}, {"usage": usage, "metrics": {"latencyMs": 0}}
        if not self.options(body, path).stream:
            output = {"message": {"role": "assistant", "content": [{"text": text}]}}
            return OwnReply("application/json", encode({"output": output, **stop, **metadata}))
        events: list[Json] = [
            {"messageStart": {"role": "assistant"}},
            *_text_block(0, text),
            {"messageStop": stop},
            {"metadata": metadata},
        ]
        return OwnReply(self.framing.content_type, b"".join(map(self.framing.frame, events)))

    def add_line(self, reply: Json, line: str) -> None:
        message = _message(reply)
        blocks = objects(message.get("content"))
        if blocks and "text" in blocks[-1]:
            blocks[-1]["text"] = string(blocks[-1]["text"]) + paragraph(True, line)
        else:
            message["content"] = [*blocks, {"text": line}]

    def drop_calls(self, reply: Json) -> None:
        message = _message(reply)
        message["content"] = [b for b in objects(message.get("content")) if not _call(b)]
        reply["stopReason"] = "end_turn"

    def keep_alive_bytes(self, path: str, codex: bool) -> bytes:
        return self.framing.frame(self.ending().keep_alive())

    def ending(self) -> StreamTail:
        return _ConverseEnding()


class ConverseCount(Converse):
    """CountTokens, which has the same fields two levels down."""

    def history(self, body: Body) -> list[Raw]:
        inner = raw_fields(raw_fields(body.fields.get("input")).get("converse"))
        return raw_items(inner.get(self.history_field)) or []

    def set_history(self, body: Body, items: list[Raw]) -> None:
        body.set("input", "converse", self.history_field, to=items)


class _ConverseEnding(StreamTail):
    def __init__(self) -> None:
        self._is_text: dict[int, bool] = {}  # of each block, by its index

    def see(self, event: Json) -> EventKind:
        if "contentBlockStop" in event or "messageStop" in event:
            return EventKind.CLOSING
        if (index := _index(event)) is None:
            return EventKind.OTHER
        self._is_text[index] = self._is_text.get(index) or "text" in _delta(event)
        return EventKind.CALL if _started_call(event) else EventKind.CONTENT

    def calls(self, held: list[Json]) -> list[ToolCall]:
        started = {_index(event): call for event in held if (call := _started_call(event))}
        pieces: dict[int | None, list[str]] = {index: [] for index in started}
        for event in held:
            if piece := string(obj(_delta(event).get("toolUse")).get("input")):
                pieces.get(_index(event), []).append(piece)
        return [call._replace(arguments="".join(pieces[at])) for at, call in started.items()]

    def without_calls(self, held: list[Json]) -> list[Json]:
        first = min((_index(event) or 0 for event in held if _started_call(event)), default=None)
        if first is None:
            return held
        self._is_text = {at: text for at, text in self._is_text.items() if at < first}
        for event in held:
            obj(event.get("messageStop"))["stopReason"] = "end_turn"
        return [event for event in held if (at := _index(event)) is None or at < first]

    def with_line(self, held: list[Json], line: str) -> list[Json]:
        last = max(self._is_text, default=-1)
        stops = [at for at, event in enumerate(held) if "contentBlockStop" in event]
        if stops and self._is_text.get(last):
            return [
                *held[: stops[-1]],
                _text_delta(last, paragraph(True, line)),
                *held[stops[-1] :],
            ]
        at = stops[-1] + 1 if stops else 0
        return [*held[:at], *_text_block(last + 1, line), *held[at:]]

    def keep_alive(self) -> Json:
        return {"keepAlive": {}}  # botocore skips an event that it does not know


CONVERSE = Converse()
CONVERSE_COUNT = ConverseCount()

"""Bedrock's Converse."""

import re
from typing import Any

from msgspec import Raw

from loopguard.wire.apis import bedrock
from loopguard.wire.apis.base import (
    ConversationApi,
    Entry,
    Offer,
    Options,
    RouteKind,
    RouteRule,
    ToolResult,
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
from loopguard.wire.eventstream import EVENT_STREAM
from loopguard.wire.output import OutputPattern
from loopguard.wire.response import ResponseSummary, ToolCall, Usage
from loopguard.wire.tail import CUT_ARGUMENTS, CUT_SIGNATURE, EventKind, StreamTail, paragraph

_OWN_FIELDS = "additionalModelRequestFields"  # handed to the model as they are
_COUNTED = ("messages", "system", "toolConfig", _OWN_FIELDS)
_THINKING = ("thinking", "reasoning_config")
_MEDIA = ("image", "document", "video", "audio")
# Llama and Mistral refuse text beside a tool's result; only Claude and Nova are known to take
# it. An ARN that names no maker is most often Claude.
_OTHER_MAKER = re.compile(r"^(?!.*(claude|nova)).*\.")


def _call(block: Json) -> ToolCall | None:
    """Return the block as a call, if it is one that the agent is to run."""
    use = obj(block.get("toolUse"))
    if not use or use.get("type") == "server_tool_use":
        return None
    return ToolCall(
        string(use.get("toolUseId")), string(use.get("name")), as_text(use.get("input"))
    )


def _message(reply: Json) -> Json:
    return obj(obj(reply.get("output")).get("message"))


def _texts(content: Any, entry: Entry) -> list[str]:
    """Return the texts in a message or result, and record its other blocks on `entry`."""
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


def _metadata(usage: Usage) -> Json:
    counts = {"inputTokens": usage.input, "outputTokens": usage.output}
    total = usage.input + usage.output
    return {"usage": {**counts, "totalTokens": total}, "metrics": {"latencyMs": 0}}


def _block_delta(index: int, delta: Json) -> Json:
    return {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}


def _text_delta(index: int, text: str) -> Json:
    return _block_delta(index, {"text": text})


def _text_block(index: int, text: str) -> list[Json]:
    return [_text_delta(index, text), {"contentBlockStop": {"contentBlockIndex": index}}]


def _started_call(event: Json) -> ToolCall | None:
    return _call(obj(obj(event.get("contentBlockStart")).get("start")))


def _delta(event: Json) -> Json:
    return obj(obj(event.get("contentBlockDelta")).get("delta"))


def _index(event: Json) -> int | None:
    """Return the index of the content block that an event belongs to, if any."""
    return number(obj(next(iter(event.values()), None)).get("contentBlockIndex"))


class Converse(bedrock.Bedrock, ConversationApi):
    name = "bedrock-converse"
    history_field = "messages"
    caches_unasked = False
    prompt_fields = ("system", "toolConfig", "outputConfig")
    tools_fields = ("toolConfig",)
    framing = EVENT_STREAM
    usage_pattern = re.compile(rb"metadata|contentBlockStart|messageStop")
    output_pattern = OutputPattern(
        text=(r'"delta": \{\s*"text": <string>',),
        thinking=(r'"reasoningContent": \{\s*"text": <string>',),
        arguments=(r'"toolUse": \{\s*"input": <string>',),
    )
    # toolChoice has no "none", and a history with tool calls is refused without toolConfig.
    can_disable_tools = False

    def options(self, body: Body, path: str) -> Options:
        model, stream = bedrock.model_and_stream(path)
        own = obj(body.get(_OWN_FIELDS))
        limits = (obj(body.get("inferenceConfig")).get("maxTokens"), own.get("max_tokens"))
        # A managed prompt may have no inferenceConfig, nor may Nova 2 at its highest effort.
        managed = ":prompt/" in model
        effort = string(obj(own.get("reasoningConfig")).get("maxReasoningEffort")).lower()
        return Options(
            model,
            stream,
            limit=max(map(count, limits)) or None,
            thinking=max(count(obj(own.get(name)).get("budget_tokens")) for name in _THINKING),
            tier=string(obj(body.get("serviceTier")).get("type")),
            structured=bool(obj(body.get("outputConfig")).get("textFormat")),
            unbounded="stored prompt" if managed else "",
            limitable=not managed and (effort != "high" or any(limits)),
        )

    def entry(self, item: Json) -> Entry:
        if item.get("role") == "system":
            return Entry("system")
        entry = Entry("assistant" if item.get("role") == "assistant" else "user")
        entry.texts = _texts(item.get("content"), entry)
        if entry.role == "assistant":
            entry.results.clear()  # of tools that Bedrock ran
            entry.extras.edited = ends_in_own_block(item.get("content"))
        return entry

    def repair(self, items: list[Raw], index: int) -> dict[int, Raw | None]:
        """Remove reasoning that we cut, and calls that never got a result."""
        message = obj(loads(items[index]))
        blocks = objects(message.get("content"))
        later = (self.entry(obj(loads(item))) for item in items[index + 1 : index + 2])
        answered = {result.id for entry in later for result in entry.results}

        def is_valid(block: Json) -> bool:
            reasoning = obj(obj(block.get("reasoningContent")).get("reasoningText"))
            call = _call(block)
            return call.id in answered if call else reasoning.get("signature") != CUT_SIGNATURE

        kept = list(filter(is_valid, blocks))
        return {index: raw({**message, "content": kept})} if len(kept) < len(blocks) else {}

    def offer(self, tools: Any) -> Offer:
        listed = objects(obj(tools).get("tools"))
        return Offer(bool(listed), any("systemTool" in tool for tool in listed))

    def read(self, reply: Json, summary: ResponseSummary) -> None:
        for block in objects(_message(reply).get("content")):
            summary.add_text(string(block.get("text")))
            if call := _call(block):
                summary.calls.append(call)
        summary.hit_limit |= reply.get("stopReason") == "max_tokens"
        router = obj(obj(reply.get("trace")).get("promptRouter"))
        summary.model = string(router.get("invokedModelId"))
        summary.tier = string(obj(reply.get("serviceTier")).get("type"))
        usage = obj(reply.get("usage"))
        if "inputTokens" not in usage:
            return
        read = count(usage.get("cacheReadInputTokens"))
        written = count(usage.get("cacheWriteInputTokens"))
        long = (part for part in objects(usage.get("cacheDetails")) if part.get("ttl") == "1h")
        summary.usage = Usage(
            input=count(usage["inputTokens"]) + read + written,
            output=count(usage.get("outputTokens")),
            cache_read=read,
            cache_write=written,
            cache_write_1h=sum(count(part.get("inputTokens")) for part in long),
        )
        summary.final = True

    def read_event(self, event: Json, summary: ResponseSummary) -> None:
        if "contentBlockDelta" in event:
            summary.add_text(string(_delta(event).get("text")))
        elif call := _started_call(event):
            summary.calls.append(call)
        elif "messageStop" in event:
            summary.hit_limit = obj(event["messageStop"]).get("stopReason") == "max_tokens"
        elif "metadata" in event:
            self.read(obj(event["metadata"]), summary)
            summary.ended = summary.final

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

    def note_place(self, item: Json, before: Json) -> int | None:
        if item.get("role") != "user":  # a prefill
            return None
        return sum("cachePoint" not in block for block in objects(item.get("content")))

    def with_note(self, item: Raw, place: int, text: str, model: str) -> list[Raw]:
        fields = raw_fields(item)
        blocks = raw_items(fields.get("content")) or []
        if _OTHER_MAKER.match(model) and any("toolResult" in raw_fields(b) for b in blocks):
            turns = (("assistant", "OK"), ("user", text))  # roles have to alternate
            return [item, *(raw({"role": r, "content": [{"text": said}]}) for r, said in turns)]
        # `place` does not count cache points, which clients move on every turn.
        before = [at for at, b in enumerate(blocks) if "cachePoint" not in raw_fields(b)][:place]
        blocks.insert(before[-1] + 1 if before else 0, raw({"text": text}))
        return [raw({**fields, "content": blocks})]

    def own_reply(self, text: str, reply_id: str, model: str) -> Json:
        output = {"message": {"role": "assistant", "content": [{"text": text}]}}
        return {"output": output, "stopReason": "end_turn", **_metadata(Usage())}

    def add_line(self, reply: Json, line: str) -> None:
        message = _message(reply)
        blocks = objects(message.get("content"))
        if blocks and "text" in blocks[-1]:
            blocks[-1]["text"] = string(blocks[-1]["text"]) + paragraph(True, line)
        else:
            message["content"] = [*blocks, {"text": line}]

    def drop_calls(self, reply: Json, only_cut: bool = False) -> None:
        message = _message(reply)
        blocks = objects(message.get("content"))
        whole = blocks[:-1] if only_cut else []
        message["content"] = whole + [b for b in blocks[len(whole) :] if not _call(b)]
        if not only_cut:
            reply["stopReason"] = "end_turn"

    def new_tail(self, model: str) -> StreamTail:
        return _ConverseTail(model)


class ConverseCount(Converse):
    """CountTokens, which has the same fields two levels down."""

    def history(self, body: Body) -> list[Raw]:
        inner = raw_fields(raw_fields(body.fields.get("input")).get("converse"))
        return raw_items(inner.get(self.history_field)) or []

    def set_history(self, body: Body, items: list[Raw]) -> None:
        body.set("input", "converse", self.history_field, to=items)


class _ConverseTail(StreamTail):
    structure_pattern = re.compile(rb'BlockSt|messageSt|metadata|"signature"')
    wants_text = False

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._seen: set[str] = set()  # the names of the events that belong to no block
        self._last = -1  # the index of the last block
        self._last_type = ""  # the field of its deltas; "signed" for reasoning that is whole
        self._open = False
        self._has_calls = False

    def see(self, event: Json) -> None:
        if (index := _index(event)) is None:
            self._seen |= event.keys() & {"messageStart", "messageStop", "metadata"}
            return
        self._open = "contentBlockStop" not in event
        if index != self._last:
            self._last, self._last_type = index, ""
        if _started_call(event):
            self._last_type, self._has_calls = "toolUse", True
        elif obj(_delta(event).get("reasoningContent")).keys() - {"text"}:
            self._last_type = "signed"
        elif _delta(event):
            self._last_type = next(iter(_delta(event)))

    def kind(self, event: Json) -> EventKind:
        if "contentBlockStop" in event or "messageStop" in event:
            return EventKind.CLOSING
        if _index(event) is None:
            return EventKind.OTHER
        return EventKind.CALL if _started_call(event) else EventKind.CONTENT

    def end_early(self, text: str, usage: Usage | None, reply_id: str) -> list[Json]:
        events = [] if self._seen else [{"messageStart": {"role": "assistant"}}]
        if "messageStop" not in self._seen:
            reason = "tool_use" if self._has_calls else "end_turn"
            if self._open and self._last_type == "toolUse":
                reason = "max_tokens"  # clients know that the last call is then not whole
            events += [*self._closed_with(text), {"messageStop": {"stopReason": reason}}]
        if "metadata" not in self._seen:
            events.append({"metadata": _metadata(usage or Usage())})
        return events

    def _closed_with(self, text: str) -> list[Json]:
        block = _text_block(self._last + 1, text)
        if not self._open:
            return block
        if self._last_type == "text":
            return _text_block(self._last, paragraph(True, text))
        stop = {"contentBlockStop": {"contentBlockIndex": self._last}}
        endings = {
            "toolUse": {"input": CUT_ARGUMENTS},
            "reasoningContent": {"signature": CUT_SIGNATURE},
        }
        if ending := endings.get(self._last_type):
            return [_block_delta(self._last, {self._last_type: ending}), stop, *block]
        return [stop, *block]

    def calls(self, held: list[Json]) -> list[ToolCall]:
        started = {_index(event): call for event in held if (call := _started_call(event))}
        pieces: dict[int | None, list[str]] = {index: [] for index in started}
        for event in held:
            if piece := string(obj(_delta(event).get("toolUse")).get("input")):
                pieces.get(_index(event), []).append(piece)
        return [call._replace(arguments="".join(pieces[at])) for at, call in started.items()]

    def without_calls(self, held: list[Json], only_cut: bool) -> list[Json]:
        lowest = max((_index(event) or 0 for event in held), default=0) if only_cut else 0
        starts = (_index(event) or 0 for event in held if _started_call(event))
        first = min((index for index in starts if index >= lowest), default=None)
        if first is None:
            return held
        for event in [] if only_cut else held:
            obj(event.get("messageStop"))["stopReason"] = "end_turn"
        return [event for event in held if (at := _index(event)) is None or at < first]

    def with_line(self, held: list[Json], line: str) -> list[Json]:
        last = self._last
        stops = [at for at, event in enumerate(held) if "contentBlockStop" in event]
        if stops and self._last_type == "text":
            at = stops[-1]
            return [*held[:at], _text_delta(last, paragraph(True, line)), *held[at:]]
        at = stops[-1] + 1 if stops else 0
        return [*held[:at], *_text_block(last + 1, line), *held[at:]]

    def keep_alive(self) -> Json:
        return {"keepAlive": {}}  # botocore skips an event that it does not know


CONVERSE = Converse()
ROUTES = (
    RouteRule(r"/model/.+/converse(-stream)?$", RouteKind.MODEL, CONVERSE),
    RouteRule(r"/model/.+/count-tokens$", RouteKind.COUNT, ConverseCount()),
)

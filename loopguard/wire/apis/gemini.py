"""Gemini's generateContent, and its embeddings. Keys come in camelCase and in snake_case."""

import functools
import re
from collections import defaultdict
from typing import Any

from msgspec import Raw

from loopguard.wire.apis.base import (
    CONTINUED_REPLY,
    Api,
    ConversationApi,
    Entry,
    Offer,
    Options,
    OwnReply,
    RouteKind,
    RouteRule,
    ToolResult,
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
from loopguard.wire.output import FLAT_OBJECT, STRING, OutputPattern
from loopguard.wire.response import ResponseSummary, ToolCall, Usage
from loopguard.wire.tail import EventKind, StreamTail, paragraph

_MODEL = re.compile(r"/(?:models|tunedModels|endpoints)/([^/]+):\w+")
_STATUSES = {
    401: "UNAUTHENTICATED",
    402: "FAILED_PRECONDITION",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_COUNTED = "generateContentRequest"  # a whole request, inside one for its count
_TIERS = {"on_demand_flex": "flex", "on_demand_priority": "priority"}


@functools.cache
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name)


def _spelling(fields: Json, name: str) -> str:
    """Return a camelCase key as `fields` spells it."""
    return _snake(name) if _snake(name) in fields else name


def _get(fields: Json, name: str) -> Any:
    return fields.get(_spelling(fields, name))


def _field(body: Body, name: str) -> Any:
    return body.get(_spelling(body.fields, name))


def _set(body: Body, outer: str, inner: str, value: Any) -> None:
    spelt = _spelling(obj(_field(body, outer)), inner)
    body.set(_spelling(body.fields, outer), spelt, to=value)


def _is_wrapped(body: Body) -> bool:
    """Whether this is a request for a token count, with the real request inside it."""
    return _COUNTED in body.fields and "contents" not in body.fields


def _listed(value: Any) -> list[Json]:
    """Return a list of objects. Gemini also takes a single object in place of one."""
    return [value] if isinstance(value, dict) else objects(value)


def _call(part: Json) -> ToolCall | None:
    call = obj(_get(part, "functionCall"))
    arguments = as_text(call.get("args", call.get("partialArgs")))
    return ToolCall(string(call.get("id")), string(call.get("name")), arguments) if call else None


def _whole_calls(parts: list[Json]) -> list[ToolCall]:
    """Join calls that Vertex streams in pieces, of which only the first has the name."""
    calls: list[Json] = []
    for piece in filter(None, (obj(_get(part, "functionCall")) for part in parts)):
        if piece.get("name") or not calls:
            calls.append({"id": piece.get("id"), "name": piece.get("name"), "args": None})
        call = calls[-1]
        call["args"] = piece.get("args") or call["args"]
        for argument in objects(piece.get("partialArgs")):
            call["args"] = given = dict(obj(call["args"]))
            name = string(argument.get("jsonPath")).removeprefix("$.")
            if "stringValue" in argument:
                given[name] = string(given.get(name)) + string(argument["stringValue"])
            elif values := [value for key, value in argument.items() if key.endswith("Value")]:
                given[name] = values[0]
    return [ToolCall(string(c["id"]), string(c["name"]), as_text(c["args"] or {})) for c in calls]


def _is_a_call(part: Json) -> bool:
    return _get(part, "functionCall") is not None


def _parts(candidate: Json) -> list[Json]:
    return objects(obj(candidate.get("content")).get("parts"))


def _modalities(usage: Json, *lists: str) -> defaultdict[str, int]:
    """Add up the tokens in some of the usage's lists of details, by their modality."""
    tokens: defaultdict[str, int] = defaultdict(int)
    for name in lists:
        for detail in objects(usage.get(name)):
            tokens[string(detail.get("modality"))] += count(detail.get("tokenCount"))
    return tokens


def _candidates(reply: Json) -> list[Json]:
    """Return a reply's or an event's candidates, also from inside Code Assist's envelope."""
    return objects((obj(reply.get("response")) or reply).get("candidates"))


def _will_continue(reply: Json) -> bool:
    """Whether the client will ask for the rest of this reply, so that no line may end it."""
    return any(each.get("finishReason") == "CONTINUATION" for each in _candidates(reply))


def _resolution(value: Any) -> str:
    return string(value).lower().removeprefix("media_resolution_")


def is_structured(response_format: Json) -> bool:
    """Whether a response format asks for anything but plain text."""
    text = obj(response_format.get("text")) or response_format
    mime_type = string(_get(text, "mimeType")).lower()
    plain = mime_type in ("", "text/plain", "text_plain") and text.get("type") in (None, "text")
    return bool(text.get("schema")) or not plain


def billed_searches(model: str, made: int) -> int:
    """Before Gemini 3 a grounded prompt is one fee, however many searches it made."""
    return min(made, 1) if model.startswith(("gemini-1", "gemini-2")) else made


def _searches(grounding: Json) -> dict[str, int]:
    """Return the counts in grounding metadata, by the field of `Usage` that each belongs in."""

    def queries(name: str) -> int:
        return len(given) if isinstance(given := grounding.get(name), list) else 0

    on_maps = any("maps" in chunk for chunk in objects(grounding.get("groundingChunks")))
    return {
        "web_searches": queries("webSearchQueries"),
        "image_searches": queries("imageSearchQueries"),
        "maps_searches": max(queries("retrievalQueries"), 1) if on_maps else 0,
    }


def _media(part: Json, entry: Entry) -> str:
    inline = obj(_get(part, "inlineData"))
    given = inline or obj(_get(part, "fileData"))
    if not given:
        return ""
    return entry.add_media(
        string(inline.get("data")) if inline else as_text(given),
        inline=bool(inline),
        image=string(_get(given, "mimeType")).startswith("image/"),
        detail=_resolution(obj(_get(part, "mediaResolution")).get("level")),
    )


def _result(response: Json, entry: Entry) -> ToolResult:
    value = response.get("response")
    # {"output": "text"} is only an envelope.
    only = next(iter(value.values())) if isinstance(value, dict) and len(value) == 1 else None
    media = [_media(part, entry) for part in objects(response.get("parts"))]
    text = "\n".join([only if isinstance(only, str) else as_text(value), *media])
    failed = bool(obj(value).get("error"))
    return ToolResult(string(response.get("id")), string(response.get("name")), text, failed)


class Google(Api):
    """Keys and errors as Google's routes have them."""

    key_header = "x-goog-api-key"

    def error(self, status: int, code: str, message: str) -> Json:
        name = _STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
        return {"error": {"code": status, "message": message, "status": name}}


class GeminiEmbeddings(Google):
    """Gemini's embeddings. `Gemini` takes its model and its usage from the same places."""

    name = "gemini-embeddings"

    def options(self, body: Body, path: str) -> Options:
        model = _MODEL.search(path)
        return Options(model[1] if model else "")

    def read(self, reply: Json, summary: ResponseSummary) -> None:
        summary.model = string(reply.get("modelVersion")) or summary.model
        usage = obj(reply.get("usageMetadata"))
        if "promptTokenCount" not in usage:
            return
        inputs = _modalities(usage, "promptTokensDetails", "toolUsePromptTokensDetails")
        cached = _modalities(usage, "cacheTokensDetails")
        outputs = _modalities(usage, "candidatesTokensDetails")
        thoughts = count(usage.get("thoughtsTokenCount"))
        summary.usage = Usage(
            input=count(usage["promptTokenCount"]) + count(usage.get("toolUsePromptTokenCount")),
            output=count(usage.get("candidatesTokenCount")) + thoughts,
            cache_read=count(usage.get("cachedContentTokenCount")),
            reasoning=thoughts,
            input_audio=inputs["AUDIO"],
            input_image=inputs["IMAGE"],
            input_video=inputs["VIDEO"],
            cache_audio_read=cached["AUDIO"],
            cache_image_read=cached["IMAGE"],
            output_audio=outputs["AUDIO"],
            output_image=outputs["IMAGE"],
        )
        tier = string(usage.get("serviceTier") or usage.get("trafficType")).lower()
        summary.tier = _TIERS.get(tier, tier) or summary.tier
        summary.final = True


class Gemini(GeminiEmbeddings, ConversationApi):
    name = "gemini"
    history_field = "contents"
    calls_lack_ids = True
    prompt_fields = ("systemInstruction", "tools", "system_instruction")
    can_question = True
    streams_arrays = True
    output_pattern = OutputPattern(
        skip=(f'"(?:segment|retrievedContext|maps)": {FLAT_OBJECT}',),  # citations repeat text
        thinking=(
            r'"thought": true\s*,\s*"text": <string>',
            rf'"text": (?={STRING}\s*,\s*"thought": true)<string>',
        ),
        text=('"text": <string>',),
        arguments=('"args": <object>', '"(?:stringValue|code)": <string>'),
    )

    def options(self, body: Body, path: str) -> Options:
        config = obj(_field(body, "generationConfig"))
        options = super().options(body, path)
        options.stream = ":streamgeneratecontent" in path.lower()
        options.limit = number(_get(config, "maxOutputTokens")) or None
        options.choices = max(count(_get(config, "candidateCount")), 1)
        options.tier = string(_field(body, "serviceTier")).lower()
        options.structured = _get(config, "responseMimeType") not in (None, "text/plain")
        options.structured |= any(map(is_structured, _listed(_get(config, "responseFormat"))))
        options.media_detail = _resolution(_get(config, "mediaResolution"))
        if _field(body, "continuationToken"):
            options.unbounded, options.side = CONTINUED_REPLY, True
        elif _field(body, "cachedContent"):
            options.unbounded = "cached content"
        return options

    def history(self, body: Body) -> list[Raw]:
        fields = raw_fields(body.fields[_COUNTED]) if _is_wrapped(body) else body.fields
        given = fields.get("contents")
        items = raw_items(given)
        if items is None and given is not None:  # a single turn in place of a list
            return [given]
        return items or []

    def set_history(self, body: Body, items: list[Raw]) -> None:
        path = (_COUNTED, "contents") if _is_wrapped(body) else ("contents",)
        body.set(*path, to=items)

    def entry(self, item: Json) -> Entry:
        entry = Entry("assistant" if item.get("role") == "model" else "user")
        for part in _listed(item.get("parts")):
            if call := _call(part):
                entry.calls.append(call)
            elif response := obj(_get(part, "functionResponse")):
                entry.results.append(_result(response, entry))
            elif part.get("thought"):
                continue
            elif text := string(part.get("text")) or _media(part, entry):
                entry.texts.append(text)
        return entry

    def offer(self, tools: Any) -> Offer:
        kinds = {
            kind for tool in _listed(tools) for kind, given in tool.items() if given is not None
        }
        hosted = bool(kinds - {"functionDeclarations", "function_declarations"})
        return Offer(bool(kinds), hosted, hosted_without_tools=hosted)

    def read(self, reply: Json, summary: ResponseSummary) -> None:
        super().read(reply, summary)
        for candidate in _candidates(reply)[:1]:
            summary.hit_limit |= candidate.get("finishReason") == "MAX_TOKENS"
            for part in _parts(candidate):
                if call := _call(part):
                    summary.calls.append(call)
                elif not part.get("thought"):
                    summary.add_text(string(part.get("text")))
            if grounding := obj(candidate.get("groundingMetadata")):
                found = {name: made for name, made in _searches(grounding).items() if made}
                summary.scratch.setdefault("searches", {}).update(found)
        if summary.usage:
            for name, made in summary.scratch.get("searches", {}).items():
                setattr(summary.usage, name, billed_searches(summary.model, made))

    def read_event(self, event: Json, summary: ResponseSummary) -> None:
        self.read(event, summary)
        finished = any(c.get("finishReason") for c in _candidates(event))
        if finished or obj(event.get("promptFeedback")).get("blockReason"):
            summary.scratch["finished"] = True
        summary.final = summary.usage is not None and "finished" in summary.scratch

    def set_limit(self, body: Body, limit: int, provider: str) -> None:
        _set(body, "generationConfig", "maxOutputTokens", limit)
        # Thinking counts against the limit, and could use it all before a word is said.
        thinking = obj(_get(obj(_field(body, "generationConfig")), "thinkingConfig"))
        if count(_get(thinking, "thinkingBudget")) >= limit:
            budget = {_spelling(thinking, "thinkingBudget"): max(limit // 2, 512)}
            _set(body, "generationConfig", "thinkingConfig", {**thinking, **budget})

    def count_request(self, body: Body, path: str) -> str | None:
        model = self.options(body, path).model
        if "/publishers/" in path:  # Vertex takes the fields themselves
            body.keep_only(("contents", *self.prompt_fields))
        else:
            whole = {"model": f"models/{model}", **body.fields}
            body.keep_only(())
            body.set(_COUNTED, to=whole)
        return path.rpartition(":")[0] + ":countTokens"

    def counted(self, reply: Any) -> int:
        return count(obj(reply).get("totalTokens"))

    def with_note(self, item: Raw, place: int, text: str, model: str) -> list[Raw]:
        # A turn of its own: Gemini 3 refuses text beside a function's response.
        return [item, raw({"role": "user", "parts": [{"text": text}]})]

    def disable_tools(self, body: Body, provider: str = "") -> None:
        # The setting governs only functions, and is refused when none is declared.
        if any(_get(tool, "functionDeclarations") for tool in _listed(body.get("tools"))):
            _set(body, "toolConfig", "functionCallingConfig", {"mode": "NONE"})

    def question(self, model: str, system: str, user: str, limit: int) -> tuple[str, Json]:
        return f"/models/{model}:generateContent", {
            "systemInstruction": {"parts": [{"text": system}]},
            "contents": [{"role": "user", "parts": [{"text": user}]}],
            "generationConfig": {"maxOutputTokens": limit},
        }

    def own_reply(self, text: str, reply_id: str, model: str) -> Json:
        return self.new_tail(model).end_early(text, None, reply_id)[0]

    def build_reply(self, text: str, reply_id: str, body: Body, path: str) -> OwnReply:
        options = self.options(body, path)
        if options.stream and "alt=sse" not in path:  # then a stream is one JSON array
            events = self.own_events(text, reply_id, options.model, body)
            return OwnReply("application/json", encode(events))
        return super().build_reply(text, reply_id, body, path)

    def add_line(self, reply: Json, line: str) -> None:
        for candidate in [] if _will_continue(reply) else _candidates(reply):
            parts = _parts(candidate)
            spoke = any(part.get("text") and not part.get("thought") for part in parts)
            _set_parts(candidate, [*parts, {"text": paragraph(spoke, line)}])

    def drop_calls(self, reply: Json, only_cut: bool = False) -> None:
        if not only_cut:  # Gemini gives a call whole or not at all
            _drop_calls(reply)

    def all_calls(self, reply: Json) -> list[ToolCall]:
        return [call for call in map(_call, _all_parts(reply)) if call]

    def keep_alive_bytes(self, path: str, codex: bool) -> bytes:
        return super().keep_alive_bytes(path, codex) if "alt=sse" in path else b""

    def thought_bytes(self, path: str, text: str) -> bytes:
        return super().thought_bytes(path, text) if "alt=sse" in path else b""

    def new_tail(self, model: str) -> StreamTail:
        return GeminiTail(model)


def _drop_calls(reply: Json) -> None:
    for candidate in _candidates(reply):
        _set_parts(candidate, [part for part in _parts(candidate) if not _is_a_call(part)])


def _all_parts(event: Json) -> list[Json]:
    return [part for candidate in _candidates(event) for part in _parts(candidate)]


def _set_parts(candidate: Json, parts: list[Json]) -> None:
    candidate["content"] = {"role": "model", **obj(candidate.get("content")), "parts": parts}


def _is_emptied(event: Json) -> bool:
    candidates = _candidates(event)
    return bool(candidates) and not any(_parts(c) or c.get("finishReason") for c in candidates)


class GeminiTail(StreamTail):
    structure_pattern = re.compile(rb"finishReason")

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._id = ""
        self._ended = False

    def see(self, event: Json) -> None:
        self._id = string(event.get("responseId")) or self._id
        self._ended |= any(c.get("finishReason") for c in _candidates(event))
        self.has_text |= any(p.get("text") and not p.get("thought") for p in _all_parts(event))

    def kind(self, event: Json) -> EventKind:
        parts = _all_parts(event)
        if any(map(_call, parts)):
            return EventKind.CALL
        if any(candidate.get("finishReason") for candidate in _candidates(event)):
            return EventKind.CLOSING
        return EventKind.CONTENT if parts else EventKind.OTHER

    def end_early(self, text: str, usage: Usage | None, reply_id: str) -> list[Json]:
        usage = usage or Usage()
        content = {"role": "model", "parts": [{"text": paragraph(self.has_text, text)}]}
        last = {
            "candidates": [{"index": 0, "content": content, "finishReason": "STOP"}],
            "usageMetadata": {
                "promptTokenCount": usage.input,
                "candidatesTokenCount": usage.output,
                "totalTokenCount": usage.input + usage.output,
            },
            "modelVersion": self.model,
            "responseId": self._id or reply_id,
        }
        return [] if self._ended else [last]

    def calls(self, held: list[Json]) -> list[ToolCall]:
        return _whole_calls([part for event in held for part in _all_parts(event)])

    def without_calls(self, held: list[Json], only_cut: bool) -> list[Json]:
        pieces = [part for event in held for part in _all_parts(event) if _is_a_call(part)]
        if only_cut and not (pieces and obj(_get(pieces[-1], "functionCall")).get("willContinue")):
            return held
        last = next((event for event in reversed(held) if _candidates(event)), None)
        for event in held:
            _drop_calls(event)
        # An emptied chunk would cost the client its whole turn. The last gets our line.
        return [event for event in held if event is last or not _is_emptied(event)]

    def with_line(self, held: list[Json], line: str) -> list[Json]:
        if any(map(_will_continue, held)):
            return held
        part = {"text": paragraph(self.has_text, line)}
        for event in reversed(held):
            for candidate in _candidates(event):
                _set_parts(candidate, [*_parts(candidate), part])
                return held
        return [
            {"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}]},
            *held,
        ]

    def keep_alive(self) -> Json:
        # Gemini's clients fail on a comment, and their chats drop a turn if a chunk has no parts.
        return {"candidates": [{"content": {"role": "model", "parts": [{"text": ""}]}}]}

    def thought(self, text: str) -> list[Json]:
        part = {"text": text, "thought": True}
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}}]}]


GEMINI = Gemini()
ROUTES = (
    RouteRule(r":(stream)?generateContent$", RouteKind.MODEL, GEMINI),
    RouteRule(r":countTokens$", RouteKind.COUNT, GEMINI),
    RouteRule(r":(embedContent|batchEmbedContents)$", RouteKind.MODEL, GeminiEmbeddings()),
)

"""Gemini's Interactions API. A conversation is a list of steps, which the provider can store."""

import re
from typing import Any

from msgspec import Raw

from loopguard.wire.apis import gemini
from loopguard.wire.apis.base import (
    CONTINUED_REPLY,
    OWN_PREFIX,
    SERVER_AGENTS,
    ConversationApi,
    Entry,
    Offer,
    Options,
    RouteKind,
    RouteRule,
    ToolResult,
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
from loopguard.wire.framing import SSE_COMMENT, ServerSentEvents
from loopguard.wire.output import OutputPattern
from loopguard.wire.response import ResponseSummary, ToolCall, Usage
from loopguard.wire.tail import EventKind, StreamTail, paragraph

_MEDIA = ("image", "audio", "video", "document")
_UNFINISHED = ("queued", "in_progress")
_TYPE = r'(?:"type": "\w+"\s*,\s*)?'
_STORED = r"/interactions/[^/]+"


def _call(step: Json) -> ToolCall | None:
    if step.get("type") != "function_call":
        return None
    arguments = as_text(step.get("arguments") or {})
    return ToolCall(string(step.get("id")), string(step.get("name")), arguments)


def _text_step(kind: str, text: str) -> Json:
    return {"type": kind, "content": [{"type": "text", "text": text}]}


def _texts(content: Any, entry: Entry) -> list[str]:
    if not objects(content):
        return [as_text(content)] if content else []
    texts = []
    for part in objects(content):
        if (kind := part.get("type")) in _MEDIA:
            data, detail = string(part.get("data")), string(part.get("resolution"))
            source = data or string(part.get("uri"))
            image = kind == "image"
            texts.append(entry.add_media(source, inline=bool(data), image=image, detail=detail))
        else:
            texts.append(string(part.get("text")) or as_text(part))
    return texts


def _usage(usage: Json, model: str) -> Usage:
    def modality(name: str, *lists: str) -> int:
        parts = (part for key in lists for part in objects(usage.get(f"{key}_tokens_by_modality")))
        return sum(count(p.get("tokens")) for p in parts if string(p.get("modality")) == name)

    def grounded(tool: str) -> int:
        uses = objects(usage.get("grounding_tool_count"))
        made = sum(count(use.get("count")) for use in uses if use.get("type") == tool)
        return gemini.billed_searches(model, made)

    thoughts = count(usage.get("total_thought_tokens"))
    return Usage(
        input=count(usage.get("total_input_tokens")) + count(usage.get("total_tool_use_tokens")),
        output=count(usage.get("total_output_tokens")) + thoughts,
        cache_read=count(usage.get("total_cached_tokens")),
        reasoning=thoughts,
        input_audio=modality("audio", "input", "tool_use"),
        input_image=modality("image", "input", "tool_use"),
        input_video=modality("video", "input", "tool_use"),
        cache_audio_read=modality("audio", "cached"),
        cache_image_read=modality("image", "cached"),
        output_audio=modality("audio", "output"),
        output_image=modality("image", "output"),
        web_searches=grounded("google_search"),
        maps_searches=grounded("google_maps"),
    )


def _interaction(reply_id: str, model: str, status: str, usage: Usage | None = None) -> Json:
    head: Json = {"id": reply_id, "object": "interaction", "model": model, "status": status}
    if usage is not None:
        counts = {"total_input_tokens": usage.input, "total_output_tokens": usage.output}
        head["usage"] = {**counts, "total_tokens": usage.input + usage.output}
    return head


def _without_calls(interaction: Json, only_cut: bool) -> None:
    if "steps" in interaction:
        steps = objects(interaction["steps"])
        whole = steps[:-1] if only_cut else []
        interaction["steps"] = whole + [step for step in steps[len(whole) :] if not _call(step)]
    if interaction.get("status") == "requires_action" and not only_cut:
        interaction["status"] = "completed"


def _add_line(interaction: Json, line: str) -> None:
    steps = objects(interaction.get("steps"))
    spoke = bool(steps) and steps[-1].get("type") == "model_output"
    interaction["steps"] = [*steps, _text_step("model_output", paragraph(spoke, line))]


class Interactions(gemini.Google, ConversationApi):
    name = "gemini-interactions"
    history_field = "input"
    prompt_fields = ("system_instruction", "tools", "response_format")
    splits_replies = True
    streams_calls_in_pieces = True
    framing = ServerSentEvents("event_type")
    usage_pattern = re.compile(rb'interaction\.|"function_call"|"usage"')
    output_pattern = OutputPattern(
        thinking=(rf'"content": \{{\s*{_TYPE}"text": <string>',),
        text=(rf'"delta": \{{\s*{_TYPE}"text": <string>',),
        arguments=('"arguments": <string>', r'"arguments": (?=\{\s*")<object>'),
    )
    opening_events = ("interaction.created", "interaction.status_update")
    event_type_field = "event_type"

    def options(self, body: Body, path: str) -> Options:
        agent, formats = string(body.get("agent")), body.get("response_format")
        options = Options(
            model=string(body.get("model")).removeprefix("models/") or agent,
            stream=bool(body.get("stream")),
            limit=number(obj(body.get("generation_config")).get("max_output_tokens")) or None,
            tier=string(body.get("service_tier")).lower(),
            previous=string(body.get("previous_interaction_id")),
            background=bool(body.get("background")),
            stored=body.get("store") is not False,
            structured=bool(body.get("response_mime_type"))
            or any(map(gemini.is_structured, objects(formats) or [obj(formats)])),
        )
        if agent:  # Google's own agent, which takes no generation_config
            options.unbounded = SERVER_AGENTS
            options.limitable = options.can_disable_tools = False
        elif body.get("continuation_token"):
            options.unbounded, options.side = CONTINUED_REPLY, True
        elif body.get("cached_content"):
            options.unbounded = "cached content"
        return options

    def history(self, body: Body) -> list[Raw]:
        """Return the steps. `input` can also be a text, or the content of one step."""
        given = body.fields.get("input")
        if given is None:
            return []
        items = raw_items(given)
        first = loads(items[0] if items else given)
        if isinstance(first, str) and items is None:
            return [raw(_text_step("user_input", first))]
        items = [given] if items is None else items
        if obj(first).get("type") in ("text", *_MEDIA):
            return [raw({"type": "user_input", "content": items})]
        return items

    def entry(self, item: Json) -> Entry:
        kind = item.get("type") or f"{item.get('role')}_input"
        if kind == "system_input":
            return Entry("system")
        entry = Entry("user" if kind in ("user_input", "function_result") else "assistant")
        if call := _call(item):
            entry.calls.append(call)
        elif kind == "function_result":
            text = "\n".join(_texts(item.get("result"), entry))
            call_id, name = string(item.get("call_id")), string(item.get("name"))
            entry.results.append(ToolResult(call_id, name, text, bool(item.get("is_error"))))
        elif kind in ("user_input", "model_output"):
            entry.texts = _texts(item.get("content"), entry)
            entry.extras.edited = kind == "model_output" and any(
                OWN_PREFIX in t for t in entry.texts
            )
        return entry

    def repair(self, items: list[Raw], index: int) -> dict[int, Raw | None]:
        """Remove the step before our text if we cut it: an unsigned thought or unanswered call."""
        step = obj(loads(items[index - 1])) if index else {}
        later = (obj(loads(item)) for item in items[index + 1 : index + 2])
        answered = any(each.get("type") == "function_result" for each in later)
        unsigned = step.get("type") == "thought" and not step.get("signature")
        return {index - 1: None} if unsigned or (_call(step) and not answered) else {}

    def offer(self, tools: Any) -> Offer:
        kinds = [tool.get("type") for tool in objects(tools)]
        hosted = any(kind not in ("function", "computer_use") for kind in kinds)
        return Offer(bool(kinds), hosted, kinds.count("computer_use"), hosted_without_tools=hosted)

    def read(self, reply: Json, summary: ResponseSummary) -> None:
        summary.model = string(reply.get("model")).removeprefix("models/") or summary.model
        summary.id = string(reply.get("id")) or summary.id
        summary.tier = string(reply.get("service_tier")).lower() or summary.tier
        summary.hit_limit = reply.get("status") == "incomplete"
        if steps := objects(reply.get("steps")):
            summary.forget_output()
            # A fetched interaction can begin with the request's own steps.
            for entry in map(self.entry, steps):
                if entry.role == "assistant":
                    summary.calls += entry.calls
                    summary.add_text("".join(entry.texts))
                else:
                    summary.forget_output()
        self._read_usage(reply, summary)
        summary.final = summary.usage is not None and reply.get("status") not in _UNFINISHED

    def _read_usage(self, holder: Json, summary: ResponseSummary) -> None:
        if "total_input_tokens" in (usage := obj(holder.get("usage"))):
            summary.usage = _usage(usage, summary.model)

    def read_event(self, event: Json, summary: ResponseSummary) -> None:
        kind, delta = event.get("event_type"), obj(event.get("delta"))
        if "interaction" in event:
            self.read(obj(event["interaction"]), summary)
            summary.ended = kind == "interaction.completed"
            summary.final = summary.ended and summary.usage is not None
        elif call := _call(obj(event.get("step"))):
            summary.calls.append(call)
        elif delta.get("type") == "arguments_delta":
            summary.add_arguments(string(delta.get("arguments")))
        elif delta.get("type") == "text":
            summary.add_text(string(delta.get("text")))
        elif kind == "step.stop":
            summary.end_arguments()
            self._read_usage(event, summary)

    def set_limit(self, body: Body, limit: int, provider: str) -> None:
        body.set("generation_config", "max_output_tokens", to=limit)

    def disable_tools(self, body: Body, provider: str = "") -> None:
        body.set("generation_config", "tool_choice", to="none")

    def note_place(self, item: Json, before: Json) -> int | None:
        return 0 if self.entry(item).role == "user" else None

    def with_note(self, item: Raw, place: int, text: str, model: str) -> list[Raw]:
        return [item, raw(_text_step("user_input", text))]

    def answer_calls(self, body: Body, calls: list[ToolCall], text: str) -> None:
        result = {"type": "function_result", "result": text, "is_error": True}
        results = [{**result, "call_id": call.id, "name": call.name} for call in calls]
        body.set("input", to=[*results, *self.history(body)])

    def continue_from(self, body: Body, reply_id: str) -> None:
        body.set("previous_interaction_id", to=reply_id)

    def own_reply(self, text: str, reply_id: str, model: str) -> Json:
        whole = _interaction(reply_id, model, "completed", Usage())
        _add_line(whole, text)
        return whole

    def keep_alive_bytes(self, path: str, codex: bool) -> bytes:
        return SSE_COMMENT

    def add_line(self, reply: Json, line: str) -> None:
        if reply.get("status") != "requires_continuation":
            _add_line(reply, line)

    def drop_calls(self, reply: Json, only_cut: bool = False) -> None:
        _without_calls(reply, only_cut)

    def new_tail(self, model: str) -> StreamTail:
        return _InteractionsTail(model)


def _text_events(index: int, text: str) -> list[Json]:
    return [
        {"event_type": "step.start", "index": index, "step": {"type": "model_output"}},
        {"event_type": "step.delta", "index": index, "delta": {"type": "text", "text": text}},
        {"event_type": "step.stop", "index": index},
    ]


class _InteractionsTail(StreamTail):
    structure_pattern = re.compile(rb"interaction\.|step\.st")

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._id: str | None = None  # None until the stream has begun
        self._steps = 0
        self._open: Json = {}  # the unfinished step
        self._has_calls = False
        self._ended = False

    def see(self, event: Json) -> None:
        kind = event.get("event_type")
        if kind == "interaction.created":
            self._id = string(obj(event.get("interaction")).get("id"))
        elif kind == "step.start":
            self._steps, self._open = count(event.get("index")) + 1, obj(event.get("step"))
        elif kind == "step.stop":
            self._has_calls |= _call(self._open) is not None
            self._open = {}
        self._ended |= kind == "interaction.completed"
        self.has_text |= obj(event.get("delta")).get("type") == "text"

    def kind(self, event: Json) -> EventKind:
        interaction = obj(event.get("interaction"))
        if any(map(_call, [obj(event.get("step")), *objects(interaction.get("steps"))])):
            return EventKind.CALL
        status = event.get("status", interaction.get("status"))
        if event.get("event_type") == "interaction.completed" or status not in (None, *_UNFINISHED):
            return EventKind.CLOSING
        return EventKind.CONTENT if "index" in event else EventKind.OTHER

    def calls(self, held: list[Json]) -> list[ToolCall]:
        summary = ResponseSummary()
        for event in held:
            INTERACTIONS.read_event(event, summary)
        summary.end_arguments()
        return summary.calls

    def without_calls(self, held: list[Json], only_cut: bool) -> list[Json]:
        starts = [at for at, event in enumerate(held) if "step" in event]
        candidates = starts[-1:] if only_cut else starts
        first = next((at for at in candidates if _call(obj(held[at]["step"]))), len(held))
        kept = held[:first] + [event for event in held[first:] if "index" not in event]
        for event in kept:
            _without_calls(obj(event.get("interaction")) or event, only_cut)
        return kept

    def with_line(self, held: list[Json], line: str) -> list[Json]:
        interactions = [obj(event["interaction"]) for event in held if "interaction" in event]
        if any(each.get("status") == "requires_continuation" for each in interactions):
            return held
        for interaction in interactions:
            if "steps" in interaction:
                _add_line(interaction, line)
        at = max((at + 1 for at, event in enumerate(held) if "index" in event), default=0)
        return [*held[:at], *_text_events(self._steps, paragraph(self.has_text, line)), *held[at:]]

    def end_early(self, text: str, usage: Usage | None, reply_id: str) -> list[Json]:
        if self._ended:
            return []
        events: list[Json] = []
        if self._id is None:
            opened = _interaction(reply_id, self.model, "in_progress")
            events.append({"event_type": "interaction.created", "interaction": opened})
        # Clients run a call when its step stops, or when the status asks for action.
        in_call = _call(self._open) is not None
        if self._open.get("type") == "model_output":
            events += _text_events(self._steps - 1, paragraph(self.has_text, text))[1:]
        else:
            if self._open and not in_call:
                events.append({"event_type": "step.stop", "index": self._steps - 1})
            events += _text_events(self._steps, paragraph(self.has_text, text))
        status = "requires_action" if self._has_calls and not in_call else "completed"
        last = _interaction(self._id or reply_id, self.model, status, usage or Usage())
        return [*events, {"event_type": "interaction.completed", "interaction": last}]

    def keep_alive(self) -> Json:
        update = {"interaction_id": self._id or "", "status": "in_progress"}
        return {"event_type": "interaction.status_update", **update}


INTERACTIONS = Interactions()
ROUTES = (
    RouteRule(r"/interactions$", RouteKind.MODEL, INTERACTIONS),
    RouteRule(_STORED + "/cancel$", RouteKind.FETCH, INTERACTIONS),
    RouteRule(_STORED + "$", RouteKind.FETCH, INTERACTIONS, method="GET"),
)

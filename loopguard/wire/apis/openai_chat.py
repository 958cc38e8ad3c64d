"""OpenAI Chat Completions, and the hosts that copy it."""

import re
import time
from typing import Any

from msgspec import Raw

from loopguard import providers
from loopguard.wire.apis import openai
from loopguard.wire.apis.base import (
    SERVER_TOOLS,
    ConversationApi,
    Entry,
    Extras,
    Offer,
    Options,
    RouteKind,
    RouteRule,
    ToolResult,
    alternatives,
)
from loopguard.wire.body import Body, Json, as_text, count, loads, number, obj, objects, raw, string
from loopguard.wire.framing import SSE_COMMENT, SSE_WITH_DONE
from loopguard.wire.output import FLAT_OBJECT, STRING, OutputPattern
from loopguard.wire.response import ResponseSummary, ToolCall, Usage
from loopguard.wire.tail import CUT_ARGUMENTS, EventKind, StreamTail, paragraph

_REASONING = '"reasoning(?:_content|_text)?": '
_LIMITS = ("max_completion_tokens", "max_tokens")
_THINKING_BUDGETS = {"reasoning": "max_tokens", "thinking": "budget_tokens"}
_MISTRAL = "mistral|mixtral|codestral|devstral|magistral|ministral|pixtral"
# On any host, these refuse a user message after a tool result or after another user message.
_ALTERNATING = re.compile(f"{_MISTRAL}|gemma|llama-?2|deepseek-reasoner|sonar", re.IGNORECASE)
# Names as the maker's own API has them. Open weights are served as "maker/model" or "model:tag".
_MAKERS_SERVERS = {
    "mistral": re.compile(rf"(open-)?({_MISTRAL})[\w.-]*", re.IGNORECASE),
    "deepseek": re.compile(r"deepseek-[\w.-]*", re.IGNORECASE),
    "openai": re.compile(r"(gpt-(?!oss)|o\d).*"),
}
_SEARCHES = re.compile(r"search|compound|sonar|:online")


def _server(body: Body, provider: str) -> providers.Provider:
    """Return whose rules apply: the host's, or the model's maker's if the host only resells."""
    host = providers.named(provider)
    if not host.resells:
        return host
    model = string(body.get("model"))
    maker = next((name for name, own in _MAKERS_SERVERS.items() if own.fullmatch(model)), "")
    return providers.PROVIDERS.get(maker, host)


def _calls(message: Json) -> list[ToolCall]:
    given = objects(message.get("tool_calls"))
    if not given and message.get("function_call"):  # the older form
        given = [{"function": message["function_call"]}]
    calls = []
    for call in given:
        inner = obj(call.get("function") or call.get("custom"))
        arguments = as_text(inner.get("arguments", inner.get("input")))
        calls.append(ToolCall(string(call.get("id")), string(inner.get("name")), arguments))
    return calls


def _append(message: Json, line: str) -> None:
    content = message.get("content")
    if isinstance(content, list):
        content.append({"type": "text", "text": paragraph(content, line)})
    else:
        message["content"] = string(content) + paragraph(content, line)


def _is_whole(arguments: str) -> bool:
    """Whether a call's arguments are anything but an unfinished JSON object."""
    return not arguments.startswith("{") or loads(arguments.encode(errors="replace")) is not None


def _drop_calls(choice: Json, message: Json) -> None:
    message.pop("tool_calls", None)
    message.pop("function_call", None)
    if choice.get("finish_reason") in ("tool_calls", "function_call"):
        choice["finish_reason"] = "stop"


class Completions(openai.OpenAi):
    """The older route that takes a bare prompt. Chat shares its limits, usage and streams."""

    name = "openai-completions"
    generates = True
    framing = SSE_WITH_DONE
    # Finds "usage", "tool_calls", "length" and [DONE]. Every chunk is searched, so for speed each
    # is matched from a rare letter on.
    usage_pattern = re.compile(rb'ge"\s*:\s*\{|_calls"\s*:\s*\[|gth"|DONE\]')
    output_pattern = OutputPattern(text=('"text": <string>',))

    def options(self, body: Body, path: str) -> Options:
        # Zero and below mean no limit, and hosts differ in which of the two names they read.
        limits = [count(given) for given in map(body.get, _LIMITS) if given is not None]
        options = Options(
            model=openai.model_of(body, path),
            stream=bool(body.get("stream")),
            limit=max(limits) if limits and all(limits) else None,
            choices=max(count(body.get("n")), count(body.get("best_of")), 1),
            tier=string(body.get("service_tier")),
            alternatives=alternatives(body),
            structured=obj(body.get("response_format")).get("type", "text") != "text",
        )
        prompt = body.get("prompt")
        if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int):
            options.choices *= len(prompt)
        hosted = body.get("web_search_options") is not None or body.get("plugins")
        if hosted or _SEARCHES.search(options.model):
            options.unbounded = SERVER_TOOLS
        elif options.alternatives:
            options.unbounded = "fallback models"
        return options

    def read(self, reply: Json, summary: ResponseSummary) -> None:
        openai.read_identity(reply, summary)
        choices = objects(reply.get("choices"))
        choice = choices[0] if choices else {}
        usage = reply.get("usage") or obj(reply.get("x_groq")).get("usage") or choice.get("usage")
        if usage:
            openai.read_usage(obj(usage), summary)
        message = obj(choice.get("message") or choice.get("delta"))
        if content := message.get("content"):
            summary.add_text(string(content))
        summary.calls = summary.calls or _calls(message)
        for each in choices:
            summary.hit_limit |= each.get("finish_reason") == "length"

    def read_event(self, event: Json, summary: ResponseSummary) -> None:
        self.read(event, summary)
        if event.get("usage"):
            # Some servers send a running count with every chunk.
            choices = objects(event.get("choices"))
            running = any(c.get("finish_reason") is None and c.get("delta") for c in choices)
            summary.final = summary.usage is not None and not running

    def set_limit(self, body: Body, limit: int, provider: str) -> None:
        names = [name for name in _LIMITS if body.get(name) is not None]
        for name in names or [self._limit_field(body, provider)]:
            body.set(name, to=min(limit, number(body.get(name)) or limit))
        self.enforce_limit(body, provider)

    def _limit_field(self, body: Body, provider: str) -> str:
        return "max_tokens"

    def enforce_limit(self, body: Body, provider: str) -> None:
        limit = number(body.get("max_completion_tokens"))
        if limit and not body.get("max_tokens") and _server(body, provider).reads_only_max_tokens:
            body.set("max_tokens", to=limit)

    def ask_usage(self, body: Body, provider: str) -> bool:
        asked = obj(body.get("stream_options")).get("include_usage")
        if asked or _server(body, provider).volunteers_usage:
            return False
        body.set("stream_options", "include_usage", to=True)
        return True

    def only_usage(self, event: Json) -> bool:
        return bool(event.get("usage")) and not event.get("choices")

    def new_tail(self, model: str) -> StreamTail:
        return _CompletionsTail(model)


class Chat(Completions, ConversationApi):
    name = "openai-chat"
    history_field = "messages"
    prompt_fields = (
        "system",
        "tools",
        "functions",
        "response_format",
        "cache_control",
        "prompt_cache_options",
    )
    can_question = True
    own_id_prefix = "chatcmpl-loopguard"
    tools_fields = ("tools", "functions")
    output_pattern = OutputPattern(
        # Perplexity repeats the whole message in every chunk, a citation quotes its page, and
        # Groq shows the results of its own tools.
        skip=(f'"(?:message|url_citation)": {FLAT_OBJECT}', r'"executed_tools": \[.*'),
        text=('"(?:content|refusal)": <string>',),
        thinking=(
            # vLLM sends the same thinking under both names.
            rf"{_REASONING}<string>(?:\s*,\s*{_REASONING}{STRING})?",
            r'"thinking": \[\s*\{\s*(?:"type": "text"\s*,\s*)?"text": <string>',  # Mistral
        ),
        arguments=('"(?:arguments|input)": <string>',),
    )

    def options(self, body: Body, path: str) -> Options:
        options = super().options(body, path)
        budgets = (obj(body.get(outer)).get(inner) for outer, inner in _THINKING_BUDGETS.items())
        options.thinking = max(map(count, budgets))
        return options

    def entry(self, item: Json) -> Entry:
        role = item.get("role")
        if role in ("system", "developer"):
            return Entry("system", extras=Extras(offers_tools=bool(item.get("tools"))))
        entry = Entry("assistant" if role == "assistant" else "user")
        texts = openai.content_texts(item.get("content"), entry)
        if role in ("tool", "function"):
            call_id, name = string(item.get("tool_call_id")), string(item.get("name"))
            entry.results.append(ToolResult(call_id, name, "\n".join(texts)))
        else:
            entry.texts, entry.calls = texts, _calls(item)
            for call in entry.calls:
                entry.extras.edited |= call.arguments.endswith(CUT_ARGUMENTS)
        return entry

    def repair(self, items: list[Raw], index: int) -> dict[int, Raw | None]:
        """Give a call that we cut valid arguments if the client answered it, or else remove it."""
        message = obj(loads(items[index]))
        calls = objects(message.pop("tool_calls", None))
        later = items[index + 1 : index + 1 + len(calls)]
        answered = {string(obj(loads(item)).get("tool_call_id")) for item in later}
        for function in (obj(call.get("function")) for call in calls):
            if string(function.get("arguments")).endswith(CUT_ARGUMENTS):
                function["arguments"] = "{}"
        if kept := [call for call in calls if string(call.get("id")) in answered]:
            message["tool_calls"] = kept
        return {index: raw(message)}

    def offer(self, tools: Any) -> Offer:
        kinds = [tool.get("type", "function") for tool in objects(tools)]
        return Offer(bool(kinds), any(kind not in ("function", "custom") for kind in kinds))

    def _limit_field(self, body: Body, provider: str) -> str:
        return _server(body, provider).limit_field or "max_tokens"

    def set_thinking(self, body: Body, budget: int) -> None:
        for outer, inner in _THINKING_BUDGETS.items():
            if count(obj(body.get(outer)).get(inner)) > budget:
                body.set(outer, inner, to=budget)

    def with_note(self, item: Raw, place: int, text: str, model: str) -> list[Raw]:
        note = raw({"role": "user", "content": text})
        message = obj(loads(item)) if _ALTERNATING.search(model) else {}
        if message.get("role") == "user":
            _append(message, text)
            return [raw(message)]
        if message.get("role") in ("tool", "function"):
            return [item, raw({"role": "assistant", "content": "OK"}), note]
        return [item, note]

    def disable_tools(self, body: Body, provider: str = "") -> None:
        if providers.named(provider).ignores_tool_choice:
            body.remove("tool_choice")
            body.set("tools", to=[])
        elif body.get("tools"):
            body.set("tool_choice", to="none")
        elif body.get("functions"):
            body.set("function_call", to="none")

    def question(self, model: str, system: str, user: str, limit: int) -> tuple[str, Json]:
        messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        field = self._limit_field(Body({"model": raw(model)}), "")
        return "/chat/completions", {"model": model, "messages": messages, field: limit}

    def own_reply(self, text: str, reply_id: str, model: str) -> Json:
        message = {"role": "assistant", "content": text}
        return _head(reply_id, "chat.completion", model) | {
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": _usage_object(Usage()),
        }

    def own_events(self, text: str, reply_id: str, model: str, body: Body) -> list[Json]:
        events = super().own_events(text, reply_id, model, body)
        if obj(body.get("stream_options")).get("include_usage"):
            events.append({**events[-1], "choices": [], "usage": _usage_object(Usage())})
        return events

    def keep_alive_bytes(self, path: str, codex: bool) -> bytes:
        return SSE_COMMENT

    def add_line(self, reply: Json, line: str) -> None:
        for choice in objects(reply.get("choices")):
            _append(obj(choice.get("message")), line)

    def drop_calls(self, reply: Json, only_cut: bool = False) -> None:
        for choice in objects(reply.get("choices")):
            message = obj(choice.get("message"))
            if only_cut and choice.get("finish_reason") != "length":
                continue
            whole = objects(message.get("tool_calls"))[:-1] if only_cut else []
            _drop_calls(choice, message)
            if whole:
                message["tool_calls"] = whole

    def all_calls(self, reply: Json) -> list[ToolCall]:
        return [call for choice in _choices([reply]) for call in _calls(obj(choice.get("message")))]

    def new_tail(self, model: str) -> StreamTail:
        return _ChatTail(model)


def _head(reply_id: str, kind: str, model: str) -> Json:
    return {"id": reply_id, "object": kind, "created": int(time.time()), "model": model}


def _usage_object(usage: Usage) -> Json:
    counts = {"prompt_tokens": usage.input, "completion_tokens": usage.output}
    return {**counts, "total_tokens": usage.input + usage.output}


def _choices(events: list[Json]) -> list[Json]:
    return [choice for event in events for choice in objects(event.get("choices"))]


def _call_pieces(event: Json) -> list[Json]:
    deltas = (obj(choice.get("delta")) for choice in _choices([event]))
    return [piece for delta in deltas for piece in objects(delta.get("tool_calls"))]


class _ChatTail(StreamTail):
    # A finish reason, a piece of a call, or a choice other than the first.
    structure_pattern = re.compile(rb'_reason"\s*:\s*"|_calls?"\s*:\s*[\[{]|dex"\s*:\s*[1-9]')
    chunk_type = "chat.completion.chunk"

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._head: Json = {}
        self._finished: dict[int, bool] = {}  # by the index of each choice
        # For each choice, a delta that makes its last call invalid, so that no client runs it.
        self._last_call: dict[int, Json] = {}

    def see(self, event: Json) -> None:
        if event.get("id"):
            self._head = {k: event[k] for k in ("id", "object", "created", "model") if k in event}
        for choice in objects(event.get("choices")):
            index, delta = count(choice.get("index")), obj(choice.get("delta"))
            self._finished[index] = self._finished.get(index) or bool(choice.get("finish_reason"))
            self.has_text = self.has_text or bool(delta.get("content") or choice.get("text"))
            spoiled = {"arguments": CUT_ARGUMENTS}
            for piece in objects(delta.get("tool_calls")):
                call = {"index": count(piece.get("index")), "function": spoiled}
                self._last_call[index] = {"tool_calls": [call]}
            if delta.get("function_call"):
                self._last_call[index] = {"function_call": spoiled}

    def kind(self, event: Json) -> EventKind:
        kind = EventKind.OTHER
        for choice in objects(event.get("choices")):
            delta = obj(choice.get("delta"))
            if delta.get("tool_calls") or delta.get("function_call"):
                return EventKind.CALL
            kind = EventKind.CLOSING if choice.get("finish_reason") else EventKind.CONTENT
        return kind

    def end_early(self, text: str, usage: Usage | None, reply_id: str) -> list[Json]:
        self._head = self._head or _head(reply_id, self.chunk_type, self.model)
        events = []
        for index, finished in ({0: False} | self._finished).items():
            if finished:
                continue
            # Nothing says that a call is whole until its choice finishes.
            spoiler = self._last_call.get(index)
            if spoiler:
                events.append(self._chunk(index, spoiler))
            role = {} if self._finished else {"role": "assistant"}
            events.append(self._chunk(index, {**role, "content": paragraph(self.has_text, text)}))
            events.append(self._chunk(index, {}, "length" if spoiler else "stop"))
        if events and usage is not None:
            events[-1]["usage"] = _usage_object(usage)
        return events

    def calls(self, held: list[Json]) -> list[ToolCall]:
        joined: dict[tuple[int, int], ToolCall] = {}
        whole: list[ToolCall] = []
        for choice in _choices(held):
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

    def without_calls(self, held: list[Json], only_cut: bool) -> list[Json]:
        start = 0
        last: tuple[Any, Any] = (None, None)  # the index and id of the latest call
        for at, event in enumerate(held if only_cut else []):
            for piece in _call_pieces(event):
                named = obj(piece.get("function")).get("name") and piece.get("id")
                if piece.get("index") != last[0] or (named and named != last[1]):
                    start, last = at, (piece.get("index"), piece.get("id"))
        for choice in _choices(held[start:]):
            _drop_calls(choice, obj(choice.get("delta")))
        return held

    def with_line(self, held: list[Json], line: str) -> list[Json]:
        text = paragraph(self.has_text, line)
        for at, event in enumerate(held):
            for choice in objects(event.get("choices")):
                if not choice.get("finish_reason"):
                    continue
                if content := string(obj(choice.get("delta")).get("content")):
                    choice["delta"]["content"] = content + text
                    return held
                chunk = self._chunk(count(choice.get("index")), {"content": text})
                return [*held[:at], chunk, *held[at:]]
        return [self._chunk(0, {"content": text}), *held]

    def keep_alive(self) -> Json:
        # An empty delta, not an empty list of choices: many clients index choices[0].
        return self._chunk(0, {})

    def _chunk(self, index: int, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": index, "delta": delta, "finish_reason": finish_reason}
        return {**self._head, "choices": [choice]}


class _CompletionsTail(_ChatTail):
    chunk_type = "text_completion"

    def _chunk(self, index: int, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": index, "text": delta.get("content", ""), "finish_reason": finish_reason}
        return {**self._head, "choices": [choice]}


COMPLETIONS = Completions()
CHAT = Chat()
ROUTES = (
    RouteRule(r"/chat/completions$", RouteKind.MODEL, CHAT),
    RouteRule(r"/completions$", RouteKind.MODEL, COMPLETIONS),
)

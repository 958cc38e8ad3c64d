"""OpenAI Chat Completions."""

import json
import re
from itertools import pairwise

from ..codecs import events, sse
from ..script import Call, new_id
from .base import REASONING, SCHEMA, TOOL, Api, Output, require

MISTRAL = re.compile("(mi[sx]|code|dev|magis|minis|pix)s?tral", re.IGNORECASE)


def is_at_mistral(model):
    """Whether this is a name that Mistral's own API uses. A router's names have a slash."""
    return bool(MISTRAL.match(model)) and "/" not in model


class Chat(Api):
    name = "chat"
    history_key = "messages"
    route = "/chat/completions"
    request_type = "chat"

    def path(self, model, stream):
        return "/v1/chat/completions"

    def request(self, model, system, items, tools, limit, stream):
        body = {"model": model, "messages": [{"role": "system", "content": system}, *items]}
        if tools:
            body["tools"] = [{"type": "function", "function": {"name": TOOL, "parameters": SCHEMA}}]
        if limit:
            body["max_tokens" if is_at_mistral(model) else "max_completion_tokens"] = limit
        if stream:
            body["stream"] = True
        if stream and not is_at_mistral(model):
            body["stream_options"] = {"include_usage": True}
        return body

    def assistant(self, text, calls):
        message = {"role": "assistant", "content": text or None}
        if calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": json.dumps(call.args)},
                }
                for call in calls
            ]
        return [message]

    def results(self, pairs):
        return [{"role": "tool", "tool_call_id": call.id, "content": text} for call, text in pairs]

    def read(self, content, stream):
        if stream:
            deltas = [choice["delta"] for chunk in events(content) for choice in chunk["choices"]]
        else:
            deltas = [json.loads(content)["choices"][0]["message"]]
        text = "".join(delta.get("content") or "" for delta in deltas)
        found = {}
        for delta in deltas:
            for position, piece in enumerate(delta.get("tool_calls") or []):
                function = piece["function"]
                first = [function.get("name"), "", piece.get("id")]
                found.setdefault(piece.get("index", position), first)[1] += function["arguments"]
        calls = [Call(name, json.loads(args), id) for name, args, id in found.values()]
        return text, calls, self.assistant(text, calls)

    def preamble(self, body):
        return [body.get("tools")]

    def limit(self, body):
        return body.get("max_completion_tokens") or body.get("max_tokens")

    def honoured_limit(self, request):
        if request.model.startswith("deepseek-"):  # it ignores max_completion_tokens
            return request.json.get("max_tokens")
        return request.limit

    def thinking_budget(self, body):
        reasoning, thinking = body.get("reasoning") or {}, body.get("thinking") or {}
        return reasoning.get("max_tokens") or thinking.get("budget_tokens")

    def check(self, body, items):
        if (budget := self.thinking_budget(body)) and self.limit(body):
            require(budget < self.limit(body), "the thinking budget must be below the output limit")
        require(body.get("stream") or "stream_options" not in body, "stream_options needs stream")
        require(body.get("tools") or "tool_choice" not in body, "tool_choice needs tools")
        limits = [body[key] for key in ("max_tokens", "max_completion_tokens") if key in body]
        limits = [limit for limit in limits if limit is not None]
        require(len(limits) < 2, "max_tokens and max_completion_tokens exclude each other")
        require(all(limit >= 1 for limit in limits), "the output limit is below 1")
        owed = set()
        for message in items:
            if message["role"] == "tool":
                require(message["tool_call_id"] in owed, "a tool message answers no call")
                owed.remove(message["tool_call_id"])
            else:
                require(not owed, "tool calls must be followed by their results")
                owed = {call["id"] for call in message.get("tool_calls") or []}
        require(not owed, "tool calls must be followed by their results")

    def check_request(self, request):
        roles = [message["role"] for message in request.items]
        if MISTRAL.search(request.model):
            message = "Unexpected role 'user' after role 'tool'"
            require(("tool", "user") not in pairwise(roles), message)
        if is_at_mistral(request.model):
            extra = sorted(request.json.keys() & {"stream_options", "max_completion_tokens"})
            require(not extra, f"Extra inputs are not permitted: {extra}", 422)
        if "gemma-3" in request.model.lower():
            message = "Conversation roles must alternate user/assistant/user/assistant/..."
            require(("user", "user") not in pairwise(roles), message)

    def response(self, reply, usage, request):
        [message] = self.assistant(reply.text, reply.calls)
        finish = "length" if reply.truncated else "tool_calls" if reply.calls else "stop"
        counts = usage and {
            "prompt_tokens": usage.all_input,
            "completion_tokens": usage.output,
            "total_tokens": usage.tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cache_read},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
        }
        head = {"id": new_id("chatcmpl-"), "created": 1, "model": reply.model}
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return {**head, "object": "chat.completion", "choices": [choice], "usage": counts}

    def stream(self, whole, reply, request):
        head = {key: whole[key] for key in ("id", "created", "model")}
        head["object"] = "chat.completion.chunk"
        [choice] = whole["choices"]

        def chunk(delta, finish=None, **more):
            choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
            return sse({**head, "choices": choices, **more})

        yield REASONING
        yield chunk({"role": "assistant"})
        for piece in reply.pieces(reply.text):
            yield Output(chunk({"content": piece}), piece)
        for index, call in enumerate(choice["message"].get("tool_calls", [])):
            opening = {**call, "index": index, "function": {**call["function"], "arguments": ""}}
            yield chunk({"tool_calls": [opening]})
            for piece in reply.pieces(call["function"]["arguments"]):
                more = {"index": index, "function": {"arguments": piece}}
                yield Output(chunk({"tool_calls": [more]}), piece)
        unasked = {"usage": whole["usage"]} if is_at_mistral(reply.model) else {}
        yield chunk({}, choice["finish_reason"], **unasked)
        if whole["usage"] and (request.json.get("stream_options") or {}).get("include_usage"):
            yield sse({**head, "choices": [], "usage": whole["usage"]})
        yield sse("[DONE]")

"""OpenAI Chat Completions."""

import json

from ..codecs import events, sse
from ..script import Call, new_id
from .base import SCHEMA, TOOL, Api, halves, require


class Chat(Api):
    name = "chat"
    history_key = "messages"

    def path(self, model, stream):
        return "/v1/chat/completions"

    def request(self, model, system, items, tools, limit, stream):
        body = {"model": model, "messages": [{"role": "system", "content": system}, *items]}
        if tools:
            body["tools"] = [{"type": "function", "function": {"name": TOOL, "parameters": SCHEMA}}]
        if limit:
            body["max_completion_tokens"] = limit
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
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

    def check(self, body, items):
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

    def render(self, reply, usage, request):
        head = {"id": new_id("chatcmpl-"), "created": 1, "model": reply.model}
        [message] = self.assistant(reply.text, reply.calls)
        finish = "tool_calls" if reply.calls else "stop"
        counts = usage and {
            "prompt_tokens": usage.all_input,
            "completion_tokens": usage.output,
            "total_tokens": usage.tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cache_read},
        }
        choice = {"index": 0, "message": message, "finish_reason": finish}
        whole = {**head, "object": "chat.completion", "choices": [choice], "usage": counts}

        deltas = [{"role": "assistant"}, *({"content": piece} for piece in halves(reply.text))]
        for index, call in enumerate(message.get("tool_calls", [])):
            opening = {**call, "index": index, "function": {**call["function"], "arguments": ""}}
            deltas.append({"tool_calls": [opening]})
            for piece in halves(call["function"]["arguments"]):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        choices.append({"index": 0, "delta": {}, "finish_reason": finish})
        head["object"] = "chat.completion.chunk"
        chunks = [sse({**head, "choices": [choice]}) for choice in choices]
        if counts and (request.json.get("stream_options") or {}).get("include_usage"):
            chunks.append(sse({**head, "choices": [], "usage": counts}))
        return whole, [*chunks, sse("[DONE]")]

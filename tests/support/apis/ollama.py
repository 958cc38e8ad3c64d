"""Ollama's own chat API. Its calls have no ids, and it streams unless told not to."""

import json

from ..script import Call
from .base import REASONING, SCHEMA, TOOL, Api, Output, require


class Ollama(Api):
    name = "ollama"
    history_key = "messages"
    route = "/api/chat"
    stream_type = "application/x-ndjson"

    def path(self, model, stream):
        return "/api/chat"

    def request(self, model, system, items, tools, limit, stream):
        body = {"model": model, "messages": [{"role": "system", "content": system}, *items]}
        if tools:
            body["tools"] = [{"type": "function", "function": {"name": TOOL, "parameters": SCHEMA}}]
        if limit:
            body["options"] = {"num_predict": limit}
        return body if stream else body | {"stream": False}

    def assistant(self, text, calls):
        made = [{"function": {"name": call.name, "arguments": call.args}} for call in calls]
        return [{"role": "assistant", "content": text} | ({"tool_calls": made} if made else {})]

    def results(self, pairs):
        return [{"role": "tool", "tool_name": call.name, "content": text} for call, text in pairs]

    def read(self, content, stream):
        chunks = [json.loads(line) for line in (content.splitlines() if stream else [content])]
        assert not any(chunk["done"] for chunk in chunks[:-1]), "only the last chunk is done"
        messages = [chunk["message"] for chunk in chunks]
        text = "".join(message["content"] for message in messages)
        made = [call["function"] for each in messages for call in each.get("tool_calls", [])]
        calls = [Call(call["name"], call["arguments"]) for call in made]
        return text, calls, self.assistant(text, calls)

    def is_stream(self, request):
        return request.json.get("stream", True)

    def preamble(self, body):
        return []  # not the tools: taking them away is the only way to disable them

    def limit(self, body):
        return max((body.get("options") or {}).get("num_predict", 0), 0) or None

    def tools_off(self, body):
        return body.get("tools") == []

    def check(self, body, items):
        owed = []
        for message in items:
            require(isinstance(message.get("content", ""), str), "content must be a string")
            if message["role"] == "tool":
                require(owed and owed.pop(0) == message["tool_name"], "a result answers no call")
            else:
                require(not owed, "tool calls must be followed by their results")
                owed = [call["function"]["name"] for call in message.get("tool_calls") or []]
        require(not owed, "tool calls must be followed by their results")

    def response(self, reply, usage, request):
        whole = self._chunk(reply, reply.text, reply.calls)
        whole |= {"done": True, "done_reason": "length" if reply.truncated else "stop"}
        if usage:
            whole |= {"prompt_eval_count": usage.all_input, "eval_count": usage.output}
        return whole

    def stream(self, whole, reply, request):
        def line(data):
            return json.dumps(data).encode() + b"\n"

        yield REASONING
        for piece in reply.pieces(reply.text):
            yield Output(line(self._chunk(reply, piece, [])), piece)
        for call in reply.calls:
            yield Output(line(self._chunk(reply, "", [call])), json.dumps(call.args))
        yield line({**whole, "message": self.assistant("", [])[0]})

    def _chunk(self, reply, text, calls):
        head = {"model": reply.model, "created_at": "2026-01-01T00:00:00Z"}
        return {**head, "message": self.assistant(text, calls)[0], "done": False}

    def error(self, status, message):
        return {"error": message}

    def error_message(self, body):
        assert isinstance(body["error"], str), body
        return body["error"]

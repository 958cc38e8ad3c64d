"""OpenAI Responses."""

import json

from ..codecs import events, sse
from ..script import Call, new_id
from .base import SCHEMA, TOOL, Api, halves, require


class Responses(Api):
    name = "responses"
    history_key = "input"

    def path(self, model, stream):
        return "/v1/responses"

    def request(self, model, system, items, tools, limit, stream):
        body = {"model": model, "instructions": system, "input": items}
        if tools:
            body["tools"] = [{"type": "function", "name": TOOL, "parameters": SCHEMA}]
        if limit:
            body["max_output_tokens"] = limit
        if stream:
            body["stream"] = True
        return body

    def assistant(self, text, calls):
        part = {"type": "output_text", "text": text, "annotations": []}
        items = [{"type": "message", "role": "assistant", "content": [part]}] if text else []
        for call in calls:
            fields = {"call_id": call.id, "name": call.name, "arguments": json.dumps(call.args)}
            items.append({"type": "function_call", **fields})
        return [{"id": new_id("item_"), "status": "completed", **item} for item in items]

    def results(self, pairs):
        kind = "function_call_output"
        return [{"type": kind, "call_id": call.id, "output": text} for call, text in pairs]

    def read(self, content, stream):
        if stream:  # as Codex does: from the finished items, not from the last event
            done = "response.output_item.done"
            items = [event["item"] for event in events(content) if event["type"] == done]
        else:
            items = json.loads(content)["output"]
        messages = [item for item in items if item["type"] == "message"]
        text = "".join(part["text"] for item in messages for part in item["content"])
        calls = [
            Call(item["name"], json.loads(item["arguments"]), item["call_id"])
            for item in items
            if item["type"] == "function_call"
        ]
        return text, calls, items

    def preamble(self, body):
        return [body.get("tools"), body.get("instructions")]

    def items(self, body):
        return [self.user(body["input"])] if isinstance(body["input"], str) else body["input"]

    def limit(self, body):
        return body.get("max_output_tokens")

    def check(self, body, items):
        require(self.limit(body) is None or self.limit(body) >= 16, "max_output_tokens is below 16")
        owed = set()
        for item in items:
            if item.get("type") == "function_call":
                owed.add(item["call_id"])
            elif item.get("type") == "function_call_output":
                require(item["call_id"] in owed, "an output answers no call")
                owed.remove(item["call_id"])
            elif item.get("role") in ("user", "developer"):
                require(not owed, "function calls must be followed by their outputs")
        require(not owed, "function calls must be followed by their outputs")

    def render(self, reply, usage, request):
        output = self.assistant(reply.text, reply.calls)
        counts = usage and {
            "input_tokens": usage.all_input,
            "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": 0},
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.tokens,
        }
        whole = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": 1,
            "model": reply.model,
            "status": "completed",
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": counts,
        }
        opening = {**whole, "status": "in_progress", "output": [], "usage": None}
        steps = [("created", {"response": opening})]
        for index, item in enumerate(output):
            steps += self._item_steps(index, item)
        steps.append(("completed", {"response": whole}))
        return whole, [
            sse({"type": f"response.{name}", "sequence_number": number, **data}, f"response.{name}")
            for number, (name, data) in enumerate(steps)
        ]

    def _item_steps(self, index, item):
        at = {"item_id": item["id"], "output_index": index}
        if item["type"] == "message":
            [part] = item["content"]
            at["content_index"] = 0
            blank, text = {"content": []}, {**at, "logprobs": []}
            middle = [
                ("content_part.added", {**at, "part": {**part, "text": ""}}),
                *(("output_text.delta", {**text, "delta": x}) for x in halves(part["text"])),
                ("output_text.done", {**text, "text": part["text"]}),
                ("content_part.done", {**at, "part": part}),
            ]
        else:
            blank, args = {"arguments": ""}, item["arguments"]
            middle = [
                *(("function_call_arguments.delta", {**at, "delta": x}) for x in halves(args)),
                ("function_call_arguments.done", {**at, "name": item["name"], "arguments": args}),
            ]
        started = {**item, **blank, "status": "in_progress"}
        return [
            ("output_item.added", {"output_index": index, "item": started}),
            *middle,
            ("output_item.done", {"output_index": index, "item": item}),
        ]

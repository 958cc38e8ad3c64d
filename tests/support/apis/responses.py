"""OpenAI Responses."""

import itertools
import json

from ..codecs import events, sse
from ..script import Call, new_id
from .base import KEY, REASONING, SCHEMA, TOOL, Api, Output, require

# The calls that the client must answer, with an item whose type ends in "_output".
CLIENT_CALLS = ("function_call", "custom_tool_call", "apply_patch_call", "computer_call")


class Responses(Api):
    name = "responses"
    history_key = "input"
    route = "/responses"
    request_type = "responses"
    previous_key = "previous_response_id"
    ping = sse({"type": "keepalive"}, "keepalive")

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

    def id_in_stream(self, stream):
        return stream[-1]["response"]["id"]

    def assistant(self, text, calls):
        part = {"type": "output_text", "text": text, "annotations": []}
        items = [{"type": "message", "role": "assistant", "content": [part]}] if text else []
        for call in calls:
            if isinstance(call.args, str):
                fields = {"type": "custom_tool_call", "input": call.args}
            else:
                fields = {"type": "function_call", "arguments": json.dumps(call.args)}
            items.append({**fields, "call_id": call.id, "name": call.name})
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
        given = body.get("input") or []
        return [self.user(given)] if isinstance(given, str) else given

    def tools(self, body):
        adding = ("additional_tools", "configuration_update")
        added = (item.get("tools") or [] for item in self.items(body) if item.get("type") in adding)
        return [*super().tools(body), *itertools.chain(*added)]

    def limit(self, body):
        return body.get("max_output_tokens")

    def check(self, body, items):
        require(self.limit(body) is None or self.limit(body) >= 16, "max_output_tokens is below 16")
        require(items or body.get("prompt") or body.get("conversation"), "input is required")
        kinds = [item.get("type") for item in items]
        require("compaction_trigger" not in kinds[:-1], "compaction_trigger must be the last item")
        made, owed = set(), set()
        for item in items:
            kind = item.get("type") or ""
            if kind.endswith("_call"):
                made.add(item.get("call_id"))
                owed |= {item["call_id"]} if kind in CLIENT_CALLS else set()
            elif kind.removesuffix("_output") in CLIENT_CALLS:
                require(item["call_id"] in made, "an output answers no call")
                made.remove(item["call_id"])
                owed.discard(item["call_id"])
            elif item.get("role") in ("user", "developer"):
                require(not owed, "function calls must be followed by their outputs")
        require(not owed, "function calls must be followed by their outputs")

    def response(self, reply, usage, request):
        output = self.assistant(reply.text, reply.calls)
        if reply.reasoning_tokens:
            output.insert(0, {"id": new_id("rs_"), "type": "reasoning", "summary": []})
        counts = usage and {
            "input_tokens": usage.all_input,
            "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": 0},
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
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
        if reply.truncated:
            whole |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        return whole

    def stream(self, whole, reply, request):
        numbers = itertools.count()

        def event(name, /, **data):
            name = f"response.{name}"
            return sse({"type": name, "sequence_number": next(numbers), **data}, name)

        opening = {**whole, "status": "in_progress", "output": [], "usage": None}
        opening.pop("incomplete_details", None)
        yield event("created", response=opening)
        for index, item in enumerate(whole["output"]):
            yield from self._stream_item(event, index, item, reply)
        yield event(whole["status"], response=whole)

    def _stream_item(self, event, index, item, reply):
        def added(**blank):
            started = {**item, **blank, "status": "in_progress"}
            return event("output_item.added", output_index=index, item=started)

        at = {"item_id": item["id"], "output_index": index}
        if item["type"] == "reasoning":
            yield added()
            yield REASONING
        elif item["type"] == "message":
            [part] = item["content"]
            at["content_index"] = 0
            yield added(content=[])
            yield event("content_part.added", **at, part={**part, "text": ""})
            for piece in reply.pieces(part["text"]):
                yield Output(event("output_text.delta", **at, logprobs=[], delta=piece), piece)
            yield event("output_text.done", **at, logprobs=[], text=part["text"])
            yield event("content_part.done", **at, part=part)
        else:
            field = "input" if "input" in item else "arguments"
            name = f"{item['type']}_{field}"
            yield added(**{field: ""})
            for piece in reply.pieces(item[field]):
                yield Output(event(f"{name}.delta", **at, delta=piece), piece)
            yield event(f"{name}.done", **at, name=item["name"], **{field: item[field]})
        yield event("output_item.done", output_index=index, item=item)


class ChatGpt(Responses):
    """The backend of Codex on a ChatGPT login. It only streams, and takes no output limit."""

    name = "chatgpt"
    route = "/backend-api/codex/responses"

    def path(self, model, stream):
        return self.route

    def headers(self, key=KEY):
        return {**super().headers(key), "chatgpt-account-id": "made-up-account"}

    def request(self, model, system, items, tools, limit, stream):
        return super().request(model, system, items, tools, None, stream) | {"store": False}

    def check(self, body, items):
        require("max_output_tokens" not in body, "Unsupported parameter: max_output_tokens")
        require(body.get("stream"), "Stream must be set to true")
        require(body.get("store") is False, "Store must be set to false")
        super().check(body, items)

    def error(self, status, message):
        return {"detail": message}

    def error_message(self, body):
        return body["detail"] if "detail" in body else super().error_message(body)

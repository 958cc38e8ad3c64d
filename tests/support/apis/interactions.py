"""Gemini's Interactions API."""

import json

from ..codecs import events, sse
from ..script import Call, new_id
from .base import REASONING, SCHEMA, TOOL, Api, Output, require
from .gemini import Gemini

CONTENT_TYPES = ("text", "image", "audio", "video", "document")


class Interactions(Api):
    name = "interactions"
    history_key = "input"
    route = "/interactions"
    request_type = "interactions"
    previous_key = "previous_interaction_id"
    headers, error, error_message = Gemini.headers, Gemini.error, Gemini.error_message

    def path(self, model, stream):
        return "/v1beta/interactions"

    def request(self, model, system, items, tools, limit, stream):
        body = {"model": model, "system_instruction": system, "input": items}
        if tools:
            body["tools"] = [{"type": "function", "name": TOOL, "parameters": SCHEMA}]
        if limit:
            body["generation_config"] = {"max_output_tokens": limit}
        if stream:
            body["stream"] = True
        return body

    def id_in_stream(self, stream):
        return stream[0]["interaction"]["id"]

    def user(self, text):
        return {"type": "user_input", "content": [{"type": "text", "text": text}]}

    def assistant(self, text, calls):
        steps = [{**self.user(text), "type": "model_output"}] if text else []
        return steps + [
            {"type": "function_call", "id": c.id, "name": c.name, "arguments": c.args}
            for c in calls
        ]

    def results(self, pairs):
        return [
            {"type": "function_result", "call_id": call.id, "name": call.name, "result": text}
            for call, text in pairs
        ]

    def read(self, content, stream):
        steps = self._join(events(content)) if stream else json.loads(content)["steps"]
        outputs = [step for step in steps if step["type"] == "model_output"]
        text = "".join(part["text"] for step in outputs for part in step["content"])
        made = [step for step in steps if step["type"] == "function_call"]
        return text, [Call(step["name"], step["arguments"], step["id"]) for step in made], steps

    def _join(self, stream):
        steps, written = [], ""
        for event in stream:
            if event["event_type"] == "step.start":
                assert event["index"] == len(steps), "steps must be numbered in order"
                steps.append(dict(event["step"]))
                written = ""
            elif event["event_type"] == "step.delta":
                written += event["delta"].get("text") or event["delta"].get("arguments") or ""
            elif event["event_type"] == "step.stop" and written:
                step = steps[event["index"]]
                if step["type"] == "function_call":
                    step["arguments"] = json.loads(written)
                else:
                    step["content"] = [*step.get("content", []), {"type": "text", "text": written}]
        return steps

    def preamble(self, body):
        return [body.get("tools"), body.get("system_instruction")]

    def items(self, body):
        given = body.get("input") or []
        if isinstance(given, str):
            return [self.user(given)]
        given = [given] if isinstance(given, dict) else given
        if given and given[0]["type"] in CONTENT_TYPES:
            return [{"type": "user_input", "content": given}]
        return given

    def limit(self, body):
        return (body.get("generation_config") or {}).get("max_output_tokens")

    def tools_off(self, body):
        return (body.get("generation_config") or {}).get("tool_choice") == "none"

    def check(self, body, items):
        require(self.limit(body) is None or self.limit(body) >= 1, "max_output_tokens is below 1")
        owed = set()
        for step in items:
            if step["type"] == "function_call":
                owed.add(step["id"])
            elif step["type"] == "function_result":
                require(step["call_id"] in owed, "a function result answers no call")
                owed.remove(step["call_id"])
            elif step["type"] == "user_input":
                require(not owed, "function calls must be followed by their results")
        require(not owed, "function calls must be followed by their results")

    def response(self, reply, usage, request):
        steps = self.assistant(reply.text, reply.calls)
        if reply.reasoning_tokens:
            steps.insert(0, {"type": "thought"})
        finished = "requires_action" if reply.calls else "completed"
        whole = {"id": new_id("v1_"), "object": "interaction", "model": reply.model}
        whole |= {"status": "incomplete" if reply.truncated else finished, "steps": steps}
        if usage:
            whole["usage"] = {
                "total_input_tokens": usage.all_input,
                "total_cached_tokens": usage.cache_read,
                "total_output_tokens": usage.output - usage.reasoning,
                "total_thought_tokens": usage.reasoning,
                "total_tool_use_tokens": 0,
                "total_tokens": usage.tokens,
            }
        return whole

    def stream(self, whole, reply, request):
        def event(name, /, **data):
            return sse({"event_type": name, **data}, name)

        def deltas(index, kind, key, text):
            for piece in reply.pieces(text):
                delta = {"type": kind, key: piece}
                yield Output(event("step.delta", index=index, delta=delta), piece)

        head = {key: whole[key] for key in ("id", "object", "model")}
        yield event("interaction.created", interaction={**head, "status": "in_progress"})
        for index, step in enumerate(whole["steps"]):
            if step["type"] == "function_call":
                yield event("step.start", index=index, step={**step, "arguments": {}})
                yield from deltas(
                    index, "arguments_delta", "arguments", json.dumps(step["arguments"])
                )
            elif step["type"] == "model_output":
                yield event("step.start", index=index, step={"type": "model_output"})
                yield from deltas(index, "text", "text", reply.text)
            else:
                yield event("step.start", index=index, step=step)
                yield REASONING
            yield event("step.stop", index=index)
        last = {key: value for key, value in whole.items() if key != "steps"}
        yield event("interaction.completed", interaction=last)
        yield sse("[DONE]", "done")

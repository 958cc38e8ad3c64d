"""Bedrock's Converse."""

import json
from itertools import pairwise

from ..script import Call
from .base import REASONING, SCHEMA, TOOL, Api, Output, require
from .clouds import Bedrock
from .eventstream import frame, frames


class Converse(Bedrock, Api):
    name = "converse"
    history_key = "messages"
    route = "/model/(.+)/converse(?:-stream)?"
    request_type = "converse"
    methods = ("converse", "converse-stream")
    can_disable_tools = False  # so a stop is a "reply", and makes no call

    def request(self, model, system, items, tools, limit, stream):
        body = {"system": [{"text": system}], "messages": items}
        if tools:
            spec = {"name": TOOL, "inputSchema": {"json": SCHEMA}}
            body["toolConfig"] = {"tools": [{"toolSpec": spec}]}
        if limit:
            body["inferenceConfig"] = {"maxTokens": limit}
        return body

    def user(self, text):
        return {"role": "user", "content": [{"text": text}]}

    def assistant(self, text, calls):
        content = [{"text": text}] if text else []
        content += [
            {"toolUse": {"toolUseId": c.id, "name": c.name, "input": c.args}} for c in calls
        ]
        return [{"role": "assistant", "content": content}]

    def results(self, pairs):
        results = [{"toolUseId": call.id, "content": [{"text": text}]} for call, text in pairs]
        return [{"role": "user", "content": [{"toolResult": result} for result in results]}]

    def read(self, content, stream):
        if stream:
            blocks, stop = self.join(frames(content))
        else:
            whole = json.loads(content)
            blocks, stop = whole["output"]["message"]["content"], whole["stopReason"]
        uses = [block["toolUse"] for block in blocks if "toolUse" in block]
        assert (stop == "tool_use") == bool(uses), "the stop reason must match the content"
        calls = [Call(use["name"], use["input"], use["toolUseId"]) for use in uses]
        text = "".join(block.get("text", "") for block in blocks)
        return text, calls, [{"role": "assistant", "content": blocks}]

    def join(self, stream):
        blocks, block, stop = [], {}, None
        for name, data in stream:
            if name.startswith("contentBlock"):
                assert data["contentBlockIndex"] == len(blocks), "blocks must be numbered in order"
                assert stop is None, "content must come before messageStop"
            if name == "contentBlockStart":
                block = {"toolUse": {**data["start"]["toolUse"], "input": ""}}
            elif name == "contentBlockDelta" and "text" in data["delta"]:
                block["text"] = block.get("text", "") + data["delta"]["text"]
            elif name == "contentBlockDelta":
                block["toolUse"]["input"] += data["delta"]["toolUse"]["input"]
            elif name == "contentBlockStop":
                if use := block.get("toolUse"):
                    use["input"] = json.loads(use["input"])
                blocks, block = [*blocks, block], {}
            elif name == "messageStop":
                stop = data["stopReason"]
        return blocks, stop

    def preamble(self, body):
        return [body.get("toolConfig"), body.get("system")]

    def items(self, body):
        return [
            {**message, "content": [b for b in message["content"] if "cachePoint" not in b]}
            for message in body.get("messages", [])
        ]

    def limit(self, body):
        return (body.get("inferenceConfig") or {}).get("maxTokens")

    def tools(self, body):
        return body.get("toolConfig", {}).get("tools", [])

    def thinking_budget(self, body):
        return body.get("additionalModelRequestFields", {}).get("thinking", {}).get("budget_tokens")

    def tools_off(self, body):
        return False

    def check(self, body, items):
        limit = self.limit(body)
        require(limit is None or limit >= 1, "maxTokens is below 1")
        if (budget := self.thinking_budget(body)) is not None:
            require(1024 <= budget < (limit or 64_000), "budget_tokens: 1024 up to maxTokens")
        choice = body.get("toolConfig", {}).get("toolChoice", {})
        require(choice.keys() <= {"auto", "any", "tool"}, "toolChoice is auto, any or tool")
        owed = set()
        for message in items:
            content = message["content"]
            answered = {b["toolResult"]["toolUseId"] for b in content if "toolResult" in b}
            first = all("toolResult" in block for block in content[: len(owed)])
            made = {block["toolUse"]["toolUseId"] for block in content if "toolUse" in block}
            problem = "tool results must directly follow their calls"
            require(answered - made == owed and first, problem)
            owed = made - answered  # a server tool's result is beside its call
            require(not owed or "toolConfig" in body, "toolConfig must be defined with toolUse")
            require(all(block.get("text") != "" for block in content), "a text field is blank")
        require(not owed, "tool results must directly follow their calls")

    def check_request(self, request):
        model, items, body = request.model, request.items, request.json
        if ":prompt/" in model:
            fixed = {"inferenceConfig", "system", "toolConfig", "additionalModelRequestFields"}
            given = sorted(fixed & body.keys())
            require(not given, f"{given} cannot be used with a managed prompt")
        reasoning = body.get("additionalModelRequestFields", {}).get("reasoningConfig", {})
        if reasoning.get("maxReasoningEffort") == "high":
            require(request.limit is None, "maxTokens must be unset with high reasoning effort")
        if "llama" in model or "mistral" in model:
            require(all(a["role"] != b["role"] for a, b in pairwise(items)), "roles must alternate")
            for message in items:
                kinds = {kind for block in message["content"] for kind in block}
                require(not kinds >= {"text", "toolResult"}, "text cannot be beside a tool result")

    def response(self, reply, usage, request):
        [message] = self.assistant(reply.text, reply.calls)
        stop = "max_tokens" if reply.truncated else "tool_use" if reply.calls else "end_turn"
        whole = {"output": {"message": message}, "stopReason": stop, "metrics": {"latencyMs": 1}}
        if usage:
            written = {"5m": usage.cache_write, "1h": usage.cache_write_1h}
            whole["usage"] = {
                "inputTokens": usage.input,
                "outputTokens": usage.output,
                "totalTokens": usage.tokens,
                "cacheReadInputTokens": usage.cache_read,
                "cacheWriteInputTokens": sum(written.values()),
                "cacheDetails": [{"ttl": t, "inputTokens": n} for t, n in written.items() if n],
            }
        return whole

    def stream(self, whole, reply, request):
        yield frame("messageStart", {"role": "assistant"})
        yield REASONING
        for index, block in enumerate(whole["output"]["message"]["content"]):
            at = {"contentBlockIndex": index}
            if use := block.get("toolUse"):
                start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
                yield frame("contentBlockStart", {**at, "start": start})
            for piece in reply.pieces(json.dumps(use["input"]) if use else block["text"]):
                delta = {"toolUse": {"input": piece}} if use else {"text": piece}
                yield Output(frame("contentBlockDelta", {**at, "delta": delta}), piece)
            yield frame("contentBlockStop", at)
        yield frame("messageStop", {"stopReason": whole["stopReason"]})
        yield frame("metadata", {key: whole[key] for key in ("metrics", "usage") if key in whole})

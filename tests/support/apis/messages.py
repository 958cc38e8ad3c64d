"""Anthropic Messages."""

import hashlib
import json

from ..codecs import events, sse
from ..script import Call, new_id
from .base import KEY, SCHEMA, TOOL, Api, halves, require

SIGNED = "signed-"


def blocks(content):
    """Content as the model sees it: a string is one text block, and cache marks are invisible."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [{k: v for k, v in block.items() if k != "cache_control"} for block in content]


class Messages(Api):
    name = "messages"
    history_key = "messages"

    def path(self, model, stream):
        return "/v1/messages"

    def headers(self, key=KEY):
        return {"x-api-key": key, "anthropic-version": "2023-06-01"}

    def request(self, model, system, items, tools, limit, stream):
        body = {"model": model, "max_tokens": limit or 64_000, "system": system, "messages": items}
        if tools:
            body["tools"] = [{"name": TOOL, "input_schema": SCHEMA}]
        if stream:
            body["stream"] = True
        return body

    def assistant(self, text, calls):
        content = [{"type": "text", "text": text}] if text else []
        content += [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": c.args} for c in calls
        ]
        return [{"role": "assistant", "content": content}]

    def results(self, pairs):
        content = [{"type": "tool_result", "tool_use_id": c.id, "content": x} for c, x in pairs]
        return [{"role": "user", "content": content}]

    def read(self, content, stream):
        found = self._join(events(content)) if stream else json.loads(content)["content"]
        text = "".join(block["text"] for block in found if block["type"] == "text")
        calls = [Call(b["name"], b["input"], b["id"]) for b in found if b["type"] == "tool_use"]
        return text, calls, [{"role": "assistant", "content": found}]

    def _join(self, stream):
        found = []
        for event in stream:
            if event["type"] == "content_block_start":
                assert event["index"] == len(found), "blocks must be numbered in order"
                found.append(dict(event["content_block"]))
            elif event["type"] == "content_block_delta":
                block = found[event["index"]]
                for key in event["delta"].keys() - {"type"}:
                    block[key] = block.get(key, "") + event["delta"][key]
        for block in found:
            if "partial_json" in block:
                block["input"] = json.loads(block.pop("partial_json"))
        return found

    def preamble(self, body):
        return [blocks(body.get("tools") or []), blocks(body.get("system") or [])]

    def items(self, body):
        return [{**message, "content": blocks(message["content"])} for message in body["messages"]]

    def limit(self, body):
        return body.get("max_tokens")

    def tools_off(self, body):
        return body.get("tool_choice") == {"type": "none"}

    def check(self, body, items):
        require(isinstance(body.get("max_tokens"), int), "max_tokens is required")
        require(isinstance(body.get("tool_choice", {}), dict), "tool_choice must be an object")
        if (budget := (body.get("thinking") or {}).get("budget_tokens")) is not None:
            require(1024 <= budget < body["max_tokens"], "budget_tokens: 1024 up to max_tokens")
        owed = set()
        for position, message in enumerate(items):
            content = message["content"]
            answered = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
            first = {block.get("tool_use_id") for block in content[: len(owed)]}
            require(set(answered) == owed == first, "tool results must directly follow their calls")
            owed = {block["id"] for block in content if block["type"] == "tool_use"}
            for block in content:
                require(block.get("text") != "", "text blocks must not be empty")
                if block.get("signature", "").startswith(SIGNED):
                    signature = self._sign(body, items[:position])
                    require(block["signature"] == signature, "history changed before thinking")
        require(not owed, "tool results must directly follow their calls")

    def _sign(self, body, items):
        history = json.dumps([self.preamble(body), items], sort_keys=True)
        return SIGNED + hashlib.sha256(history.encode()).hexdigest()

    def render(self, reply, usage, request):
        content = self.assistant(reply.text, reply.calls)[0]["content"]
        if reply.thinking is not None:
            signature = self._sign(request.json, request.items)
            thinking = {"type": "thinking", "thinking": reply.thinking, "signature": signature}
            content.insert(0, thinking)
        counts = usage and {
            "input_tokens": usage.input,
            "cache_read_input_tokens": usage.cache_read,
            "cache_creation_input_tokens": usage.cache_write + usage.cache_write_1h,
            "cache_creation": {
                "ephemeral_5m_input_tokens": usage.cache_write,
                "ephemeral_1h_input_tokens": usage.cache_write_1h,
            },
            "output_tokens": usage.output,
        }
        head = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": reply.model}
        end = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
        early = usage and {**counts, "output_tokens": 1}
        opening = {**head, "content": [], "stop_reason": None, "usage": early}
        steps = [("message_start", {"message": opening})]
        for index, block in enumerate(content):
            blank, deltas = self._pieces(block)
            steps.append(("content_block_start", {"index": index, "content_block": block | blank}))
            steps += [("content_block_delta", {"index": index, "delta": delta}) for delta in deltas]
            steps.append(("content_block_stop", {"index": index}))
        late = usage and {"output_tokens": usage.output}
        steps += [("message_delta", {"delta": end, "usage": late}), ("message_stop", {})]
        whole = {**head, "content": content, **end, "usage": counts}
        return whole, [sse({"type": name, **data}, name) for name, data in steps]

    def _pieces(self, block):
        if block["type"] == "text":
            return {"text": ""}, [{"type": "text_delta", "text": x} for x in halves(block["text"])]
        if block["type"] == "thinking":
            return {"thinking": "", "signature": ""}, [
                {"type": "thinking_delta", "thinking": block["thinking"]},
                {"type": "signature_delta", "signature": block["signature"]},
            ]
        pieces = halves(json.dumps(block["input"]))
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": x} for x in pieces]

    def error(self, status, message):
        return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}

    def error_message(self, body):
        assert body["type"] == "error", body
        return super().error_message(body)

"""Anthropic Messages."""

import hashlib
import json
import re

from ..codecs import events, sse
from ..script import Call, new_id
from .base import KEY, REASONING, SCHEMA, TOOL, Api, Output, join_turns, require

SIGNED = "signed-"
THREADS_BETA = "message-threads-2026-08-12"
NO_SYSTEM_MESSAGES = re.compile(r"claude-(3|\w+-4-[0-5])")


def blocks(content):
    """Content as the model sees it: a string is one text block, and cache marks are invisible."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [{k: v for k, v in block.items() if k != "cache_control"} for block in content]


class Messages(Api):
    name = "messages"
    history_key = "messages"
    route = "/messages"
    request_type = "messages"
    ping = sse({"type": "ping"}, "ping")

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

    def chain_fields(self, previous_id):
        if previous_id:
            return {"thread": {"type": "continue", "previous_message_id": previous_id}}
        return {"thread": {"type": "create"}}

    def id_in_stream(self, stream):
        return stream[0]["message"]["id"]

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
        items = [{**message, "content": blocks(message["content"])} for message in body["messages"]]
        return join_turns(items, "assistant", "content")

    def limit(self, body):
        return body.get("max_tokens")

    def tools_off(self, body):
        return body.get("tool_choice") == {"type": "none"}

    def tools(self, body):
        added = (b for m in self.items(body) for b in m["content"] if b["type"] == "tool_addition")
        return [*super().tools(body), *added]

    def thinking_budget(self, body):
        return (body.get("thinking") or {}).get("budget_tokens")

    def check(self, body, items):
        require(isinstance(body.get("max_tokens"), int), "max_tokens is required")
        require(isinstance(body.get("tool_choice", {}), dict), "tool_choice must be an object")
        if (budget := self.thinking_budget(body)) is not None:
            require(1024 <= budget < body["max_tokens"], "budget_tokens: 1024 up to max_tokens")
        require(items, "at least one message is required")
        owed, unfinished = set(), set()
        for position, message in enumerate(items):
            content = message["content"]
            may_be_empty = message["role"] == "system" or position == len(items) - 1
            require(content or may_be_empty, "all messages must have non-empty content")
            answered = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
            first = {block.get("tool_use_id") for block in content[: len(owed)]}
            require(set(answered) == owed == first, "tool results must directly follow their calls")
            if owed and unfinished:
                problem = "only tool results may follow an unfinished server tool call"
                require(len(answered) == len(content), problem)
            owed = {block["id"] for block in content if block["type"] == "tool_use"}
            unfinished = {block["id"] for block in content if block["type"] == "server_tool_use"}
            unfinished -= {block.get("tool_use_id") for block in content}
            for block in content:
                require(block.get("text", "-").strip(), "text blocks must not be empty or blank")
                if (block.get("signature") or "").startswith(SIGNED):
                    signature = self._sign(body, items[:position])
                    require(block["signature"] == signature, "history changed before thinking")
        require(not owed, "tool results must directly follow their calls")

    def check_request(self, request):
        if NO_SYSTEM_MESSAGES.search(request.model):
            roles = {message["role"] for message in request.items}
            require("system" not in roles, 'Unexpected role "system"')

    def _sign(self, body, items):
        history = json.dumps([self.preamble(body), items], sort_keys=True)
        return SIGNED + hashlib.sha256(history.encode()).hexdigest()

    def response(self, reply, usage, request):
        content = self.assistant(reply.text, reply.calls)[0]["content"]
        if reply.thinking is not None or reply.reasoning_tokens:
            signature = self._sign(request.body, request.items)
            thinking = {"type": "thinking", "thinking": reply.thinking or ""}
            content.insert(0, {**thinking, "signature": signature})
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
        reason = "max_tokens" if reply.truncated else "tool_use" if reply.calls else "end_turn"
        end = {"stop_reason": reason, "stop_sequence": None}
        return {**head, "content": content, **end, "usage": counts}

    def stream(self, whole, reply, request):
        usage = whole["usage"]
        early = usage and {**usage, "output_tokens": 1}
        opening = {**whole, "content": [], "stop_reason": None, "usage": early}
        yield self.event("message_start", message=opening)
        for index, block in enumerate(whole["content"]):
            yield from self._stream_block(index, block, reply)
        end = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        late = usage and {"output_tokens": usage["output_tokens"]}
        yield self.event("message_delta", delta=end, usage=late)
        yield self.event("message_stop")

    def _stream_block(self, index, block, reply):
        def start(**blank):
            return self.event("content_block_start", index=index, content_block=block | blank)

        def delta(kind, **fields):
            return self.event("content_block_delta", index=index, delta={"type": kind, **fields})

        if block["type"] == "text":
            yield start(text="")
            for piece in reply.pieces(block["text"]):
                yield Output(delta("text_delta", text=piece), piece)
        elif block["type"] == "thinking":
            yield start(thinking="", signature="")
            yield REASONING
            thought = block["thinking"]
            for piece in reply.pieces(thought) if reply.piece_size else [thought]:
                yield Output(delta("thinking_delta", thinking=piece), piece)
            yield delta("signature_delta", signature=block["signature"])
        else:
            yield start(input={})
            for piece in reply.pieces(json.dumps(block["input"])):
                yield Output(delta("input_json_delta", partial_json=piece), piece)
        yield self.event("content_block_stop", index=index)

    def event(self, name, /, **data):
        return sse({"type": name, **data}, name)

    def error(self, status, message):
        kind = "not_found_error" if status == 404 else "invalid_request_error"
        return {"type": "error", "error": {"type": kind, "message": message}}

    def error_message(self, body):
        assert body["type"] == "error", body
        return super().error_message(body)

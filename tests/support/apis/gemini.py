"""Gemini's generateContent."""

import json
import re

from ..codecs import events, sse
from ..script import Call, new_id
from .base import KEY, REASONING, SCHEMA, TOOL, Api, Output, join_turns, require

METHODS = ":(?:streamG|g)enerateContent"


def field(value, *names):
    """A nested field, or None. Gemini takes each name in camelCase or in snake_case."""
    for name in names:
        snake = re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)
        value = (value or {}).get(name, (value or {}).get(snake))
    return value


def listed(value):
    """Gemini takes one object in place of a list of one."""
    return [value] if isinstance(value, dict) else value or []


class Gemini(Api):
    name = "gemini"
    history_key = "contents"
    route = f"/([^/]+){METHODS}"
    request_type = "gemini"

    def path(self, model, stream):
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"/v1beta/models/{model}:{method}"

    def headers(self, key=KEY):
        return {"x-goog-api-key": key}

    def request(self, model, system, items, tools, limit, stream):
        body = {"systemInstruction": {"parts": [{"text": system}]}, "contents": items}
        if tools:
            body["tools"] = [{"functionDeclarations": [{"name": TOOL, "parameters": SCHEMA}]}]
        if limit:
            body["generationConfig"] = {"maxOutputTokens": limit}
        return body

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def assistant(self, text, calls):
        parts = [{"text": text}] if text else []
        parts += [{"functionCall": {"name": call.name, "args": call.args}} for call in calls]
        return [{"role": "model", "parts": parts}]

    def results(self, pairs):
        responses = [{"name": call.name, "response": {"output": text}} for call, text in pairs]
        return [{"role": "user", "parts": [{"functionResponse": each} for each in responses]}]

    def read(self, content, stream):
        chunks = events(content) if stream else [json.loads(content)]
        parts = [part for chunk in chunks for part in chunk["candidates"][0]["content"]["parts"]]
        text = "".join(part.get("text", "") for part in parts)
        calls = [Call(**part["functionCall"]) for part in parts if "functionCall" in part]
        return text, calls, self.assistant(text, calls)

    def is_stream(self, request):
        return request.path.endswith(":streamGenerateContent")

    def preamble(self, body):
        return [body.get("tools"), field(body, "systemInstruction")]

    def limit(self, body):
        return field(body, "generationConfig", "maxOutputTokens")

    def tools_off(self, body):
        return field(body, "toolConfig", "functionCallingConfig", "mode") == "NONE"

    def check(self, body, items):
        limit = field(body, "generationConfig", "maxOutputTokens")
        require(limit is None or limit >= 1, "maxOutputTokens is below 1")
        config = field(body, "toolConfig")
        covers_server_tools = field(config, "includeServerSideToolInvocations")
        if field(config, "functionCallingConfig") and not covers_server_tools:
            declared = any(
                field(tool, "functionDeclarations") for tool in listed(body.get("tools"))
            )
            require(declared, "Function calling config is set without function_declarations.")
        owed = []
        for turn in join_turns(items, "model", "parts"):
            parts = listed(turn["parts"])
            answered = [name for part in parts if (name := field(part, "functionResponse", "name"))]
            require(answered == owed, "function responses must directly follow their calls")
            require(len(answered) in (0, len(parts)), "function responses need a turn of their own")
            owed = [name for part in parts if (name := field(part, "functionCall", "name"))]
        require(not owed, "function responses must directly follow their calls")

    def response(self, reply, usage, request):
        [content] = self.assistant(reply.text, reply.calls)
        finish = "MAX_TOKENS" if reply.truncated else "STOP"
        candidate = {"index": 0, "content": content, "finishReason": finish}
        whole = {"candidates": [candidate], "modelVersion": reply.model, "responseId": new_id()}
        if usage:
            whole["usageMetadata"] = {
                "promptTokenCount": usage.all_input,
                "cachedContentTokenCount": usage.cache_read,
                "candidatesTokenCount": usage.output - usage.reasoning,
                "totalTokenCount": usage.tokens,
            } | ({"thoughtsTokenCount": usage.reasoning} if usage.reasoning else {})
        return whole

    def stream(self, whole, reply, request):
        early = dict(whole)
        if counts := whole.get("usageMetadata"):  # every chunk has counts, but only the last's hold
            total = counts["promptTokenCount"] + counts.get("thoughtsTokenCount", 0) + 1
            early["usageMetadata"] = {**counts, "candidatesTokenCount": 1, "totalTokenCount": total}
        yield REASONING
        *pieces, rest = list(reply.pieces(reply.text)) or [""]
        for piece in pieces:
            candidate = {"index": 0, "content": self.assistant(piece, [])[0]}
            yield Output(self.event({**early, "candidates": [candidate]}), piece)
        candidate = {**whole["candidates"][0], "content": self.assistant(rest, reply.calls)[0]}
        written = rest + "".join(json.dumps(call.args) for call in reply.calls)
        yield Output(self.event({**whole, "candidates": [candidate]}), written)

    def event(self, data):
        return sse(data, newline="\r\n")

    def error(self, status, message):
        return {
            "error": {
                "code": status,
                "message": message,
                "status": "NOT_FOUND" if status == 404 else "INVALID_ARGUMENT",
            }
        }

    def error_message(self, body):
        assert {"code", "message", "status"} <= body["error"].keys(), body
        return body["error"]["message"]

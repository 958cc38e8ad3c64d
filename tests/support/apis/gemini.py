"""Gemini's generateContent."""

import json

from ..codecs import events, sse
from ..script import Call, new_id
from .base import KEY, SCHEMA, TOOL, Api, halves, require


class Gemini(Api):
    name = "gemini"
    history_key = "contents"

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

    def preamble(self, body):
        return [body.get("tools"), body.get("systemInstruction")]

    def limit(self, body):
        return (body.get("generationConfig") or {}).get("maxOutputTokens")

    def tools_off(self, body):
        return body.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode") == "NONE"

    def check(self, body, items):
        require(self.limit(body) is None or self.limit(body) >= 1, "maxOutputTokens is below 1")
        owed = []
        for turn in items:
            parts = turn["parts"]
            answered = [p["functionResponse"]["name"] for p in parts if "functionResponse" in p]
            require(answered == owed, "function responses must directly follow their calls")
            require(len(answered) in (0, len(parts)), "function responses need a turn of their own")
            owed = [part["functionCall"]["name"] for part in parts if "functionCall" in part]
        require(not owed, "function responses must directly follow their calls")

    def render(self, reply, usage, request):
        head = {"modelVersion": reply.model, "responseId": new_id()}

        def chunk(text, calls, last):
            candidate = {"index": 0, "content": self.assistant(text, calls)[0]}
            data = {"candidates": [candidate | ({"finishReason": "STOP"} if last else {})], **head}
            if usage:  # every chunk has the counts so far
                output = usage.output if last else 1
                data["usageMetadata"] = {
                    "promptTokenCount": usage.all_input,
                    "cachedContentTokenCount": usage.cache_read,
                    "candidatesTokenCount": output,
                    "totalTokenCount": usage.all_input + output,
                }
            return data

        *early, rest = halves(reply.text) or [""]
        chunks = [*(chunk(text, [], False) for text in early), chunk(rest, reply.calls, True)]
        return chunk(reply.text, reply.calls, True), [sse(x, newline="\r\n") for x in chunks]

    def error(self, status, message):
        return {"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}}

    def error_message(self, body):
        assert {"code", "message", "status"} <= body["error"].keys(), body
        return body["error"]["message"]

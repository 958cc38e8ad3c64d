"""Code Assist, which Gemini CLI uses on a Google login: Gemini's objects inside a wrapper."""

import json

from ..codecs import events
from .base import KEY
from .gemini import METHODS, Gemini

_GEMINI = Gemini()


class CodeAssist(Gemini):
    name = "code-assist"
    route = f"/v1internal{METHODS}"
    request_type = "code-assist"

    def path(self, model, stream):
        return "/v1internal:" + super().path(model, stream).rpartition(":")[2]

    def headers(self, key=KEY):
        return {"authorization": f"Bearer {key}"}

    def request(self, model, *parts):
        return {"model": model, "project": "example", "request": super().request(model, *parts)}

    def read(self, content, stream):
        if stream:
            inner = b"".join(_GEMINI.event(chunk["response"]) for chunk in events(content))
        else:
            inner = json.dumps(json.loads(content)["response"])
        return super().read(inner, stream)

    def preamble(self, body):
        return super().preamble(body["request"])

    def items(self, body):
        return super().items(body["request"])

    def tools(self, body):
        return super().tools(body["request"])

    def limit(self, body):
        return super().limit(body["request"])

    def tools_off(self, body):
        return super().tools_off(body["request"])

    def check(self, body, items):
        super().check(body["request"], items)

    def response(self, reply, usage, request):
        return self._wrap(super().response(reply, usage, request))

    def stream(self, whole, reply, request):
        return super().stream(whole["response"], reply, request)

    def event(self, data):
        return super().event(self._wrap(data))

    def _wrap(self, response):
        return {"response": response, "traceId": response["responseId"]}

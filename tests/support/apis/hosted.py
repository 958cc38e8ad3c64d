"""The scripted provider's side of `MORE_APIS`: their routes, stream types and token counts."""

import base64
import json
import re
from dataclasses import replace
from urllib.parse import unquote

from ..model import Model, as_json
from ..received import Received
from . import AZURE, BEDROCK_CLAUDE, CONVERSE, OLLAMA, VERTEX_CLAUDE, VERTEX_GEMINI

# Where a route has a group, that is the model.
ROUTES = {
    r"/deployments/([^/]+)/chat/completions$": AZURE,
    r"/publishers/google/models/([^/]+):(?:streamG|g)enerateContent$": VERTEX_GEMINI,
    r"/publishers/anthropic/models/(?!count-tokens)([^/]+):(?:streamR|r)awPredict$": VERTEX_CLAUDE,
    r"/model/(.+)/invoke(?:-with-response-stream)?$": BEDROCK_CLAUDE,
    r"/model/(.+)/converse(?:-stream)?$": CONVERSE,
    r"/api/chat$": OLLAMA,
}


class AnyReceived(Received):
    def _route(self):
        found = ((api, re.search(route, unquote(self.path))) for route, api in ROUTES.items())
        return next(((api, m.groups()) for api, m in found if m), (None, ()))

    @property
    def api(self):
        return (self.method == "POST" and self._route()[0]) or super().api

    @property
    def model(self):
        return next(iter(self._route()[1]), None) or super().model

    @property
    def stream(self):
        if self.api is OLLAMA:
            return self.json.get("stream", True)
        return self.path.endswith("-stream") or super().stream

    @property
    def may_call_tools(self):
        return "toolConfig" in self.json if self.api is CONVERSE else super().may_call_tools


class AnyModel(Model):
    def _generate(self, request):
        raw = super()._generate(request)
        if raw.content_type == "text/event-stream" and hasattr(request.api, "stream_type"):
            return replace(raw, content_type=request.api.stream_type)
        return raw

    def _other_route(self, request):
        if request.path.endswith("/count-tokens:rawPredict"):
            return as_json({"input_tokens": self._counted(request.json)})
        if request.path.endswith("/count-tokens"):
            given = request.json["input"]
            body = given.get("converse") or json.loads(
                base64.b64decode(given["invokeModel"]["body"])
            )
            return as_json({"inputTokens": self._counted(body)})
        return super()._other_route(request)

    def _counted(self, body):
        return self._tokens(body["messages"], *map(body.get, ("system", "tools", "toolConfig")))

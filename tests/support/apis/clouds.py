"""The APIs that Azure, Vertex and Bedrock serve under paths of their own."""

import base64
import json
from urllib.parse import quote

from ..codecs import sse
from . import eventstream
from .base import KEY, require
from .chat import Chat
from .gemini import METHODS, Gemini
from .messages import Messages

VERTEX_PATH = "/v1/projects/example/locations/global/publishers"


class Bearer:
    def headers(self, key=KEY):
        return {"authorization": f"Bearer {key}"}


class Bedrock(Bearer):
    stream_type = eventstream.CONTENT_TYPE

    def path(self, model, stream):
        return f"/model/{quote(model, safe='')}/{self.methods[stream]}"

    def is_stream(self, request):
        return request.path.endswith("-stream")

    def error(self, status, message):
        return {"message": message}

    def error_message(self, body):
        return body["message"]


class Azure(Chat):
    """The model is a deployment. Against a proxy, its path needs a prefix or --upstream."""

    name = "azure"
    route = "/deployments/([^/]+)/chat/completions"
    request_type = "azure"

    def path(self, model, stream):
        return f"/openai/deployments/{model}/chat/completions?api-version=2024-10-21"

    def headers(self, key=KEY):
        return {"api-key": key}

    def stream(self, whole, reply, request):
        filtered = {"id": "", "model": "", "choices": [], "prompt_filter_results": []}
        yield sse({**filtered, "object": "", "created": 0})
        yield from super().stream(whole, reply, request)


class VertexGemini(Bearer, Gemini):
    name = "vertex-gemini"
    route = f"/publishers/google/models/([^/]+){METHODS}"

    def path(self, model, stream):
        return super().path(model, stream).replace("/v1beta", f"{VERTEX_PATH}/google")


class HostedClaude(Messages):
    request_type = "hosted-messages"

    def request(self, *parts):
        body = super().request(*parts)
        return {"anthropic_version": self.version} | {
            key: value for key, value in body.items() if key not in self.in_path
        }

    def check(self, body, items):
        require(body.get("anthropic_version"), "anthropic_version is required")
        require(not body.keys() & self.in_path, "Extra inputs are not permitted")
        super().check(body, items)


class VertexClaude(Bearer, HostedClaude):
    name = "vertex-claude"
    route = "/publishers/anthropic/models/(?!count-tokens)([^/]+):(?:streamR|r)awPredict"
    version = "vertex-2023-10-16"
    in_path = ("model",)

    def path(self, model, stream):
        method = "streamRawPredict" if stream else "rawPredict"
        return f"{VERTEX_PATH}/anthropic/models/{model}:{method}"


class BedrockClaude(Bedrock, HostedClaude):
    name = "bedrock-claude"
    route = "/model/(.+)/invoke(?:-with-response-stream)?"
    ping = None
    version = "bedrock-2023-05-31"
    in_path = ("model", "stream")
    methods = ("invoke", "invoke-with-response-stream")

    def read(self, content, stream):
        if stream:
            chunks = (base64.b64decode(data["bytes"]) for _, data in eventstream.frames(content))
            content = b"".join(sse(json.loads(chunk)) for chunk in chunks)
        return super().read(content, stream)

    def event(self, name, /, **data):
        packed = base64.b64encode(json.dumps({"type": name, **data}).encode())
        return eventstream.frame("chunk", {"bytes": packed.decode()})

"""Vertex AI's routes for Claude and for text embeddings. Its Gemini routes are in `gemini`."""

import re
from urllib.parse import unquote

from loopguard.wire.apis.anthropic import COUNTED_FIELDS, Messages
from loopguard.wire.apis.base import Options, RouteKind, RouteRule
from loopguard.wire.apis.gemini import GeminiEmbeddings
from loopguard.wire.body import Body, Json, count, obj, objects
from loopguard.wire.response import ResponseSummary, Usage

_MODEL = re.compile(r"/models/([^/:]+):", re.IGNORECASE)


class VertexClaude(Messages):
    """Anthropic's bodies and streams, with the model in the path."""

    name = "vertex-anthropic"
    key_header = "authorization"
    can_question = False

    def options(self, body: Body, path: str) -> Options:
        options = super().options(body, path)
        found = _MODEL.search(unquote(path))
        if found and found[1] != "count-tokens":  # there the body names it
            options.model = found[1]
        return options

    def count_request(self, body: Body, path: str) -> str | None:
        body.set("model", to=self.options(body, path).model)
        body.keep_only((*COUNTED_FIELDS, "anthropic_version"))
        return path.rstrip("/").rpartition("/")[0] + "/count-tokens:rawPredict"


class VertexEmbeddings(GeminiEmbeddings):
    name = "vertex-embeddings"

    def read(self, reply: Json, summary: ResponseSummary) -> None:
        made = (obj(each.get("embeddings")) for each in objects(reply.get("predictions")))
        if tokens := sum(count(obj(each.get("statistics")).get("token_count")) for each in made):
            summary.usage, summary.final = Usage(input=tokens), True


VERTEX_CLAUDE = VertexClaude()
_CLAUDE = "/publishers/anthropic/models/"
ROUTES = (
    RouteRule(_CLAUDE + "count-tokens:rawPredict$", RouteKind.COUNT, VERTEX_CLAUDE),
    RouteRule(_CLAUDE + "[^/]+:(stream)?rawPredict$", RouteKind.MODEL, VERTEX_CLAUDE),
    RouteRule(
        r"/models/(gemini|text)-[\w-]*embedding[^/]*:predict$", RouteKind.MODEL, VertexEmbeddings()
    ),
)

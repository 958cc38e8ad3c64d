"""Anthropic's bodies on Bedrock's InvokeModel. The path names the model and asks for a stream."""

import binascii
from collections.abc import Mapping

from msgspec import Raw

from loopguard.wire.apis import bedrock
from loopguard.wire.apis.anthropic import Messages
from loopguard.wire.apis.base import Options, RouteKind, RouteRule
from loopguard.wire.body import BadRequest, Body, obj, string
from loopguard.wire.eventstream import CHUNK_STREAM

_COUNTED_AT = ("input", "invokeModel", "body")


class BedrockClaude(bedrock.Bedrock, Messages):
    name = "bedrock-anthropic"
    key_header = "authorization"
    can_question = False
    framing = CHUNK_STREAM

    def options(self, body: Body, path: str) -> Options:
        options = super().options(body, path)
        options.model, options.stream = bedrock.model_and_stream(path)
        return options

    def count_request(self, body: Body, path: str) -> str | None:
        whole = body.encode()
        body.keep_only(())
        body.set(*_COUNTED_AT, to=whole)  # bytes are written in base64
        return bedrock.count_path(path)


class BedrockClaudeCount(BedrockClaude):
    """CountTokens, which takes the same body in base64."""

    def _inner(self, body: Body) -> Body:
        given = string(obj(obj(body.get("input")).get("invokeModel")).get("body"))
        try:
            return Body.parse(binascii.a2b_base64(given))
        except (ValueError, BadRequest):
            return Body({})  # Bedrock will say what is wrong with it

    def history(self, body: Body) -> list[Raw]:
        return super().history(self._inner(body))

    def set_history(self, body: Body, items: list[Raw]) -> None:
        inner = self._inner(body)
        inner.set(self.history_field, to=items)
        body.set(*_COUNTED_AT, to=inner.encode())


def _is_for_claude(body: bytes, headers: Mapping[str, str]) -> bool:
    """Bedrock has one path for every maker's format, so only the body can tell."""
    return b'"anthropic_version"' in body and b'"messages"' in body


def _wraps_invoke(body: bytes, headers: Mapping[str, str]) -> bool:
    return b'"invokeModel"' in body[:64]


BEDROCK_CLAUDE = BedrockClaude()
_INVOKE = r"/model/.+/invoke(-with-response-stream)?$"
ROUTES = (
    RouteRule(_INVOKE, RouteKind.MODEL, BEDROCK_CLAUDE, when=_is_for_claude),
    RouteRule(
        r"/model/.+/count-tokens$", RouteKind.COUNT, BedrockClaudeCount(), when=_wraps_invoke
    ),
)

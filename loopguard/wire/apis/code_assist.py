"""Code Assist, which Gemini CLI uses on a Google login: Gemini's objects, each in an envelope.

A request is `{model, project, request}`, and a reply or event is `{response, traceId}`.
"""

from loopguard.wire.apis.base import Options, RouteKind, RouteRule
from loopguard.wire.apis.gemini import Gemini, GeminiTail
from loopguard.wire.body import Body, Json, loads, obj, string
from loopguard.wire.response import ResponseSummary, Usage
from loopguard.wire.tail import StreamTail


class CodeAssist(Gemini):
    name = "code-assist"
    key_header = "authorization"
    can_question = False  # the login is for Google's own client

    def parse(self, data: bytes) -> Body:
        return Body.parse(data).unwrap("request")

    def options(self, body: Body, path: str) -> Options:
        options = super().options(body, path)
        model = loads(body.envelope["model"]) if "model" in body.envelope else body.get("model")
        options.model = string(model).removeprefix("models/")
        options.countable = False  # its count leaves out the instructions and the tools
        return options

    def read(self, reply: Json, summary: ResponseSummary) -> None:
        # Of a reply too large to decode, the meter gives only the fields that it found.
        super().read(obj(reply.get("response")) or reply, summary)

    def read_event(self, event: Json, summary: ResponseSummary) -> None:
        super().read_event(obj(event.get("response")), summary)

    def new_tail(self, model: str) -> StreamTail:
        return _CodeAssistTail(model)


class _CodeAssistTail(GeminiTail):
    def end_early(self, text: str, usage: Usage | None, reply_id: str) -> list[Json]:
        return list(map(_wrapped, super().end_early(text, usage, reply_id)))

    def with_line(self, held: list[Json], line: str) -> list[Json]:
        return list(map(_wrapped, super().with_line(held, line)))

    def keep_alive(self) -> Json:
        return _wrapped(super().keep_alive())

    def thought(self, text: str) -> list[Json]:
        return list(map(_wrapped, super().thought(text)))


def _wrapped(event: Json) -> Json:
    return {"response": event} if "candidates" in event else event


CODE_ASSIST = CodeAssist()
ROUTES = (
    RouteRule(r"/v1internal:(stream)?generateContent$", RouteKind.MODEL, CODE_ASSIST),
    RouteRule(r"/v1internal:countTokens$", RouteKind.COUNT, CODE_ASSIST),
)

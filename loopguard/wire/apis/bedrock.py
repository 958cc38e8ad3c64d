"""What Bedrock's routes have in common, and its text embeddings."""

import re
from typing import Any
from urllib.parse import unquote

from loopguard.wire.apis.base import Api, Options, RouteKind, RouteRule
from loopguard.wire.body import Body, Json, count, number, obj
from loopguard.wire.response import ResponseSummary, Usage

# The id may be an ARN, whose slash is no longer encoded once the path is decoded.
_PATH = re.compile(r"/model/(.+)/([\w-]+)/*$", re.IGNORECASE)
_GEOGRAPHY = re.compile(r"(?<=/model/)[a-z-]+\.(?=[a-z]+\.)")
# botocore goes by the type as well as the status: it would retry a ThrottlingException.
_ERROR_TYPES = {
    401: "UnrecognizedClientException",
    402: "BudgetExceededException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    502: "ServiceUnavailableException",
    503: "ServiceUnavailableException",
}


def model_and_stream(path: str) -> tuple[str, bool]:
    found = _PATH.search(unquote(path.partition("?")[0]))
    return (found[1], found[2].lower().endswith("-stream")) if found else ("", False)


def count_path(path: str) -> str:
    """Return the path of the token count, which is refused for an inference profile (`us.`)."""
    return _GEOGRAPHY.sub("", path.rstrip("/").rpartition("/")[0]) + "/count-tokens"


class Bedrock(Api):
    def error(self, status: int, code: str, message: str) -> Json:
        return {"message": message}

    def error_headers(self, status: int) -> list[tuple[str, str]]:
        other = "InternalServerException" if status >= 500 else "ValidationException"
        return [("x-amzn-errortype", _ERROR_TYPES.get(status, other))]

    def error_in(self, event: Json) -> Any:
        kind = obj(event.get(":headers")).get(":message-type")
        return event if kind in ("exception", "error") else super().error_in(event)

    def counted(self, reply: Any) -> int:
        return count(obj(reply).get("inputTokens"))


class TitanEmbeddings(Bedrock):
    name = "bedrock-embeddings"

    def options(self, body: Body, path: str) -> Options:
        return Options(model_and_stream(path)[0])

    def read(self, reply: Json, summary: ResponseSummary) -> None:
        if (tokens := number(reply.get("inputTextTokenCount"))) is not None:
            summary.usage, summary.final = Usage(input=tokens), True


ROUTES = (RouteRule(r"/model/.*titan-embed-text[^/]*/invoke$", RouteKind.MODEL, TitanEmbeddings()),)

"""What a method and path mean: which API, and whether it can cost money."""

import functools
import re
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple
from urllib.parse import unquote

from loopguard.wire.apis.anthropic import MESSAGES
from loopguard.wire.apis.base import Api
from loopguard.wire.apis.bedrock import TITAN_EMBEDDINGS
from loopguard.wire.apis.bedrock_claude import BEDROCK_CLAUDE, BEDROCK_CLAUDE_COUNT
from loopguard.wire.apis.bedrock_converse import CONVERSE, CONVERSE_COUNT
from loopguard.wire.apis.gemini import GEMINI, GEMINI_EMBEDDINGS
from loopguard.wire.apis.ollama import OLLAMA_CHAT, OLLAMA_EMBEDDINGS, OLLAMA_GENERATE
from loopguard.wire.apis.openai import EMBEDDINGS
from loopguard.wire.apis.openai_chat import CHAT, COMPLETIONS
from loopguard.wire.apis.openai_responses import COMPACTION, RESPONSES
from loopguard.wire.apis.vertex import VERTEX_CLAUDE, VERTEX_EMBEDDINGS
from loopguard.wire.body import BadRequest, Body, string


class RouteKind(Enum):
    MODEL = auto()  # metered and capped
    COUNT = auto()  # free, but its history needs our notes
    FETCH = auto()  # reads a stored reply, maybe the usage of a background call
    UNMETERED = auto()  # spends, in units that we cannot read
    UNKNOWN = auto()  # spends if its body names a model
    FREE = auto()


class Route(NamedTuple):
    kind: RouteKind
    api: Api | None
    path: str  # decoded, without the query


_FETCHED = r"/responses/(?!compact$|input_tokens$)[^/]+"
_POSTS: list[tuple[str, RouteKind, Api | None]] = [
    (r"/chat/completions$", RouteKind.MODEL, CHAT),
    (r"/completions$", RouteKind.MODEL, COMPLETIONS),
    (r"/responses$", RouteKind.MODEL, RESPONSES),
    (r"/responses/compact$", RouteKind.MODEL, COMPACTION),
    (r"/responses/input_tokens$", RouteKind.COUNT, RESPONSES),
    (_FETCHED + "/cancel$", RouteKind.FETCH, RESPONSES),
    (r"/threads/[^/]+/messages$", RouteKind.FREE, None),
    (r"/messages$", RouteKind.MODEL, MESSAGES),
    (r"/messages/count_tokens$", RouteKind.COUNT, MESSAGES),
    (r":(stream)?generateContent$", RouteKind.MODEL, GEMINI),
    (r":countTokens$", RouteKind.COUNT, GEMINI),
    (r":(embedContent|batchEmbedContents)$", RouteKind.MODEL, GEMINI_EMBEDDINGS),
    (r"/publishers/anthropic/models/count-tokens:rawPredict$", RouteKind.COUNT, VERTEX_CLAUDE),
    (r"/publishers/anthropic/models/[^/]+:(stream)?rawPredict$", RouteKind.MODEL, VERTEX_CLAUDE),
    (r"/models/(gemini|text)-[\w-]*embedding[^/]*:predict$", RouteKind.MODEL, VERTEX_EMBEDDINGS),
    (r"/model/.+/converse(-stream)?$", RouteKind.MODEL, CONVERSE),
    (r"/model/.+/count-tokens$", RouteKind.COUNT, CONVERSE_COUNT),
    (r"/model/.*titan-embed-text[^/]*/invoke$", RouteKind.MODEL, TITAN_EMBEDDINGS),
    (r"/model/.+/invoke(-with-response-stream)?$", RouteKind.MODEL, BEDROCK_CLAUDE),
    (r"/api/chat$", RouteKind.MODEL, OLLAMA_CHAT),
    (r"/api/generate$", RouteKind.MODEL, OLLAMA_GENERATE),
    (r"/api/embed(dings)?$", RouteKind.MODEL, OLLAMA_EMBEDDINGS),
    (r"/embeddings$", RouteKind.MODEL, EMBEDDINGS),
    (r"[/:](cancel|moderations|(de)?tokenize|apply-template|computeTokens)$", RouteKind.FREE, None),
    (r"/api/(show|pull|push|create|copy)$", RouteKind.FREE, None),
    (
        r"/(images|audio|videos|batches|fine_tuning|realtime|interactions|cachedContents"
        r"|tunedModels|batchPredictionJobs|runs|sessions|ocr|rerank|async-invoke"
        r"|guardrail|guardrail-checks|retrieveAndGenerate(Stream)?)(/|$)"
        r"|/(models?|endpoints)/.+[:/]\w[\w-]*$",
        RouteKind.UNMETERED,
        None,
    ),
]
_COMPILED = [(re.compile(pattern, re.IGNORECASE), kind, api) for pattern, kind, api in _POSTS]
_FETCH = re.compile(_FETCHED + "$", re.IGNORECASE)
_OWN_PATHS = {
    "bedrock": re.compile(r"/(model/.+/[\w-]+$|async-invoke|guardrail|inference-profiles)"),
    "vertex": re.compile(r"/v1\w*/(projects/[^/]+/locations|publishers)/"),
    "ollama": re.compile(
        r"/api/(chat|generate|embed(dings)?|tags|show|ps|version|pu(ll|sh)|create|copy|delete)$"
        r"|/api/blobs/"
    ),
}
_ENVELOPES = {
    "anthropic": MESSAGES,
    "gemini": GEMINI,
    "vertex": GEMINI,
    "bedrock": CONVERSE,
    "ollama": OLLAMA_CHAT,
}


def classify(method: str, raw_path: str, body: bytes = b"") -> Route:
    """Only Bedrock needs the body: it has one path for every maker's format.

    A quote inside a string is escaped, so these names can only be found as keys or whole values.
    """
    route = _by_path(method, raw_path)
    if route.api is BEDROCK_CLAUDE and not (
        b'"anthropic_version"' in body and b'"messages"' in body
    ):
        return Route(RouteKind.UNMETERED, None, route.path)
    if route.api is CONVERSE_COUNT and b'"invokeModel"' in body[:64]:
        return route._replace(api=BEDROCK_CLAUDE_COUNT)
    return route


@functools.lru_cache(maxsize=512)
def _by_path(method: str, raw_path: str) -> Route:
    """Read a path as the most lenient server would, so that no spelling escapes the meter."""
    segments = [s.partition(";")[0].strip() for s in re.split(r"[/\\]", unquote(unquote(raw_path)))]
    if ".." in segments:
        raise BadRequest("The path may not contain '..'.")
    path = "/" + "/".join(segment for segment in segments if segment not in ("", "."))
    if method in ("GET", "HEAD", "OPTIONS", "DELETE"):
        fetches = method == "GET" and _FETCH.search(path)
        return (
            Route(RouteKind.FETCH, RESPONSES, path)
            if fetches
            else Route(RouteKind.FREE, None, path)
        )
    for pattern, kind, api in _COMPILED:
        if pattern.search(path):
            return Route(kind, api, path)
    return Route(RouteKind.UNKNOWN, None, path)


def named_model(data: bytes) -> str:
    """The model, or the provider's own agent, that a body of unknown shape names, if any."""
    try:
        body = Body.parse(data)
    except BadRequest:
        return ""
    return string(body.get("model")) or string(body.get("agent_id"))


def is_for_azure(path: str, headers: Mapping[str, str]) -> bool:
    """Azure's own paths begin with /openai/, just as those to our upstream of that name do."""
    if not path.startswith("/openai/"):
        return False
    entra_login = headers.get("authorization", "").startswith("Bearer eyJ")
    return (
        path.startswith("/openai/deployments/")
        or "api-key" in headers
        or (entra_login and not path.startswith("/openai/v1/"))
    )


def implied_provider(path: str, headers: Mapping[str, str]) -> str:
    """Which built-in upstream a bare path is meant for."""
    if is_for_azure(path, headers):
        return "azure"
    if name := next((name for name, own in _OWN_PATHS.items() if own.match(path)), ""):
        return name
    if "anthropic-version" in headers or re.search(r"/v1/messages(/|$)", path):
        return "anthropic"
    if "x-goog-api-key" in headers or re.search(r"/v1(beta|alpha)|/models/[^/]+:[a-z]+[A-Z]", path):
        return "gemini"
    if headers.get("authorization", "").startswith("Bearer sk-or-") or path.startswith("/api/v1/"):
        return "openrouter"
    return "anthropic" if "x-api-key" in headers else "openai"


def envelope_api(route: Route | None, path: str, headers: Mapping[str, str]) -> Api:
    """In whose error envelope to answer."""
    if route is not None and route.api is not None:
        return route.api
    return _ENVELOPES.get(implied_provider(route.path if route else path, headers), CHAT)


def key_header(route: Route, provider: str, headers: Mapping[str, str]) -> str:
    """Where the provider expects its key, when the client has shown no place for it."""
    api = envelope_api(route, route.path, headers)
    if api is MESSAGES:
        return "x-api-key"
    if api in (GEMINI, GEMINI_EMBEDDINGS, VERTEX_EMBEDDINGS):
        return "x-goog-api-key"
    return "api-key" if provider == "azure" else "authorization"

"""What a method and path mean: which API, and whether it can cost money."""

import functools
import re
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple
from urllib.parse import unquote

from loopguard.wire.anthropic import MESSAGES
from loopguard.wire.api import Api
from loopguard.wire.body import BadRequest, Body
from loopguard.wire.chat import CHAT, COMPLETIONS
from loopguard.wire.gemini import GEMINI, GEMINI_EMBEDDINGS
from loopguard.wire.openai import EMBEDDINGS
from loopguard.wire.responses import COMPACTION, RESPONSES


class Kind(Enum):
    MODEL = auto()  # metered and capped
    COUNT = auto()  # free, but its history needs our notes
    FETCH = auto()  # reads a stored reply, maybe the usage of a background call
    UNMETERED = auto()  # spends, in units that we cannot read
    UNKNOWN = auto()  # spends if its body names a model
    FREE = auto()


class Route(NamedTuple):
    kind: Kind
    api: Api | None
    path: str  # decoded, without the query


_FETCHED = r"/responses/(?!compact$|input_tokens$)[^/]+"
_POSTS: list[tuple[str, Kind, Api | None]] = [
    (r"/chat/completions$", Kind.MODEL, CHAT),
    (r"/completions$", Kind.MODEL, COMPLETIONS),
    (r"/responses$", Kind.MODEL, RESPONSES),
    (r"/responses/compact$", Kind.MODEL, COMPACTION),
    (r"/responses/input_tokens$", Kind.COUNT, RESPONSES),
    (_FETCHED + "/cancel$", Kind.FETCH, RESPONSES),
    (r"/threads/[^/]+/messages$", Kind.FREE, None),
    (r"/messages$", Kind.MODEL, MESSAGES),
    (r"/messages/count_tokens$", Kind.COUNT, MESSAGES),
    (r":(stream)?generateContent$", Kind.MODEL, GEMINI),
    (r":countTokens$", Kind.COUNT, GEMINI),
    (r":(embedContent|batchEmbedContents)$", Kind.MODEL, GEMINI_EMBEDDINGS),
    (r"(?<!/api)/embeddings$", Kind.MODEL, EMBEDDINGS),
    (r"[/:](cancel|moderations|(de)?tokenize|apply-template|computeTokens)$", Kind.FREE, None),
    (r"/api/(show|pull|push|create|copy)$", Kind.FREE, None),
    (
        r"/(images|audio|videos|batches|fine_tuning|realtime|interactions|cachedContents"
        r"|tunedModels|batchPredictionJobs|runs|sessions|ocr|rerank|async-invoke)(/|$)"
        r"|/(models?|endpoints)/.+[:/]\w[\w-]*$",
        Kind.UNMETERED,
        None,
    ),
]
_COMPILED = [(re.compile(pattern, re.IGNORECASE), kind, api) for pattern, kind, api in _POSTS]
_FETCH = re.compile(_FETCHED + "$", re.IGNORECASE)


@functools.lru_cache(maxsize=512)
def classify(method: str, raw_path: str) -> Route:
    """Read a path as the most lenient server would, so that no spelling escapes the meter."""
    segments = [s.partition(";")[0].strip() for s in re.split(r"[/\\]", unquote(unquote(raw_path)))]
    if ".." in segments:
        raise BadRequest("The path may not contain '..'.")
    path = "/" + "/".join(segment for segment in segments if segment not in ("", "."))
    if method in ("GET", "HEAD", "OPTIONS", "DELETE"):
        fetches = method == "GET" and _FETCH.search(path)
        return Route(Kind.FETCH, RESPONSES, path) if fetches else Route(Kind.FREE, None, path)
    for pattern, kind, api in _COMPILED:
        if pattern.search(path):
            return Route(kind, api, path)
    return Route(Kind.UNKNOWN, None, path)


def named_model(data: bytes) -> str:
    """The model that a body of unknown shape names, if any."""
    try:
        model = Body.parse(data).get("model")
    except BadRequest:
        return ""
    return model if isinstance(model, str) else ""


def implied_provider(path: str, headers: Mapping[str, str]) -> str:
    """Which built-in upstream a bare path is meant for."""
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
    return {"anthropic": MESSAGES, "gemini": GEMINI}.get(implied_provider(path, headers), CHAT)


def key_header(route: Route, provider: str, headers: Mapping[str, str]) -> str:
    """Where the provider expects its key, when the client has shown no place for it."""
    api = envelope_api(route, route.path, headers)
    if api is MESSAGES:
        return "x-api-key"
    if api in (GEMINI, GEMINI_EMBEDDINGS):
        return "x-goog-api-key"
    return "api-key" if provider == "azure" else "authorization"

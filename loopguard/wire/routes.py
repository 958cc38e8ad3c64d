"""What a method and path mean: which API, and whether the call can cost money."""

import functools
import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple
from urllib.parse import unquote

from loopguard import providers
from loopguard.wire.apis import (
    anthropic,
    bedrock,
    bedrock_claude,
    bedrock_converse,
    code_assist,
    gemini,
    gemini_interactions,
    ollama,
    openai,
    openai_chat,
    openai_media,
    openai_responses,
    vertex,
)
from loopguard.wire.apis.base import Api, RouteRule
from loopguard.wire.apis.base import RouteKind as RouteKind
from loopguard.wire.body import BadRequest, Body, loads, obj, objects, string

# To add an API, add its module here. The first rule that matches a request wins.
_MODULES = (
    openai_chat,
    openai_responses,
    anthropic,
    code_assist,
    gemini,
    gemini_interactions,
    vertex,
    bedrock,
    bedrock_claude,
    bedrock_converse,
    ollama,
    openai,
    openai_media,
)
_NO_HEADERS: Mapping[str, str] = MappingProxyType({})
_STOPPING_EVENTS = ("user.interrupt", "agent.session.input.cancel")
_MAX_STOPPING_BYTES = 2**16


class Route(NamedTuple):
    kind: RouteKind
    api: Api | None
    path: str  # decoded, without the query


def _only_stops(body: bytes, headers: Mapping[str, str]) -> bool:
    """Whether the events that are sent to a hosted agent do nothing but stop it."""
    events = objects(obj(loads(body[:_MAX_STOPPING_BYTES])).get("events"))
    return bool(events) and all(event.get("type") in _STOPPING_EVENTS for event in events)


def _has_inputs(body: bytes, headers: Mapping[str, str]) -> bool:
    """Whether this is a turn of Mistral's conversations. OpenAI's, on the same path, are free."""
    return b'"inputs"' in body or b'"tool_confirmations"' in body


_RULES: tuple[RouteRule, ...] = (
    RouteRule(r"/threads/[^/]+/messages$", RouteKind.FREE),
    *(rule for module in _MODULES for rule in module.ROUTES),
    # Calls that stop spending.
    RouteRule(r"[/:](cancel|hangup|reject|pause|stop|archive)$", RouteKind.FREE),
    RouteRule(r"/sessions/.+/events$", RouteKind.FREE, when=_only_stops),
    # Calls that name a model and do not run it.
    RouteRule(r"[/:](moderations|(de)?tokenize|apply-template|computeTokens)$", RouteKind.FREE),
    RouteRule(r"/api/(show|pull|push|create|copy)$", RouteKind.FREE),
    RouteRule(r"^(/v1)?/(agents|assistants)(/(agent|ag|asst)_[^/]+)?$", RouteKind.FREE),
    # Uploads, whatever they hold.
    RouteRule(r"/(files|uploads(/[^/]+/parts)?|blobs/[^/]+)$|^/upload/", RouteKind.FREE),
    # Calls that start paid work, and do not report its tokens.
    RouteRule(
        r"/(images|audio|videos|batches|fine_tuning|realtime|interactions|cachedContents"
        r"|tunedModels|batchPredictionJobs|runs|sessions|ocr|rerank|async-invoke|dreams"
        r"|automations|guardrail|guardrail-checks|retrieveAndGenerate(Stream)?)(/|$)"
        r"|/deployments(/[^/]+/(run|unpause))?$"
        r"|/(models?|endpoints)/.+[:/]\w[\w-]*$",
        RouteKind.UNMETERED,
    ),
    RouteRule(r"/conversations(/|$)", RouteKind.UNMETERED, when=_has_inputs),
)
_COMPILED = [(re.compile(rule.pattern, re.IGNORECASE), rule) for rule in _RULES]
APIS = {rule.api.name: rule.api for rule in _RULES if rule.api and rule.kind is RouteKind.MODEL}
_OWN_PATHS = [
    (re.compile(row.path_pattern), name)
    for name, row in providers.BUILT_IN.items()
    if row.path_pattern
]


def classify(
    method: str, raw_path: str, body: bytes = b"", headers: Mapping[str, str] = _NO_HEADERS
) -> Route:
    """Return a request's route, or raise `BadRequest`. Only a few need the body or headers."""
    path, rules, otherwise = _match_path(method, raw_path)
    for rule in rules:
        if rule.when is None or rule.when(body, headers):
            return Route(rule.kind, rule.api, path)
    return Route(otherwise, None, path)


@functools.lru_cache(maxsize=512)
def _match_path(method: str, raw_path: str) -> tuple[str, list[RouteRule], RouteKind]:
    """Read a path as the most lenient server would, so that no spelling escapes the meter."""
    segments = [s.partition(";")[0].strip() for s in re.split(r"[/\\]", unquote(unquote(raw_path)))]
    if ".." in segments:
        raise BadRequest("The path may not contain '..'.")
    path = "/" + "/".join(segment for segment in segments if segment not in ("", "."))
    reads = method in ("GET", "HEAD", "OPTIONS", "DELETE")
    wanted = method if reads else "POST"
    rules = [rule for pattern, rule in _COMPILED if rule.method == wanted and pattern.search(path)]
    return path, rules, RouteKind.FREE if reads else RouteKind.UNKNOWN


def named_model(data: bytes) -> str:
    """Return the model, or the provider's own agent, that a body of unknown shape names."""
    try:
        body = Body.parse(data)
    except BadRequest:
        return ""
    model = body.get("model")
    return string(model) or string(obj(model).get("id")) or string(body.get("agent_id"))


def is_for_azure(path: str, headers: Mapping[str, str]) -> bool:
    """Azure's own paths begin with /openai/, just as those to our upstream of that name do."""
    if not path.startswith("/openai/"):
        return False
    entra_login = headers.get("authorization", "").startswith("Bearer eyJ")
    entra_login = entra_login and "chatgpt-account-id" not in headers  # both are JWTs
    return (
        path.startswith("/openai/deployments/")
        or "api-key" in headers
        or (entra_login and not path.startswith("/openai/v1/"))
    )


def implied_provider(path: str, headers: Mapping[str, str]) -> str:
    """Return the name of the built-in upstream that a bare path is meant for."""
    if is_for_azure(path, headers):
        return "azure"
    if name := next((name for pattern, name in _OWN_PATHS if pattern.match(path)), ""):
        return name
    if "anthropic-version" in headers or re.search(r"/v1/messages(/|$)", path):
        return "anthropic"
    if "x-goog-api-key" in headers or re.search(r"/v1(beta|alpha)|/models/[^/]+:[a-z]+[A-Z]", path):
        return "gemini"
    if headers.get("authorization", "").startswith("Bearer sk-or-") or path.startswith("/api/v1/"):
        return "openrouter"
    return "anthropic" if "x-api-key" in headers else "openai"


def envelope_api(route: Route | None, path: str, headers: Mapping[str, str]) -> Api:
    """Return the API in whose format an error is to be given."""
    if route is not None and route.api is not None:
        return route.api
    name = implied_provider(route.path if route else path, headers)
    return ollama.OLLAMA_CHAT if name == "ollama" else APIS[providers.PROVIDERS[name].api]


def key_header(route: Route, provider: str, headers: Mapping[str, str]) -> str:
    """Return the header in which the provider expects its key."""
    usual = envelope_api(route, route.path, headers).key_header
    row = providers.named(provider)
    # Only a host of OpenAI's format can have another header for that format.
    return row.key_header if usual == "authorization" and row.api == "openai-chat" else usual

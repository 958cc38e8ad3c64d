"""Where a judge is asked, and with which credentials."""

import os
import re
from dataclasses import dataclass, field

from loopguard import providers
from loopguard.providers import Provider
from loopguard.wire import routes
from loopguard.wire.apis.base import ConversationApi

_ROUTES = re.compile(r"/(chat/completions|responses|messages|models/[^/]+:\w+Content)/?$")
# Beside credentials, a gateway may need headers that we cannot know, so only these are left out.
_AGENTS_OWN = re.compile(
    r"host|connection|content-.*|transfer-encoding|accept.*|expect|idempotency-key|user-agent"
    r"|originator|anthropic-beta|openai-beta|x-app|.*(session|thread|request)[-_](id|affinity)"
    r"|x-(loopguard|stainless|claude-code|codex|openai|opencode)-.*"
)
_SUBSCRIPTION = re.compile(r"authorization: bearer sk-ant-oat|chatgpt-account-id:", re.IGNORECASE)


@dataclass(frozen=True)
class JudgeEndpoint:
    """Where a judge is asked. `root` is the path that the API's route follows."""

    api: ConversationApi
    root: str
    model: str
    headers: list[tuple[str, str]] = field(repr=False)
    query: str = field(default="", repr=False)


def agents_endpoint(
    api: ConversationApi, path: str, query: str, headers: list[tuple[str, str]], model: str
) -> JudgeEndpoint | None:
    """Return the agent's own endpoint, unless it is a subscription, which is for one client."""
    route = _ROUTES.search(path)
    subscribed = any(_SUBSCRIPTION.match(f"{name}: {value}") for name, value in headers)
    if route is None or subscribed or not api.can_question:
        return None
    headers = [header for header in headers if not _AGENTS_OWN.fullmatch(header[0])]
    query = "&".join(part for part in query.split("&") if part not in ("alt=sse", "beta=true"))
    return JudgeEndpoint(api, path[: route.start()], model, headers, query)


def keyed_endpoint(
    row: Provider, root: str, model: str, variables: tuple[str, ...]
) -> JudgeEndpoint:
    """Return an endpoint with the key from the first of these variables that is set."""
    # A model's maker is asked in its own API, and any other host in Chat Completions.
    speaks_as = row if row.judge_model else providers.OPENAI
    api = routes.APIS[speaks_as.api]
    assert isinstance(api, ConversationApi)
    headers = list(api.required_headers)
    if key := next(filter(None, map(os.environ.get, variables)), "").strip():
        name = speaks_as.key_header
        headers.append((name, f"Bearer {key}" if name == "authorization" else key))
    if speaks_as is not providers.OPENAI:
        root = root.removesuffix("/v1").removesuffix(row.api_root) + row.api_root
    return JudgeEndpoint(api, root, model, headers)


def small_model(own: JudgeEndpoint, configured: str | None) -> str:
    """Return the model to ask at the agent's own endpoint: a cheap one of its maker, if known."""
    maker = providers.maker_of(own.model)
    is_fixed = "/deployments/" in own.root  # Azure's path chooses the model
    return configured or (maker.judge_model if maker and not is_fixed else own.model)

"""From the agent's URL and headers to an upstream, a session name and a phase."""

from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from loopguard import providers
from loopguard.config.upstreams import FALLBACK, Upstream
from loopguard.guard.interfaces import Headers, HttpRequest
from loopguard.guard.responses import Refusal
from loopguard.spend.caps import NO_REQUESTED_CAPS, RequestedCaps, parse_caps
from loopguard.store.records import NAME
from loopguard.wire import routes

_MAX_PATH = 4096  # twice the longest ARN; the time to match a route grows with its square
_HOP_BY_HOP = frozenset(
    ("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade")
) | {"proxy-authenticate", "proxy-authorization", "proxy-connection"}
_OURS_TO_SET = _HOP_BY_HOP | {"host", "content-length", "expect", "http2-settings"}


class Target(NamedTuple):
    upstream: Upstream
    path: str  # what the upstream gets
    session: str  # as the URL or our header names it, if either does
    in_url: bool  # the session is named by /s/ID


def checked_name(name: str, what: str) -> str:
    """Return a session's or a phase's name, or raise `Refusal` if it is not a valid one."""
    if not NAME.fullmatch(name):
        raise Refusal(400, "bad_request", f"A {what} is 1 to 128 of A-Z a-z 0-9 . _ : -")
    return name


def find(http: HttpRequest, upstreams: dict[str, Upstream]) -> Target:
    """Return where a request goes and which session it names, or raise `Refusal`."""
    path, session = http.path, http.named.get("x-loopguard-session")
    if not path.startswith("/"):
        raise Refusal(400, "bad_request", "This is a base URL, not a forward proxy.")
    if len(path) > _MAX_PATH:
        raise Refusal(414, "bad_request", f"The path is longer than the limit of {_MAX_PATH}.")
    if http.method in ("TRACE", "CONNECT"):  # one would echo a provider's key, the other tunnel
        raise Refusal(405, "bad_request", f"{http.method} is not forwarded.")
    in_url = http.upstream is None and path.startswith("/s/")
    if in_url:
        session, slash, rest = path[3:].partition("/")
        session, path = unquote(session), slash + rest
    if session is not None:
        checked_name(session, "session id")
    upstream = http.upstream
    if upstream is None:
        first, slash, rest = path[1:].partition("/")
        upstream = upstreams.get(first.lower()) if first else None
        at_openai = upstream is not None and upstream.url == providers.OPENAI.url
        if upstream and not (at_openai and routes.is_for_azure(path, http.named)):
            path = slash + rest
        else:
            upstream = upstreams.get("") or upstreams[routes.implied_provider(path, http.named)]
        if path.startswith("/messages") and _lacks_version(upstream, http):
            path = "/v1" + path
    return Target(upstream, path or "/", session or "", in_url)


def _lacks_version(upstream: Upstream, http: HttpRequest) -> bool:
    """Whether a base URL is Anthropic's without /v1, which Vercel's AI SDK expects it to have."""
    for_anthropic = upstream.name == FALLBACK and "anthropic-version" in http.named
    anthropic = for_anthropic or "anthropic" in (upstream.name, upstream.provider)
    return anthropic and not urlsplit(upstream.url).path.strip("/")


def requested_caps(headers: dict[str, str]) -> RequestedCaps:
    """Return the caps and the phase in our headers. Raises `Refusal` if they are invalid."""
    caps, phase = headers.get("x-loopguard-caps", ""), headers.get("x-loopguard-phase", "")
    if not caps and not phase:
        return NO_REQUESTED_CAPS
    name, _, phase_caps = phase.partition(";")
    try:
        name = name.strip() and checked_name(name.strip(), "phase's name")
        return RequestedCaps(parse_caps(caps), name, parse_caps(phase_caps))
    except ValueError as error:
        raise Refusal(400, "bad_request", f"In our caps or phase header, {error}.") from None


def request_headers(http: HttpRequest) -> Headers:
    """Return the client's headers that go on to the provider."""
    return _end_to_end(http.headers, _OURS_TO_SET, http.named.get("connection"))


def reply_headers(headers: Headers, connection: str | None) -> Headers:
    """Return the provider's headers that go on to the client."""
    return _end_to_end(headers, _HOP_BY_HOP, connection)


def _end_to_end(headers: Headers, dropped: frozenset[str], connection: str | None) -> Headers:
    if connection and connection not in ("keep-alive", "close"):
        dropped = dropped | set(connection.lower().replace(",", " ").split())
    return [h for h in headers if h[0] not in dropped and not h[0].startswith("x-loopguard-")]


def without(headers: Headers, *names: str) -> Headers:
    return [header for header in headers if header[0] not in names]

"""From the agent's URL and headers to an upstream, a session name and a phase."""

from typing import NamedTuple
from urllib.parse import unquote

from loopguard.config.upstreams import BUILT_IN, Upstream
from loopguard.guard.interfaces import Headers, HttpRequest
from loopguard.guard.responses import Refusal
from loopguard.spend.caps import Caps, parse_caps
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
    in_url: bool


class RequestedCaps(NamedTuple):
    """What the agent's own headers ask for. They can only tighten."""

    caps: Caps
    phase: str
    phase_caps: Caps


NO_WISHES = RequestedCaps({}, "", {})


def checked_name(name: str, what: str) -> str:
    if not NAME.fullmatch(name):
        raise Refusal(400, "bad_request", f"A {what} is 1 to 128 of A-Z a-z 0-9 . _ : -")
    return name


def find(incoming: HttpRequest, upstreams: dict[str, Upstream]) -> Target:
    path, session = incoming.path, incoming.named.get("x-loopguard-session")
    if not path.startswith("/"):
        raise Refusal(400, "bad_request", "This is a base URL, not a forward proxy.")
    if len(path) > _MAX_PATH:
        raise Refusal(414, "bad_request", f"The path is longer than the limit of {_MAX_PATH}.")
    if incoming.method in ("TRACE", "CONNECT"):  # one would echo a provider's key, the other tunnel
        raise Refusal(405, "bad_request", f"{incoming.method} is not forwarded.")
    in_url = incoming.upstream is None and path.startswith("/s/")
    if in_url:
        session, slash, rest = path[3:].partition("/")
        session, path = unquote(session), slash + rest
    if session is not None:
        checked_name(session, "session id")
    upstream = incoming.upstream
    if upstream is None:
        first, slash, rest = path[1:].partition("/")
        upstream = upstreams.get(first.lower()) if first else None
        at_openai = upstream is not None and upstream.url == BUILT_IN["openai"][0]
        if upstream and not (at_openai and routes.is_for_azure(path, incoming.named)):
            path = slash + rest
        else:
            upstream = upstreams.get("") or upstreams[routes.implied_provider(path, incoming.named)]
    return Target(upstream, path or "/", session or "", in_url)


def wishes(headers: dict[str, str]) -> RequestedCaps:
    caps, phase = headers.get("x-loopguard-caps", ""), headers.get("x-loopguard-phase", "")
    if not caps and not phase:
        return NO_WISHES
    name, _, phase_caps = phase.partition(";")
    try:
        name = name.strip() and checked_name(name.strip(), "phase's name")
        return RequestedCaps(parse_caps(caps), name, parse_caps(phase_caps))
    except ValueError as error:
        raise Refusal(400, "bad_request", f"In our caps or phase header, {error}.") from None


def request_headers(incoming: HttpRequest) -> Headers:
    return _end_to_end(incoming.headers, _OURS_TO_SET, incoming.named.get("connection"))


def reply_headers(headers: Headers, connection: str | None) -> Headers:
    return _end_to_end(headers, _HOP_BY_HOP, connection)


def _end_to_end(headers: Headers, dropped: frozenset[str], connection: str | None) -> Headers:
    if connection and connection not in ("keep-alive", "close"):
        dropped = dropped | set(connection.lower().replace(",", " ").split())
    return [h for h in headers if h[0] not in dropped and not h[0].startswith("x-loopguard-")]


def without(headers: Headers, *names: str) -> Headers:
    return [header for header in headers if header[0] not in names]

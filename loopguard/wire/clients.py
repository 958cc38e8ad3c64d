"""What known clients say of a request: its session, its thread, and whether it is a side call."""

import re
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from loopguard.wire.body import loads, obj, string
from loopguard.wire.request import Request

# Claude Code's request for a summary keeps its tools, and has no header unless asked for one.
_ASKS_FOR_SUMMARY = re.compile(
    r"CRITICAL: Respond with TEXT ONLY|Your task is to create a detailed summary of"
)
_CLAUDE_TURNS = ("", "main", "subagent")
_NOT_IN_NAME = re.compile(r"[^\w.-]")
_SESSION_HEADERS = ("x-opencode-session-id", "x-session-id", "x-session-affinity")


class ClientInfo(Struct, frozen=True):
    name: str
    session: str = ""
    thread: str = ""  # within the session; empty if the client does not say
    parent: str = ""  # a session that this one is a sub-agent of
    side: bool = False
    codex: bool = False  # it retries a 402, and counts only data as a sign of life
    shows_headings: bool = False  # it shows a thought's heading, and does not send it back
    attempt: str = ""  # a fresh start of the agent, which continues no earlier thread
    project: str = ""  # our header's value, as it was sent
    installation: str = ""  # the client's id for this copy of it, which outlasts a session
    detached: bool = False  # a side call with a session id of its own


def identify(headers: Mapping[str, str], request: Request | None) -> ClientInfo:
    """Return what a request's headers and body say about its client."""
    client = _known(headers, request)
    if "x-loopguard-side" in headers or (request is not None and request.options.side):
        client = replace(client, side=True)
    if "x-loopguard-project" in headers:
        client = replace(client, project=headers["x-loopguard-project"])
    if "x-loopguard-attempt" in headers:
        client = replace(client, attempt=headers["x-loopguard-attempt"])
    return client


def _known(headers: Mapping[str, str], request: Request | None) -> ClientInfo:
    """Read the ids of Claude Code, of Codex, or of OpenCode and those like it."""
    get = headers.get
    name = _NOT_IN_NAME.sub("", get("user-agent", "").partition("/")[0])[:40]
    if session := get("x-claude-code-session-id") or (request and request.options.session):
        side = get("x-claude-code-request-class", "") not in _CLAUDE_TURNS or _summarises(request)
        return ClientInfo(name, session, get("x-claude-code-agent-id") or "main", side=side)
    metadata = get("x-codex-turn-metadata")
    codex = "codex" in get("originator", name).lower() or metadata is not None
    session = get("session-id") or get("session_id") or ""
    if codex or session:
        turn = obj(loads((metadata or "{}").encode(errors="replace")))
        side = turn.get("request_kind", "turn") != "turn" or get("x-openai-subagent") == "compact"
        detached = turn.get("thread_source") == "thread_title"
        return ClientInfo(
            name,
            session,
            get("thread-id", ""),
            side=side or detached,
            codex=codex,
            shows_headings=bool(metadata),  # programs that only borrow its name send none
            installation=string(turn.get("installation_id")),
            detached=detached,
        )
    if session := next(filter(None, map(get, _SESSION_HEADERS)), ""):
        # Others send x-session-id too, for a whole run with all its threads.
        opencode = "x-opencode-session-id" in headers or "x-parent-session-id" in headers
        return ClientInfo(
            name, session, session if opencode else "", get("x-parent-session-id", "")
        )
    return ClientInfo(name, shows_headings=name.startswith("GeminiCLI"))


def _summarises(request: Request | None) -> bool:
    """Whether Claude Code is asking for a summary, to compact its history."""
    last = request.last_spoken() if request else None
    if request is None or last is None:
        return False
    texts = request.entry(last).texts
    return bool(texts and _ASKS_FOR_SUMMARY.search(texts[-1], 0, 2000))

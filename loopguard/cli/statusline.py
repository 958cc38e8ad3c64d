"""One line for an agent's status bar. It runs every few seconds, so it imports very little."""

from __future__ import annotations

import json
import os
import sys

from loopguard.local import agent_port
from loopguard.text import clean, decode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    View = dict[str, Any]

NO_SERVER = "offline"
_TIMEOUT_SECONDS = 1
_OWN_LINE_SECONDS = 10
_NEAR_CAP = 0.8
_PREVIEW = 60
_LOOP_STATUSES = {"looping": "possible loop", "thread_stopped": "a thread was stopped"}
_LOOPBACK = ("http://127.0.0.1", "http://localhost", "http://[::1]")


def run_if_plain(arguments: list[str]) -> bool:
    """Print the line and return True, unless the arguments need the real parser."""
    given = dict(zip(arguments[::2], arguments[1::2], strict=False))
    if len(arguments) % 2 or given.keys() - {"--server", "--after"}:
        return False
    run(given.get("--server"), given.get("--after"))
    return True


def run(server: str | None, after: str | None) -> None:
    """Read Claude Code's JSON on stdin, and print the line under that of the command `after`."""
    data = b"" if sys.stdin is None or sys.stdin.isatty() else sys.stdin.buffer.read()
    output = _output_of(after, data) if after else b""
    output += _line(server, _session_id(data)).encode(errors="replace") + b"\n"
    sys.stdout.buffer.write(output)


def describe(session: View) -> str:
    """Put what needs a person first, since a narrow terminal cuts off the end."""
    budgets = session["budgets"]
    shown = [each for each in budgets if each["period"] == "day" or _share(each) >= _NEAR_CAP]
    if budgets and not shown:
        shown = [max(budgets, key=_share)]
    parts = [_concern(session), _spend(session), *map(_budget, shown)]
    return clean("LoopGuard: " + " | ".join(filter(None, parts)), 400)


def _line(server: str | None, session_id: str) -> str:
    scheme, _, address = os.environ.get("ANTHROPIC_BASE_URL", "").strip().partition("://")
    host, _, path = address.partition("/")
    base = f"{scheme}://{host}"
    named = path.split("/")[1] if path.startswith("s/") else ""
    key = _key()
    # Any other base URL is a provider's, which is not to be asked every few seconds.
    ours = base.startswith(_LOOPBACK) or bool(key and host)
    # Under `loopguard run` the base URL names both a private server and the session.
    first = base if ours and (named or not server) else server
    for url in _servers(first, only=bool(server)):
        name = named or session_id or agent_port.NO_SESSION
        try:
            return describe(agent_port.read_session(url, name, key, _TIMEOUT_SECONDS))
        except agent_port.KeyRefused:
            return "LoopGuard: your key is not accepted. See: loopguard status"
        except (OSError, ValueError, KeyError):  # the last from a server of an older version
            continue
    return NO_SERVER


def _servers(first: str | None, only: bool) -> Iterator[str]:
    """Yield the servers to try: `first`, and then, unless `only`, those that run here."""
    if first:
        yield first if "://" in first else f"http://{first}"
    if not only:
        from loopguard.local import running

        yield from (server.url for server in running.servers())


def _session_id(data: bytes) -> str:
    try:
        return clean(json.loads(decode(data))["session_id"], 128)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return ""


def _key() -> str:
    """Find a LoopGuard key wherever Claude Code may have been given one."""
    names = ("LOOPGUARD_KEY", "ANTHROPIC_CUSTOM_HEADERS", "ANTHROPIC_AUTH_TOKEN")
    values = " ".join(os.environ.get(name, "") for name in (*names, "ANTHROPIC_API_KEY"))
    return next((word for word in values.replace(":", " ").split() if word.startswith("lgk_")), "")


def _output_of(command: str, data: bytes) -> bytes:
    import shutil
    import subprocess

    try:
        output = subprocess.run(
            command,
            shell=True,
            executable=shutil.which("bash") if os.name == "posix" else None,
            input=data,
            stdout=subprocess.PIPE,
            timeout=_OWN_LINE_SECONDS,
        ).stdout.rstrip(b"\r\n")
    except (OSError, subprocess.TimeoutExpired):
        return b""
    return output + b"\n" if output else b""


def _concern(session: View) -> str:
    """Say what waits for a person, with the command that settles it."""
    ask = f"ask {session['contact'] or 'your admin'} to run " if session["key"] else ""
    if waiting := session["approvals"]:
        call = waiting[0]["preview"]
        call = call if len(call) <= _PREVIEW else call[: _PREVIEW - 3] + "..."
        more = f", and {len(waiting) - 1} more" if waiting[1:] else ""
        return f"approval needed: {ask}loopguard approve {waiting[0]['id']} for {call}{more}"
    if session["state"] != "active" or session["status"] == "refused":
        _, found, remedy = (session["message"] or "").rpartition("loopguard ")
        halted = f"{session['status']} ({session['reason']})"
        return f"{halted}: {ask}{found}{remedy}" if found else halted
    if session["status"] in _LOOP_STATUSES and session["loops"]:
        loop = max(session["loops"], key=lambda loop: (loop["stopped"], loop["at"]))
        return f"{_LOOP_STATUSES[session['status']]}: {loop['summary'][: 2 * _PREVIEW]}"
    return ""


def _spend(session: View) -> str:
    text = ("~" if session["estimated"] else "") + _usd(session["usd"])
    if cap := session["max_usd"]:
        text += f" of {_usd(cap)}{_warning(session['usd'] / cap)}"
    for unit in ("turns", "tokens"):
        if cap := session[f"max_{unit}"]:
            text += f", {session[unit]:,} of {cap:,} {unit}{_warning(session[unit] / cap)}"
    return text


def _budget(budget: View) -> str:
    if budget["max_usd"] is None:
        figures = f"{budget['tokens']:,} of {budget['max_tokens']:,} tokens"
    else:
        figures = f"{_usd(budget['usd'])} of {_usd(budget['max_usd'])}"
    return f"{budget['name']} {figures}{_warning(_share(budget))}"


def _share(budget: View) -> float:
    caps = ((budget[unit], budget[f"max_{unit}"]) for unit in ("usd", "tokens"))
    return max((used / cap for used, cap in caps if cap), default=1.0)


def _warning(share: float) -> str:
    return f" ({share:.0%} used!)" if share >= _NEAR_CAP else ""


def _usd(dollars: float) -> str:
    return f"${dollars:.4f}" if 0 < dollars < 0.01 else f"${dollars:,.2f}"

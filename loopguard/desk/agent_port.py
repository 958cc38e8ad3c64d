"""Reads a session from the agents' port, which needs no admin token.

The status line runs every few seconds, so this uses a bare socket: importing an HTTP library
takes longer than all the rest.
"""

import json
import socket
from typing import Any
from urllib.parse import quote, urlsplit

# A name that no session has: the answer then holds only the caller's budgets.
NO_SESSION = "loopguard-status"


class KeyRefused(Exception):
    """LoopGuard answered, but the key is missing, unknown, expired or revoked."""


def split_base_url(base_url: str) -> tuple[str, str]:
    """Return the server of an agent's base URL, and the session that its /s/NAME names, if any."""
    parts = urlsplit(base_url.strip())
    segments = parts.path.split("/")
    named = segments[2] if len(segments) > 2 and segments[1] == "s" else ""
    return f"{parts.scheme}://{parts.netloc}", named


def read_session(
    server: str, name: str = NO_SESSION, key: str = "", timeout: float = 5
) -> dict[str, Any]:
    """Raises `OSError` if nothing answers, `ValueError` if it is not LoopGuard, or `KeyRefused`."""
    parts = urlsplit(server)
    if parts.scheme not in ("http", "https") or not parts.hostname or not key.isprintable():
        raise ValueError("it is not a web address")
    secure = parts.scheme == "https"
    lines = [
        f"GET {parts.path.rstrip('/')}/s/{quote(name, safe='')}/loopguard HTTP/1.0",
        f"host: {parts.netloc}",
        *([f"x-loopguard-key: {key}"] if key else []),
    ]
    # A host given as text would load the IDNA codec, which is slow to import.
    host = parts.hostname.encode() if parts.hostname.isascii() else parts.hostname
    address: Any = (host, parts.port or (443 if secure else 80))
    connection = socket.create_connection(address, timeout)
    if secure:
        import ssl

        context = ssl.create_default_context()
        connection = context.wrap_socket(connection, server_hostname=parts.hostname)
    with connection, connection.makefile("rb") as reply:
        connection.sendall("\r\n".join([*lines, "", ""]).encode())
        head, _, body = reply.read(2**22).partition(b"\r\n\r\n")
    status = head[9:12]
    if status == b"401" and b"x-loopguard-reason" in head.lower():
        raise KeyRefused(json.loads(body)["error"]["message"].removeprefix("[LoopGuard] "))
    if status == b"503":
        raise OSError("it is not ready")
    session = json.loads(body) if status == b"200" else None
    if not isinstance(session, dict) or "held_usd" not in session:
        raise ValueError("what answers there is not LoopGuard")
    return session


def is_agent_port(url: str) -> bool:
    """Whether a LoopGuard's port for agents answers at this address."""
    try:
        return bool(read_session(url))
    except KeyRefused:
        return True
    except (OSError, ValueError):
        return False

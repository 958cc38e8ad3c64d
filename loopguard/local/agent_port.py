"""Reads a session from the agents' port, which needs no admin token.

The status line does this every few seconds, so imports are most of its cost. An HTTP library would
take longer than Python's own start, and `socket`, `urllib.parse` and `typing` as long again.
"""

from __future__ import annotations

import _socket
import json
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A name that no session has: the answer then holds only the caller's budgets.
NO_SESSION = "loopguard-status"
_URL = re.compile(r"(https?)://(\[[^]]+]|[^/:@]+)(:\d+)?(/.*)?")
_MAX_REPLY_BYTES = 2**22


class KeyRefused(Exception):
    """LoopGuard answered, but the key is missing, unknown, expired or revoked."""


def read_session(
    server: str, name: str = NO_SESSION, key: str = "", timeout: float = 5
) -> dict[str, Any]:
    """Raises `OSError` if nothing answers, `ValueError` if it is not LoopGuard, or `KeyRefused`."""
    parts = _URL.fullmatch(server.rstrip("/"))
    if parts is None or not (server + key).isprintable():
        raise ValueError("it is not a web address")
    scheme, host, port, path = parts.groups("")
    quoted = "".join(c if c.isascii() and c.isalnum() else _escaped(c) for c in name)
    request = f"GET {path}/s/{quoted}/loopguard HTTP/1.0\r\nhost: {host}{port}\r\n"
    request += f"x-loopguard-key: {key}\r\n\r\n" if key else "\r\n"

    connection = _connect(host.strip("[]"), port[1:], scheme == "https", timeout)
    reply = b""
    try:
        connection.sendall(request.encode())
        while len(reply) < _MAX_REPLY_BYTES and (chunk := connection.recv(2**16)):
            reply += chunk
    finally:
        connection.close()

    head, _, body = reply.partition(b"\r\n\r\n")
    status = head[9:12]
    if status == b"401" and b"x-loopguard-reason" in head.lower():
        raise KeyRefused(json.loads(body)["error"]["message"].removeprefix("[LoopGuard] "))
    if status == b"503":
        raise OSError("it is not ready")
    session = json.loads(body) if status == b"200" else None
    if not isinstance(session, dict) or "held_usd" not in session:
        raise ValueError("what answers there is not LoopGuard")
    return session


def _escaped(character: str) -> str:
    return "%" + character.encode().hex("%")


def _connect(host: str, port: str, secure: bool, timeout: float) -> _socket.socket:
    number = int(port or (443 if secure else 80))
    if number >= 2**16:
        raise ValueError("its port is too large")
    if host == "127.0.0.1" and not secure:  # the usual case, which needs no look-up
        direct = _socket.socket()
        direct.settimeout(timeout)
        try:
            direct.connect((host, number))
        except OSError:
            direct.close()
            raise
        return direct
    import socket

    connection = socket.create_connection((host, number), timeout)
    if not secure:
        return connection
    import ssl

    return ssl.create_default_context().wrap_socket(connection, server_hostname=host)


def is_agent_port(url: str) -> bool:
    """Whether a LoopGuard's port for agents answers at this address."""
    try:
        return bool(read_session(url))
    except KeyRefused:
        return True
    except (OSError, ValueError):
        return False

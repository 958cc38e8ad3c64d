"""A bound port, served by uvicorn."""

import asyncio
import logging
import os
import socket
import ssl
from typing import Any

import uvicorn

from loopguard.errors import ConfigError
from loopguard.frontends.uvicorn_protocol import AgentProtocol, EmbeddedServer


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Drop uvicorn's complaints about an early return, which is how ASGI cuts a reply."""
    return "without completing response" not in str(record.msg)


class Listener:
    """Serves an ASGI app on one port until it is stopped."""

    def __init__(
        self, app: Any, bound: socket.socket, drain_seconds: float, context: ssl.SSLContext | None
    ) -> None:
        config = uvicorn.Config(
            app,
            http=AgentProtocol,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            backlog=4096,
            timeout_keep_alive=620,  # above clients' and load balancers' own, so they close first
            timeout_graceful_shutdown=max(round(drain_seconds), 1),
        )
        logging.getLogger("uvicorn.error").addFilter(_is_worth_logging)
        self._server = EmbeddedServer(config, context)
        self._serving = asyncio.create_task(self._server.serve([bound]))

    def abandon(self) -> None:
        """Cancel the requests in flight."""
        self._server.abandon()

    async def stop(self) -> None:
        """Take no more requests, and give those in flight `drain_seconds` to end."""
        self._server.stop()
        await self._serving
        await self._server.requests_ended()


def bind(host: str, port: int, flag: str) -> socket.socket:
    """Return a listening socket, or raise a `ConfigError` that names `flag`."""
    host = host.strip("[]")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        bound = socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {why}. Choose another with {flag}."
        ) from None
    # Connections inherit this. Without uvloop nothing else sets it, and replies lag by 40 ms.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound


def url_of(bound: socket.socket, context: ssl.SSLContext | None) -> str:
    """The address at which this machine reaches a socket."""
    host, port = bound.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    scheme = "https" if context else "http"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"

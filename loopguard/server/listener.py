"""A bound port, served by uvicorn."""

import asyncio
import contextlib
import logging
import os
import socket
import ssl
from collections.abc import Iterator
from typing import Any

import uvicorn

from loopguard.config import ConfigError
from loopguard.frontends.uvicorn_protocol import Http


def _is_news(record: logging.LogRecord) -> bool:
    """Returning early is how ASGI cuts a reply. uvicorn would log each as a fault of ours."""
    return "without completing response" not in str(record.msg)


class Listener(uvicorn.Server):
    """One port. Signals are left to whoever runs the server."""

    def __init__(
        self, app: Any, bound: socket.socket, drain_seconds: float, context: ssl.SSLContext | None
    ) -> None:
        config = uvicorn.Config(
            app,
            http=Http,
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
        logging.getLogger("uvicorn.error").addFilter(_is_news)
        config.load()
        config.ssl = context
        super().__init__(config)
        self.serving = asyncio.create_task(self.serve([bound]))

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    def abandon(self) -> None:
        for task in self.server_state.tasks:
            task.cancel()
        for connection in list(self.server_state.connections):
            connection.transport.abort()

    async def stop(self) -> None:
        self.should_exit = True
        await self.serving
        await asyncio.gather(*self.server_state.tasks, return_exceptions=True)


def bind(host: str, port: int, flag: str) -> socket.socket:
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
    host, port = bound.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    scheme = "https" if context else "http"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"

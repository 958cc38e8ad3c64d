"""Clients and ports that an HTTP library cannot play."""

import atexit
import json
import socket
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit


@contextmanager
def abandoned(agent):
    """Send the agent's next request, and hang up unanswered when the block ends."""
    connection = HTTPConnection(urlsplit(agent.server.url).netloc)
    path = agent.prefix + agent.api.path(agent.model, agent.stream)
    headers = agent.headers | {"x-loopguard-session": agent.session}
    connection.request("POST", path, json.dumps(agent.body()), headers)
    try:
        yield
    finally:
        connection.close()


def reserved_port():
    """A port that refuses connections until a server is told to listen on it.

    It stays bound, so that the system gives it to nobody else. Linux lets a server that sets
    SO_REUSEADDR share it. Elsewhere it has to be let go.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    if sys.platform == "linux":
        atexit.register(holder.close)
    else:
        holder.close()
    return port


def free_port():
    """For a server that may not set SO_REUSEADDR. Another process can take it first."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]

"""Clients and ports that an HTTP library cannot play."""

import json
import socket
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


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]

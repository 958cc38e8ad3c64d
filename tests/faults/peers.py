"""A provider and a client that work in bare bytes, for what no HTTP library would send."""

import contextlib
import http.client
import json
import socket
import socketserver
import struct
import threading
from collections import deque
from concurrent.futures import wait
from urllib.parse import urlsplit

from tests.support import Gate

RESET = object()


def head(kind="application/json", *more, status="200 OK", framing="transfer-encoding: chunked"):
    lines = [f"HTTP/1.1 {status}", f"content-type: {kind}", "connection: close", framing, *more]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def whole(data, kind="application/json", *more, status="200 OK"):
    return head(kind, *more, status=status, framing=f"content-length: {len(data)}") + data


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        self.rfile.readline()
        self.rfile.read(int(http.client.parse_headers(self.rfile).get("content-length", 0)))
        with contextlib.suppress(ConnectionError):
            for step in self.server.scripts.popleft():
                if step is RESET:
                    linger = struct.pack("ii", 1, 0)
                    self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                    self.connection.close()
                elif isinstance(step, Gate):
                    step.reached.set()
                    wait([step.opened], 60)
                else:
                    self.connection.sendall(step)


class BareProvider(socketserver.ThreadingTCPServer):
    """Answers each request with the next script: bytes, gates and RESET. Then it closes."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.scripts = deque()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def script(self, *steps):
        self.scripts.append(steps)

    def shutdown_request(self, request):
        request.close()  # with no FIN before it, which would hide a reset

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class BareClient:
    def __init__(self, server):
        address = urlsplit(server.url)
        self.socket = socket.create_connection((address.hostname, address.port), 60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, *pieces):
        for piece in pieces:
            self.socket.sendall(piece)
        return self

    def response(self, method="POST"):
        response = http.client.HTTPResponse(self.socket, method=method)
        response.begin()
        return response

    def answer(self, method="POST"):
        """The status and the body."""
        response = self.response(method)
        return response.status, response.read()


def written(agent, *more, target=None, method="POST", sized=True):
    """The head and the body of the agent's next request."""
    body = json.dumps(agent.body()).encode()
    target = target or agent.prefix + agent.api.path(agent.model, agent.stream)
    headers = {"host": "127.0.0.1", **agent.headers, "x-loopguard-session": agent.session}
    headers |= {"content-length": len(body)} if sized else {}
    lines = [f"{method} {target} HTTP/1.1", *(f"{n}: {v}" for n, v in headers.items()), *more]
    return "\r\n".join([*lines, "", ""]).encode("latin-1"), body

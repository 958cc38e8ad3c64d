"""One HTTP request, for the stand-in agents. Importing urllib would treble the cost of each."""

import json
import socket
import sys


def post(url, body, headers):
    """Return the reply's body. Exits, as an agent would, unless the status is 200."""
    address, _, path = url.removeprefix("http://").partition("/")
    host, port = address.split(":")
    data = json.dumps(body).encode()
    headers |= {"host": address, "content-type": "application/json", "content-length": len(data)}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection((host.encode(), int(port))) as connection:
        connection.sendall(f"POST /{path} HTTP/1.0\r\n{head}\r\n".encode() + data)
        head, _, reply = connection.makefile("rb").read().partition(b"\r\n\r\n")
    if (status := head[9:12].decode()) != "200":
        sys.exit(f"HTTP Error {status}")
    return reply

"""A pass-through on LoopGuard's stack: `python -m benchmarks.rig.bare PORT UPSTREAM`.

It decodes each request's JSON once, as any proxy that looks at a request must, and no more.
"""

import json
import sys

import uvicorn

from loopguard.frontends.asgi import Message, Receive, Send
from loopguard.frontends.upstream_client import AiohttpClient
from loopguard.guard.interfaces import Headers

_DROPPED = ("host", "content-length", "connection", "transfer-encoding")


async def _start(send: Send, status: int, headers: Headers) -> None:
    back = [
        (name.encode(), value.encode()) for name, value in headers if name != "transfer-encoding"
    ]
    await send({"type": "http.response.start", "status": status, "headers": back})


class Bare:
    def __init__(self, upstream: str) -> None:
        self._upstream, self._client = upstream, AiohttpClient(600)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        pieces = [await receive()]
        while pieces[-1].get("more_body"):
            pieces.append(await receive())
        body = b"".join(piece.get("body", b"") for piece in pieces)
        if body:
            json.loads(body)
        named = ((name.decode(), value.decode()) for name, value in scope["headers"])
        headers = [header for header in named if header[0] not in _DROPPED]
        await self._forward(scope, headers, body, send)

    async def _forward(self, scope: Message, headers: Headers, body: bytes, send: Send) -> None:
        url = self._upstream + scope["path"]
        reply = await self._client.send(scope["method"], url, headers, body)
        await _start(send, reply.status, reply.headers)
        more = True
        while more:
            chunk = await reply.read()
            more = bool(chunk) and not reply.finished
            await send({"type": "http.response.body", "body": chunk, "more_body": more})
        reply.close()


if __name__ == "__main__":
    app = Bare(sys.argv[2])
    quiet = {"log_level": "error", "access_log": False, "lifespan": "off", "proxy_headers": False}
    plain = {"server_header": False, "date_header": False}
    uvicorn.run(app, port=int(sys.argv[1]), interface="asgi3", **quiet, **plain)

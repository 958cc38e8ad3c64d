"""The app needs nothing of a server but ASGI."""

import asyncio
import contextlib
import json

import httpx
import pytest

from loopguard.config import Settings
from loopguard.frontends import uvicorn_protocol
from loopguard.frontends.asgi import ProxyApp
from loopguard.frontends.upstream_client import AiohttpClient
from loopguard.guard.guard import Guard
from loopguard.server.listener import Listener, bind
from loopguard.store.database import Database
from tests.support import MESSAGES, Agent, Gate, Reply


@contextlib.asynccontextmanager
async def served(provider, folder):
    guard = Guard(Settings(upstream=provider.url), Database(str(folder / "ledger.db")))
    upstream = AiohttpClient(60)
    await guard.start()
    try:
        yield ProxyApp(guard, upstream)
    finally:
        await upstream.close()
        await guard.close()


def test_it_runs_under_another_server(provider, tmp_path):
    agent = Agent(None, MESSAGES)

    async def main():
        async with served(provider, tmp_path) as app:
            await app({"type": "lifespan"}, None, None)
            async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as http:
                url = "http://guard.test/v1/messages"
                return await http.post(url, json=agent.body(), headers=agent.headers)

    response = asyncio.run(main())
    assert (response.content, response.headers["x-loopguard-action"]) == (
        provider.last.sent,
        "allow",
    )


def test_a_hang_up_is_noticed_with_only_what_asgi_requires(provider, tmp_path):
    provider.script(Reply("Nobody listens.", gate=Gate(), gate_after=1))
    agent, sent = Agent(None, MESSAGES, stream=True), []
    headers = [(name.encode(), value.encode()) for name, value in agent.headers.items()]
    scope = {"type": "http", "method": "POST", "path": "/v1/messages", "headers": headers}

    async def main():
        incoming = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": json.dumps(agent.body()).encode()})

        async def send(message):
            sent.append(message)
            incoming.put_nowait({"type": "http.disconnect"})

        async with served(provider, tmp_path) as app:
            await asyncio.wait_for(app(scope, incoming.get, send), 30)

    asyncio.run(main())
    assert sent[0]["status"] == 200 and all(message["more_body"] for message in sent[1:])


@pytest.mark.parametrize(
    "sent",
    [b"POST /v1/messages HTTP/1.1\r\nx-slow: ", b"TRACE / HTTP/1.1\r\ncontent-length: 9\r\n\r\n{"],
    ids=["headers", "a refused body"],
)
def test_our_server_closes_what_is_never_finished(provider, tmp_path, monkeypatch, sent):
    monkeypatch.setattr(uvicorn_protocol, "_UNFINISHED_SECONDS", 0.05)

    async def main():
        async with served(provider, tmp_path) as app:
            listener = Listener(app, bound := bind("127.0.0.1", 0, "--port"), 1, None)
            reader, writer = await asyncio.open_connection(*bound.getsockname())
            writer.write(sent)
            answer = await asyncio.wait_for(reader.read(), 30)
            writer.close()
            await listener.stop()
        return answer

    assert asyncio.run(main())[:12] == (b"HTTP/1.1 405" if b"TRACE" in sent else b"")

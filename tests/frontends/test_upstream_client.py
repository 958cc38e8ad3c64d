"""The way out: the user's proxy, TCP keep-alive, and connections that are used again."""

import asyncio
import os
import socket
import ssl

import pytest
import uvloop

from loopguard.frontends import upstream_client
from loopguard.frontends.upstream_client import AiohttpClient
from loopguard.guard.interfaces import UpstreamError, read_and_close
from loopguard.outbound import proxy_for
from tests.support import Raw

PROXY = "http://proxy.test:3128"
OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"


@pytest.fixture(autouse=True)
def no_inherited_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("variables", "chosen"),
    [
        ({}, None),
        ({"HTTPS_PROXY": PROXY}, PROXY),
        ({"https_proxy": "proxy.test:3128"}, PROXY),
        ({"HTTP_PROXY": PROXY}, None),
        ({"ALL_PROXY": PROXY}, PROXY),
        ({"ALL_PROXY": "socks5://other.test:1080", "HTTPS_PROXY": PROXY}, PROXY),
        ({"ALL_PROXY": "socks5://other.test:1080"}, None),
    ],
)
def test_which_variable_names_the_proxy(monkeypatch, variables, chosen):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert proxy_for("https://api.llm.test") == chosen


@pytest.mark.parametrize(
    ("no_proxy", "url", "direct"),
    [
        ("*", "https://api.llm.test", True),
        ("other.test, LLM.test", "https://api.llm.test", True),
        (".llm.test", "https://api.llm.test", True),
        ("*.llm.test", "https://api.llm.test", True),
        ("llm.test", "https://notllm.test", False),
        ("llm.test:8443", "https://llm.test:8443", True),
        ("llm.test:443", "https://llm.test", True),
        ("llm.test:8443", "https://llm.test", False),
        ("10.0.0.0/8", "http://10.1.2.3:8000", True),
        ("10.0.0.0/8", "http://11.1.2.3:8000", False),
        ("10.1.2.3:8000", "http://10.1.2.3:8000", True),
    ],
)
def test_no_proxy_takes_names_ports_and_networks(monkeypatch, no_proxy, url, direct):
    monkeypatch.setenv("ALL_PROXY", PROXY)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(url) == (None if direct else PROXY)


def exchange(answers, calls):
    """Run `calls(send, url)` against a server. Returns the heads that each connection brought."""
    connections, answers = [], iter(answers)

    async def serve(reader, writer):
        connections.append(heads := [])
        try:
            while True:
                heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
                if not (answer := next(answers)):
                    return
                writer.write(answer)
                if answer.startswith(b"HTTP/1.0"):
                    return
        except asyncio.IncompleteReadError:
            pass
        finally:
            writer.close()

    async def main():
        async def send(method, url, headers=()):
            return await read_and_close(await client.send(method, url, list(headers), b""), 99)

        client = AiohttpClient(30)
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            try:
                await calls(send, f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
            finally:
                await client.close()

    asyncio.run(main())
    return connections


def test_calls_leave_by_the_proxy_with_its_login(monkeypatch):
    async def calls(send, url):
        monkeypatch.setenv("ALL_PROXY", url.replace("http://", "me:secret@"))
        for _ in range(2):
            assert await send("GET", "http://llm.test/v1/models?a=%20") == b"ok"
        with pytest.raises(UpstreamError, match="proxy on the way answered 407") as failure:
            await send("POST", "https://llm.test/v1/messages")
        assert not failure.value.sent

    plain, [tunnel] = exchange([OK, OK, OK.replace(b"200", b"407")], calls)
    assert plain[0] == plain[1] and plain[0].startswith("GET http://llm.test/v1/models?a=%20 ")
    assert tunnel.startswith("CONNECT llm.test:443 ")
    assert all("Proxy-Authorization: Basic bWU6c2VjcmV0" in head for head in (*plain, tunnel))


def test_connections_have_tcp_keep_alive(monkeypatch):
    made, make = [], upstream_client._keep_alive_socket
    monkeypatch.setattr(
        upstream_client, "_keep_alive_socket", lambda info: made.append(make(info)) or made[-1]
    )

    async def calls(send, url):
        await send("GET", url)
        assert made[0].getpeername() and made[0].getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert made[0].getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) == 60

    exchange([OK], calls)


def test_only_a_read_is_tried_again_when_a_kept_connection_closes():
    async def calls(send, url):
        assert [await send("POST", url), await send("GET", url)] == [b"ok", b"ok"]
        with pytest.raises(UpstreamError, match="closed"):
            await send("POST", url)

    connections = exchange([b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK, None, OK, None], calls)
    methods = [[head.split()[0] for head in heads] for heads in connections]
    assert methods == [["POST", "GET"], ["GET", "POST"]]


def test_a_line_break_in_a_header_is_never_sent():
    async def calls(send, url):
        with pytest.raises(UpstreamError, match="header"):
            await send("POST", url, [("x-name", "a\r\nx-other: b")])

    assert not any(exchange([], calls))


CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    ("method", "answer", "body", "kept"),
    [
        ("POST", CHUNKED + b"1;x=y\r\no\r\n1\r\nk\r\n0\r\nx-trailer: 1\r\n\r\n", b"ok", True),
        ("POST", OK.replace(b"\r\n", b"\n"), b"ok", True),
        ("POST", OK.replace(b"OK", b"OK\r\nconnection: close"), b"ok", False),
        ("POST", OK + OK, b"ok", False),
        ("POST", b"HTTP/1.0 200 OK\r\n\r\nok", b"ok", False),
        ("POST", b"HTTP/1.1 204 No Content\r\n\r\n", b"", True),
        ("HEAD", OK[:-2], b"", True),
    ],
    ids=["trailer", "bare LF", "close", "two answers", "no length", "204", "HEAD"],
)
def test_each_way_to_end_a_response(method, answer, body, kept):
    async def calls(send, url):
        assert [await send(method, url), await send("POST", url)] == [body, b"ok"]

    assert len(exchange([answer, OK], calls)) == (1 if kept else 2)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_large_bodies_cross_one_kept_tls_tunnel(run, provider, certificates, monkeypatch):
    context, tunnels, data = (
        ssl.create_default_context(cafile=certificates.ca),
        [],
        os.urandom(2**22),
    )
    monkeypatch.setattr(upstream_client, "tls_context", lambda: context)
    monkeypatch.setattr(upstream_client, "is_loopback", lambda _: False)

    async def pipe(reader, writer):
        while piece := await reader.read(2**16):
            writer.write(piece)
        writer.close()

    async def tunnel(reader, writer):
        tunnels.append(port := (await reader.readuntil(b"\r\n\r\n")).split()[1].split(b":")[1])
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(port))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async def main():
        client, server = AiohttpClient(30), await asyncio.start_server(tunnel, "127.0.0.1", 0)
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{server.sockets[0].getsockname()[1]}")
        for _ in range(2):
            provider.script(Raw(data))
            response = await client.send("POST", provider.tls_url + "/v1/files", [], data)
            intact = await read_and_close(response, 2**23) == provider.last.raw == data
            assert intact
        await client.close()
        server.close()

    run(main())
    assert len(tunnels) == 1

"""Requests whose bodies are large, slow or never finished."""

import http.client
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import CHAT, Agent, Proxy

from .peers import BareClient, whole, written

MIB = 2**20


def head_of(proxy, length, *more, **options):
    return written(Agent(proxy, CHAT), f"content-length: {length}", *more, sized=False, **options)[
        0
    ]


@pytest.mark.parametrize("target", ["/v1/chat/completions", "/v1/files"])
def test_a_missing_key_is_refused_at_the_headers(shared_proxy, provider, target):
    proxy = shared_proxy("--require-key")
    with BareClient(proxy) as client:
        assert client.send(head_of(proxy, 8 * MIB, target=target)).answer()[0] == 401
        # A client that reads only once it has sent everything can go on using the connection.
        assert client.send(bytes(8 * MIB), *written(Agent(proxy, CHAT))).answer()[0] == 401
    with BareClient(proxy) as client:
        response = client.send(head_of(proxy, 100, "expect: 100-continue")).response()
        assert (response.status, response.headers["connection"]) == (401, "close")


@pytest.fixture(scope="module")
def bare_ends(tmp_path_factory):
    """A proxy with a short deadline, and the listening socket that is its provider."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        with Proxy(tmp_path_factory.mktemp("proxy"), url, config="upload_timeout = 2") as proxy:
            yield proxy, server
        assert "Traceback" not in proxy.output


def received(connection):
    """The body of the request on this connection, as a file."""
    connection.settimeout(30)
    data = connection.makefile("rb")
    data.readline()
    http.client.parse_headers(data)
    return data


def test_a_stalled_upload_is_ended(bare_ends):
    proxy, server = bare_ends
    with BareClient(proxy) as paid, BareClient(proxy) as free:
        paid.send(head_of(proxy, MIB), b"{")
        free.send(head_of(proxy, MIB, target="/v1/files"), bytes(MIB // 2))
        with server.accept()[0] as connection:
            assert len(received(connection).read(MIB // 2)) == MIB // 2  # before the body's end
            for client in (paid, free):
                status, body = client.answer()
                assert status == 408 and b"upload_timeout" in body
                assert client.socket.recv(1) == b""
            assert connection.recv(1) == b""


def test_a_provider_may_refuse_an_upload_that_it_has_not_read(bare_ends):
    proxy, server = bare_ends
    with BareClient(proxy) as client, ThreadPoolExecutor() as pool:
        sending = pool.submit(
            client.send, head_of(proxy, 40 * MIB, target="/v1/files"), bytes(40 * MIB)
        )
        with server.accept()[0] as connection:
            received(connection)
            connection.sendall(whole(b"too large", status="413 Too Large"))
            assert client.answer() == (413, b"too large")
            sending.result()


def test_an_upload_that_its_client_drops_is_not_finished_for_it(bare_ends):
    proxy, server = bare_ends
    head = written(
        Agent(proxy, CHAT), "transfer-encoding: chunked", target="/v1/files", sized=False
    )
    with BareClient(proxy) as client:
        client.send(head[0], b"%x\r\n%b\r\n" % (MIB, b"a" * MIB))
        connection = server.accept()[0]
    with connection:
        assert not received(connection).read().endswith(b"\r\n0\r\n\r\n")

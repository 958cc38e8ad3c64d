"""HTTP as less common clients speak it, and requests made of very many parts."""

import gzip
import json

import pytest

from tests.support import CHAT, MESSAGES, Agent, Raw
from tests.support.checks import dollars

from .peers import BareClient, chunk, written

H2C = "Connection: Upgrade, HTTP2-Settings", "HTTP2-Settings: AAEAAEAAAAIAAAAB", "Upgrade: h2c"
CHUNKED = "transfer-encoding: chunked"


def assert_forwarded(client, provider, body):
    assert client.answer() == (200, provider.last.sent)
    assert provider.last.raw == body
    assert not {"upgrade", "http2-settings", "expect"} & set(map(str.lower, provider.last.headers))


@pytest.mark.parametrize("offer", [(), H2C], ids=["plain", "h2c"])
def test_each_way_to_send_a_body_works_on_one_connection(proxy, provider, offer):
    agent = Agent(proxy, CHAT, "Find it. " * 20_000)
    with BareClient(proxy) as client:
        head, body = written(agent, *offer)
        assert_forwarded(client.send(head + body), provider, body)

        head, body = written(agent.say("Chunked."), *offer, CHUNKED, sized=False)
        client.send(head, chunk(body[:7]), chunk(body[7:]), chunk(b""))
        assert_forwarded(client, provider, body)

        head, body = written(agent.say("When asked."), *offer, "Expect: 100-continue")
        assert client.send(head).socket.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        assert_forwarded(client.send(body), provider, body)
    assert proxy.settled(agent.session)["usd"] == dollars(provider.usd)


def test_a_body_that_would_be_too_large_is_not_asked_for(proxy, provider):
    more = "Expect: 100-continue", f"content-length: {2**40}"
    with BareClient(proxy) as client:
        client.send(written(Agent(proxy, CHAT), *more, sized=False)[0])
        assert client.socket.recv(12) == b"HTTP/1.1 413"


def test_head_has_a_length_and_no_body(proxy, provider):
    provider.script(Raw(b"", headers={"x-seen": "yes"}))
    with BareClient(proxy) as client:
        response = client.send(b"HEAD /v1/models HTTP/1.1\r\nhost: a\r\n\r\n").response("HEAD")
        assert (response.status, response.headers["x-seen"], response.read()) == (200, "yes", b"")
        refused = client.send(b"HEAD /s/%20/v1/models HTTP/1.1\r\n\r\n").answer("HEAD")
        assert refused == (400, b"")
        assert client.send(*written(Agent(proxy, CHAT))).answer()[0] == 200


def test_http_1_0_is_answered(proxy, provider):
    head, body = written(Agent(proxy, CHAT))
    with BareClient(proxy) as client:
        assert_forwarded(client.send(head.replace(b"HTTP/1.1", b"HTTP/1.0"), body), provider, body)


READ_BY_US = """user-agent x-api-key x-loopguard-attempt x-loopguard-caps x-loopguard-phase
x-loopguard-key x-claude-code-session-id x-codex-turn-metadata session-id x-session-id
x-parent-session-id content-encoding connection upgrade expect origin x-other""".split()  # noqa: SIM905


@pytest.mark.parametrize("value", ["", "\xff\xfe\x80", "a\tb;=,", "[" * 4000, "\x00"], ids=ascii)
def test_no_header_value_causes_a_server_error(proxy, provider, value):
    for name in READ_BY_US:
        with BareClient(proxy) as client:
            head, body = written(Agent(proxy, CHAT), f"{name}: {value}")
            unnamed = head.replace(b"x-loopguard-session", b"x-unnamed")
            assert client.send(unnamed + body).answer()[0] in (200, 400, 401, 415), name


def test_a_header_in_utf_8_arrives_unchanged(proxy, provider):
    with BareClient(proxy) as client:
        title = "x-title: Café ☕".encode().decode("latin-1")
        assert client.send(*written(Agent(proxy, CHAT), title)).answer()[0] == 200
    assert provider.last.headers["x-title"] == "Café ☕"


@pytest.mark.parametrize(
    ("sent", "status", "cause"),
    [
        (b"\x16\x03\x01\x02\x00\x01", 400, b"HTTP/1.1"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400, b"HTTP/1.1"),
        (b"POST / HTTP/1.1\r\ncontent-length: -1\r\n\r\n", 400, b"HTTP/1.1"),
        (b"OPTIONS * HTTP/1.1\r\n\r\n", 400, b"base URL"),
        (b"POST " + b"/model" * 5000 + b" HTTP/1.1\r\n\r\n", 414, b"4096"),
        (b"GET / HTTP/1.1\r\nx: ".ljust(2**20 + 1, b"a"), 400, b"1 MiB"),
    ],
    ids=["TLS", "HTTP/2", "negative length", "no path", "long path", "endless header"],
)
def test_what_is_no_request_is_refused_by_name(proxy, provider, sent, status, cause):
    with BareClient(proxy) as client:
        got, body = client.send(sent).answer()
    assert got == status and cause in body
    assert not provider.requests


@pytest.mark.parametrize(
    ("field", "count", "limit"),
    [("messages", 100_001, "100,000 messages"), ("more", 3_000_000, "2,500,000 JSON values")],
)
def test_too_many_parts_are_refused_by_name(proxy, provider, field, count, limit):
    agent = Agent(proxy, MESSAGES, encoding="gzip")
    start = json.dumps(agent.body())[:-1].encode()
    answer = agent.post(b'%b, "%b": [%b0]}' % (start, field.encode(), b"0," * (count - 1)))
    assert answer.status == 413 and limit in answer.error
    assert not provider.requests


def test_commas_inside_strings_are_not_values(proxy, provider):
    assert Agent(proxy, CHAT, extra={"more": '\\",[{:' * 900_000}).ask().status == 200


def test_a_long_history_is_read_off_the_loop_and_passes(proxy, provider):
    agent = Agent(proxy, CHAT)
    agent.history = [CHAT.user(f"Line {number}") for number in range(6_000)]
    assert agent.ask().status == 200 and provider.last.raw == agent.sent[0]


def test_a_bomb_inside_a_bomb_is_refused(proxy, provider):
    nothing = gzip.compress(b"")[:10] + b"\x00\x00\x00\xff\xff" * 2**20  # empty blocks, no output
    body = gzip.compress(nothing) + gzip.compress(nothing[10:]) * 13
    answer = Agent(proxy, CHAT, headers={"content-encoding": "gzip, gzip"}).post(body)
    assert answer.status == 413

"""A provider that resets, cuts or garbles its reply. The agent can tell, and spend is kept."""

import gzip
import json

import httpx
import pytest

from tests.support import CHAT, GEMINI, MESSAGES, RESPONSES, Agent, Gate, Reply
from tests.support.checks import dollars
from tests.support.codecs import sse

from .peers import RESET, chunk, head, whole

SSE = "text/event-stream"
WORD = sse({"choices": [{"index": 0, "delta": {"content": "Hello"}}]})
GOOD = b'{"choices": [], "usage": {"prompt_tokens": 1000, "completion_tokens": 100}}'
GOOD_USD = 0.0045


def assert_estimated(proxy, agent):
    session = proxy.settled(agent.session)
    assert session["estimated_usd"] == session["usd"] > 0


NO_ANSWER = {
    "closes": ([], "closed the connection"),
    "resets": ([RESET], "closed the connection"),
    "stops in its headers": ([b"HTTP/1.1 200 OK\r\ncontent-ty"], "closed the connection"),
    "speaks another protocol": ([b"SSH-2.0-OpenSSH_9.2\r\n"], "not valid HTTP"),
    "sends binary": ([bytes(range(256))], "not valid HTTP"),
    "has an endless header": ([head("text/plain", "x: " + "a" * 2**17)], "not valid HTTP"),
    "gives two lengths": ([whole(GOOD, "text/plain", "content-length: 3")], "not valid HTTP"),
    "has a status of 999": ([whole(GOOD, status="999 What")], "999"),
    "switches protocols": ([head("a/b", "upgrade: h2c", status="101 Go", framing="a: b")], "101"),
}


@pytest.mark.parametrize("fault", NO_ANSWER)
def test_no_answer_is_a_retryable_502_and_is_charged(bare_proxy, bare, stream, fault):
    steps, cause = NO_ANSWER[fault]
    bare.script(whole(GOOD))  # a run of lost calls would be an outage, which is free
    Agent(bare_proxy, CHAT).post()
    bare.script(*steps)
    answer = (agent := Agent(bare_proxy, CHAT, stream=stream)).post()
    assert (answer.status, answer.reason) == (502, "upstream")
    assert answer.headers["x-should-retry"] == "true"
    assert cause in answer.error
    assert_estimated(bare_proxy, agent)


@pytest.mark.parametrize(
    "ending",
    [[], [RESET], [chunk(WORD[:20])], [chunk(WORD)[:20]], [b"not a chunk size\r\n"]],
    ids=["closed", "reset", "mid-event", "mid-chunk", "bad chunk"],
)
def test_a_broken_stream_is_cut_after_what_came(bare_proxy, bare, ending):
    bare.script(head(SSE), chunk(WORD), gate := Gate(), *ending)
    with (agent := Agent(bare_proxy, CHAT, stream=True)).open() as response:
        pieces = response.iter_raw()
        assert next(pieces) == WORD
        gate.open()
        with pytest.raises(httpx.TransportError):
            list(pieces)
    assert_estimated(bare_proxy, agent)


def test_what_came_together_with_the_cut_is_delivered_and_metered(bare_proxy, bare):
    bare.script(head(SSE) + chunk(WORD) + chunk(sent := b"data: %b\n\n" % GOOD))
    got = []
    agent = Agent(bare_proxy, CHAT, stream=True)
    with agent.open() as response, pytest.raises(httpx.TransportError):
        got.extend(response.iter_raw())
    assert b"".join(got) == WORD + sent
    assert bare_proxy.settled(agent.session)["usd"] == dollars(GOOD_USD)


def test_a_provider_that_never_reports_usage_cannot_pass_a_cap(shared_proxy, provider, stream):
    provider.model.tokens_per_second = 10**6
    provider.always(Reply(tokens=15_000, report_usage=False))
    agent = Agent(shared_proxy("--max-usd", "1"), CHAT, stream=stream, tools=False, limit=16_000)
    statuses = [agent.fork(history=[CHAT.user(f"Task {n}")]).post().status for n in range(40)]
    assert statuses[-1] == 402 and 0.5 < provider.usd <= 1


def test_a_cut_plain_reply_does_not_look_complete(bare_proxy, bare):
    bare.script(whole(GOOD)[:-30])
    agent = Agent(bare_proxy, CHAT)
    if bare_proxy.config:  # held back for its rules, so there is still time for an error
        assert agent.post().status == 502
    else:
        with pytest.raises(httpx.TransportError):
            agent.post()
    assert_estimated(bare_proxy, agent)


@pytest.mark.parametrize(
    "data",
    [b"", b"<html>Gateway</html>", b"\xff\x00\xfe", b"[" * 100_000, b"data: {\n\ndata: [1\n\n"],
    ids=["empty", "HTML", "binary", "deep", "broken events"],
)
def test_a_body_that_is_no_json_is_passed_on_and_estimated(bare_proxy, bare, api, stream, data):
    bare.script(whole(data, SSE if stream else "application/json"))
    answer = (agent := Agent(bare_proxy, api, stream=stream)).post()
    assert (answer.status, answer.raw) == (200, data)
    assert_estimated(bare_proxy, agent)


@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd", "unheard-of"])
def test_bad_compression_is_estimated(bare_proxy, bare, encoding):
    # With the time of day in it, this header is now and then the start of valid Brotli.
    data = gzip.compress(GOOD, mtime=0)[:10] + b"\xff" * 40
    bare.script(whole(data, "application/json", f"content-encoding: {encoding}"))
    with (agent := Agent(bare_proxy, CHAT)).open() as response:
        if bare_proxy.config:  # what cannot be read must not get past a rule
            assert response.status_code == 502
        else:
            assert b"".join(response.iter_raw()) == data
    assert_estimated(bare_proxy, agent)


USAGES = {
    CHAT: '{"usage": {"prompt_tokens": %s, "completion_tokens": %s}}',
    RESPONSES: '{"usage": {"input_tokens": %s, "output_tokens": %s}}',
    MESSAGES: '{"usage": {"input_tokens": %s, "output_tokens": %s}}',
    GEMINI: '{"usageMetadata": {"promptTokenCount": %s, "candidatesTokenCount": %s}}',
}


@pytest.mark.parametrize("counts", [(-5, 9), (9, -5), (9, '"many"'), ("NaN", "1e999"), (9, "[]")])
def test_a_count_that_is_no_count_is_estimated(bare_proxy, bare, api, counts):
    bare.script(whole(data := (USAGES[api] % counts).encode()))
    agent = Agent(bare_proxy, api)
    assert agent.post().raw == data
    assert_estimated(bare_proxy, agent)


def test_an_enormous_count_is_flagged_and_closes_no_cap(bare_proxy, bare):
    bare.script(whole((USAGES[CHAT] % (10**400, 10**400)).encode()))
    agent = Agent(bare_proxy, CHAT)
    assert agent.post().status == 200
    timeline = bare_proxy.admin("GET", f"/api/sessions/{agent.session}/timeline").json()
    assert [event["kind"] for event in timeline["events"]] == ["flagged"]
    assert agent.limit * 15e-6 <= timeline["estimated_usd"] == timeline["usd"] < 0.1
    bare.script(whole(GOOD))
    assert agent.say("More.").post().status == 200


@pytest.mark.parametrize(
    "more",
    [
        {"prompt_tokens_details": {"cached_tokens": 10**9}},
        {"cost": -3},
        {"cost_in_usd_ticks": 10**400},
    ],
    ids=["more cached than sent", "negative cost", "endless cost"],
)
def test_an_impossible_detail_gives_no_refund(bare_proxy, bare, more):
    bare.script(whole(json.dumps({"usage": json.loads(GOOD)["usage"] | more}).encode()))
    agent = Agent(bare_proxy, CHAT)
    assert agent.post().status == 200
    assert bare_proxy.settled(agent.session)["usd"] >= 100 * 15e-6


@pytest.mark.parametrize(
    "header", ["x-odd: caf\xe9 \xff", "x-odd: a\x01b\x7f", "x-odd:", "x-odd: a\r\n b", "x odd: a"]
)
def test_an_odd_header_does_not_lose_the_call(bare_proxy, bare, header):
    bare.script(whole(GOOD, "application/json", header))
    answer = (agent := Agent(bare_proxy, CHAT)).post()
    if answer.status == 502:
        assert "not valid HTTP" in answer.error and "\xe9" not in header
        assert_estimated(bare_proxy, agent)
    else:
        assert answer.raw == GOOD
        assert bare_proxy.settled(agent.session)["usd"] == dollars(GOOD_USD)


def test_early_hints_and_a_reply_that_ends_by_closing_are_fine(bare_proxy, bare):
    bare.script(b"HTTP/1.1 103 Early Hints\r\n\r\n", head(framing="x: y"), GOOD)
    agent = Agent(bare_proxy, CHAT)
    assert agent.post().raw == GOOD
    assert bare_proxy.settled(agent.session)["usd"] == dollars(GOOD_USD)


def test_no_content_with_a_length_is_passed_on_empty(bare_proxy, bare):
    bare.script(head(status="204 No Content", framing="content-length: 5"))
    assert bare_proxy.http.get(bare_proxy.url + "/v1/models").status_code == 204


@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "one event"])
def test_a_huge_reply_is_metered_though_its_usage_is_to_be_hidden(bare_proxy, bare, streamed):
    text = b'{"choices": [{"delta": {"content": "%b"}}]' % (b'\\"usage\\": ' * 300_000)
    seen = b"data: %b}\n\n" % text if streamed else text + GOOD[14:]
    hidden = b"data: %b\n\n" % GOOD if streamed else b""
    bare.script(whole(seen + hidden, SSE if streamed else "application/json"))
    extra = {"stream_options": {}} if streamed else {}
    agent = Agent(bare_proxy, CHAT, stream=streamed, extra=extra)
    assert agent.post().raw == seen
    session = bare_proxy.settled(agent.session)
    assert (session["usd"], session["estimated_usd"]) == (dollars(GOOD_USD), 0)

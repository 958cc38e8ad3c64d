"""Until a guard acts, each side gets the other's bytes."""

import json

import pytest

from tests.support import CHAT, GREP, KEY, MESSAGES, Agent, Gate, Raw, Reply, busy, fresh_result
from tests.support.checks import actions, dollars
from tests.support.codecs import events, sse

SSE = "text/event-stream"


def read_until(chunks, wanted):
    seen = b""
    while wanted not in seen:
        seen += next(chunks)
    return seen


def test_a_healthy_conversation_crosses_byte_for_byte(proxy, provider, api, stream):
    provider.always(busy)
    agent = Agent(proxy, api, stream=stream, extra={"unheard_of": {"a": [1.50, None, "é☃"]}})
    answers = agent.run(fresh_result, turns=8)
    assert actions(answers) == ["allow"] * 8
    assert [call.raw for call in provider.calls] == agent.sent
    assert [call.sent for call in provider.calls] == [answer.raw for answer in answers]
    assert {(answer.session, answer.reason) for answer in answers} == {(agent.session, None)}


def test_a_roomy_cap_changes_nothing(shared_proxy, provider, api):
    agent = Agent(shared_proxy("--max-usd", "1"), api)
    assert agent.ask().action == "allow"
    assert [request.raw for request in provider.requests] == agent.sent


@pytest.mark.parametrize("credential", [("authorization", f"Bearer {KEY}"), ("x-api-key", KEY)])
def test_request_headers_keep_their_names_and_values(proxy, provider, credential):
    agent = Agent(proxy, MESSAGES)
    agent.headers = dict([credential]) | {
        "content-type": "application/json",
        "anthropic-beta": "never-seen-2031-01-01,another",
        "user-agent": "my-agent/1.0",
        "x-unheard-of": "a, b;  c",
    }
    agent.ask()
    got = provider.last.headers
    assert {name: got.get(name) for name in agent.headers} == agent.headers
    assert ("authorization" in got) != ("x-api-key" in got)
    assert got["host"] == provider.url.removeprefix("http://")


def test_our_own_request_headers_are_not_forwarded(proxy, provider):
    assert Agent(proxy, CHAT, headers={"X-LoopGuard-Anything": "1"}).ask().status == 200
    assert not [name for name in provider.last.headers if "loopguard" in name.lower()]


def test_one_agents_cookies_never_reach_another(proxy, provider):
    provider.script(Raw(b"{}", headers={"set-cookie": "who=first; Path=/"}))
    assert Agent(proxy, CHAT).post().headers["set-cookie"] == "who=first; Path=/"
    proxy.http.cookies.clear()
    Agent(proxy, CHAT).ask()
    assert "cookie" not in provider.last.headers


def test_an_identifying_system_block_and_signed_thinking_are_untouched(proxy, provider):
    system = [{"type": "text", "text": "x-billing: v1;"}, {"type": "text", "text": "Be brief."}]
    provider.script(Reply(calls=[GREP], thinking=""), Reply("Done.", thinking="Hm, é."))
    agent = Agent(proxy, MESSAGES, system=system)
    assert [answer.status for answer in [*agent.run(), agent.say("Thanks.").ask()]] == [200] * 3
    assert [call.raw for call in provider.calls] == agent.sent


@pytest.mark.parametrize("status", [400, 401, 429, 500, 529])
def test_a_providers_error_arrives_intact_and_is_free(proxy, provider, api, stream, status):
    body = json.dumps(api.error(status, "Try later."), indent=3).encode()
    provider.script(Raw(body, status, headers={"retry-after": "7", "request-id": "r1"}))
    agent = Agent(proxy, api, stream=stream)
    answer = agent.ask()
    assert (answer.status, answer.raw) == (status, body)
    assert (answer.headers["retry-after"], answer.headers["request-id"]) == ("7", "r1")
    assert len(provider.requests) == 1
    session = proxy.session(agent.session)
    assert (session["usd"], session["held_usd"]) == (0, 0)


def test_a_redirect_is_handed_back_and_not_followed(proxy, provider):
    provider.script(Raw(status=307, headers={"location": f"{provider.url}/elsewhere"}))
    answer = Agent(proxy, CHAT).post()
    assert (answer.status, answer.headers["location"]) == (307, f"{provider.url}/elsewhere")
    assert len(provider.requests) == 1


def test_each_event_reaches_the_client_before_the_next_is_sent(proxy, provider):
    usage = {"input_tokens": 5, "output_tokens": 1}
    sent = [sse({"type": "message_start", "message": {"usage": usage}}, "message_start")]
    sent += [sse({"type": "ping", "n": n}, "ping") for n in range(3)] + [b": comment\n\n"]
    gates = [Gate() for _ in sent]
    provider.script(Raw([x for pair in zip(sent, gates, strict=True) for x in pair], 200, SSE))
    with Agent(proxy, MESSAGES, stream=True).open() as response:
        chunks = response.iter_raw()
        for event, gate in zip(sent, gates, strict=True):
            assert read_until(chunks, event) == event
            gate.open()


def test_a_stream_is_not_buffered(proxy, provider, api):
    provider.script(Reply("Hello there.", gate=(gate := Gate()), gate_after=1))
    with Agent(proxy, api, stream=True).open() as response:
        chunks = response.iter_raw()
        first = read_until(chunks, b"data:")
        gate.open()
        assert first + b"".join(chunks) == provider.last.sent


@pytest.mark.parametrize("options", [None, {"include_usage": False}, {"other": True}])
def test_the_usage_chunk_is_hidden_from_a_client_that_did_not_ask(proxy, provider, options):
    agent = Agent(proxy, CHAT, stream=True)
    body = {key: value for key, value in agent.body().items() if key != "stream_options"}
    answer = agent.ask(body | ({"stream_options": options} if options else {}))
    assert provider.last.json == body | {
        "stream_options": (options or {}) | {"include_usage": True}
    }
    *kept, usage = events(provider.last.sent)
    assert usage["choices"] == []
    assert answer.raw == b"".join(map(sse, [*kept, "[DONE]"]))
    session = proxy.session(agent.session)
    assert (session["usd"], session["estimated_usd"]) == (dollars(provider.usd), 0)


def test_a_cut_stream_does_not_look_complete(proxy, provider, api):
    provider.script(Reply("Hello there.", cut_after=1))
    with pytest.raises(Exception, match=r"incomplete|closed|reset"):
        Agent(proxy, api, stream=True).post()


def test_a_large_reply_arrives_whole_and_is_metered(proxy, provider, api):
    provider.script(Reply("word " * 2_000_000))
    agent = Agent(proxy, api)
    assert agent.post().raw == provider.last.sent
    assert proxy.session(agent.session)["usd"] == dollars(provider.usd)


@pytest.mark.parametrize(
    ("method", "target", "body"),
    [
        ("GET", "/v1/models?limit=2&after=a%2Fb", b""),
        ("DELETE", "/v1/files/file%3A1", b""),
        ("POST", "/v1/files", b"\x00\xff not JSON"),
        ("PATCH", "/never/heard/of", b"{}"),
    ],
)
def test_other_routes_pass_through(proxy, provider, method, target, body):
    provider.script(Raw(b"\x89teapot", 418, "image/x-tea", {"x-brew": "strong"}))
    response = proxy.http.request(method, proxy.url + target, content=body)
    assert (provider.last.method, provider.last.target, provider.last.raw) == (method, target, body)
    assert (response.status_code, response.content) == (418, b"\x89teapot")
    assert (response.headers["content-type"], response.headers["x-brew"]) == (
        "image/x-tea",
        "strong",
    )

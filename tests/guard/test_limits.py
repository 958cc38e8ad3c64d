"""Bad and extreme requests."""

import json

import pytest

from tests.support import CHAT, Agent, Call, Reply, stuck
from tests.support.checks import assert_noted_then_stopped

MIB = 2**20


def with_field(agent, value):
    """The agent's request, with one more field that holds these bytes."""
    return json.dumps(agent.body()).encode()[:-1] + b', "more": ' + value + b"}"


@pytest.mark.parametrize("encoding", [None, "gzip", "zstd", "br"])
def test_a_request_over_64_mib_is_refused_by_name(proxy, provider, encoding):
    agent = Agent(proxy, CHAT, encoding=encoding)
    answer = agent.post(with_field(agent, b'"' + b"a" * (64 * MIB) + b'"'))
    assert answer.status == 413
    assert "64" in answer.error
    assert not provider.requests


def test_a_request_just_under_the_limit_passes(proxy, provider):
    agent = Agent(proxy, CHAT, encoding="zstd")
    assert agent.post(with_field(agent, b'"' + b"a" * (63 * MIB) + b'"')).status == 200


@pytest.mark.parametrize("depth", [300, 100_000])
def test_deep_nesting_is_refused_by_name(proxy, provider, api, depth):
    agent = Agent(proxy, api)
    answer = agent.post(with_field(agent, b"[" * depth + b"]" * depth))
    assert answer.status == 400
    assert "256" in answer.error
    assert not provider.requests


@pytest.mark.parametrize(
    "value",
    [b"[" * 240 + b"]" * 240, b'"\\"' + b"[{" * 500 + b'"', b"1" + b"0" * 40, b"1e-400"],
    ids=["nested under the limit", "brackets in a string", "huge integer", "tiny number"],
)
def test_unusual_json_passes(proxy, provider, api, value):
    agent = Agent(proxy, api)
    assert agent.post(with_field(agent, value)).status == 200
    assert provider.last.raw == agent.sent[0]


def test_lone_surrogates_pass_and_are_still_guarded(proxy, provider, api, stream):
    call = Call("bash", {"command": "grep \ud83d ."})
    provider.always(lambda r: Reply("Cut \ud83d", [call] if r.may_call_tools else []))
    agent = Agent(proxy, api, "Find \udc00 it.", stream=stream)
    answers = agent.run("cut short \ud83d")
    assert_noted_then_stopped(answers)
    assert provider.calls[1].raw == agent.sent[1]
    assert all(answer.status == 200 for answer in answers)
    assert proxy.session(agent.session)["estimated_usd"] == 0


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"null", b'"text"', b"\xff\xfe", b"{}"])
def test_a_malformed_body_gets_a_4xx_in_the_apis_envelope(proxy, api, body):
    answer = Agent(proxy, api).post(body)
    assert 400 <= answer.status < 500
    assert answer.error


@pytest.mark.parametrize(
    "junk", [None, -1, "text", [None, 7, []], {"a": 1}, [{"role": 5}]], ids=repr
)
def test_a_field_of_the_wrong_type_never_causes_a_server_error(shared_proxy, provider, api, junk):
    proxy = shared_proxy("--max-usd", "1")
    provider.always(stuck)
    agent = Agent(proxy, api)
    agent.step()
    for field in [*agent.body(), "stream_options", "thinking", "n", "metadata", "tool_choice"]:
        answer = Agent(proxy, api).post(agent.body() | {field: junk})
        assert answer.status < 500, (field, answer)

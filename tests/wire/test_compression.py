"""Compressed requests and replies are guarded like any others."""

import json

import pytest

from tests.support import CHAT, GREP, MESSAGES, Agent, Reply, stuck
from tests.support.checks import assert_noted_then_stopped, dollars
from tests.support.codecs import COMPRESS, events

pytestmark = pytest.mark.parametrize("encoding", COMPRESS)


def test_a_compressed_request_is_forwarded_metered_and_judged(proxy, provider, api, encoding):
    provider.always(stuck)
    agent = Agent(proxy, api, encoding=encoding)
    assert_noted_then_stopped(agent.run())
    first = provider.calls[0]
    assert (first.raw, first.headers["content-encoding"]) == (agent.sent[0], encoding)
    assert proxy.session(agent.session)["usd"] == dollars(provider.usd)


@pytest.mark.parametrize(
    "damage", [lambda x: b"\xff\xfejunk" + x, lambda x: x[: len(x) // 2]], ids=["junk", "cut"]
)
def test_a_corrupt_request_gets_a_clear_error(proxy, provider, encoding, damage):
    agent = Agent(proxy, MESSAGES, headers={"content-encoding": encoding})
    answer = agent.post(damage(COMPRESS[encoding](json.dumps(agent.body()).encode())))
    assert 400 <= answer.status < 500
    assert encoding in answer.error or "truncated" in answer.error
    assert not provider.requests


def test_a_compressed_reply_is_passed_on_and_metered(proxy, provider, api, stream, encoding):
    provider.script(Reply("Hello there.", encoding=encoding))
    agent = Agent(proxy, api, stream=stream, headers={"accept-encoding": encoding})
    answer = agent.ask()
    assert (answer.text, answer.raw) == ("Hello there.", provider.last.sent)
    session = proxy.session(agent.session)
    assert (session["usd"], session["estimated_usd"]) == (dollars(provider.usd), 0)


def test_the_usage_chunk_is_hidden_in_a_compressed_stream(proxy, provider, encoding):
    provider.script(Reply("Hello there.", encoding=encoding))
    agent = Agent(proxy, CHAT, stream=True, extra={"stream_options": None})
    answer = agent.ask()
    assert answer.text == "Hello there."
    chunks = events(answer.content)
    assert chunks and all(chunk["choices"] for chunk in chunks)
    assert proxy.session(agent.session)["usd"] == dollars(provider.usd)


def test_a_compressed_final_answer_gains_our_line(proxy, provider, api, stream, encoding):
    gave_up = Reply("I gave up.", encoding=encoding)
    provider.always(lambda request: gave_up if request.tools_off else Reply(calls=[GREP]))
    last = Agent(proxy, api, stream=stream, headers={"accept-encoding": encoding}).run()[-1]
    assert "I gave up." in last.text
    assert "LoopGuard" in last.text

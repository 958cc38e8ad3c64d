"""Caps on tokens, turns and time."""

import time

import pytest

from tests.support import CHAT, Agent, Reply, at_once, busy, fresh_result, new_id
from tests.support.checks import actions, assert_rejected


@pytest.mark.parametrize("limit", [4000, None])
def test_a_token_cap_works_alone_on_a_model_with_no_price(shared_proxy, provider, api, limit):
    proxy = shared_proxy("--max-tokens", "100000")
    provider.model.greedy = provider.model.caching = True
    provider.always(busy)
    agent = Agent(proxy, api, model="zzyzx-9", limit=limit)
    last = agent.run(fresh_result, turns=100)[-1]
    assert (last.action, last.reason) == ("final_answer", "max_tokens")
    assert 90_000 <= provider.tokens <= 100_000
    refusal = agent.say("Go on.").ask()
    assert_rejected(refusal, "max_tokens")
    assert "--max-tokens" in refusal.error


def test_a_token_cap_holds_against_parallel_calls(shared_proxy, provider):
    proxy, session = shared_proxy("--max-tokens", "100000"), new_id()
    provider.model.greedy = True
    provider.always(Reply("Hi.", delay=0.05))
    at_once([Agent(proxy, CHAT, f"Task {n}", session=session, limit=5000).ask for n in range(40)])
    assert 90_000 <= provider.tokens <= 100_000


def test_the_last_allowed_turn_is_the_final_answer(shared_proxy, provider, api):
    provider.always(busy)
    agent = Agent(shared_proxy("--max-turns", "10"), api)
    answers = agent.run(fresh_result)
    assert len(answers) == 10
    assert [(a.action, a.reason) for a in answers if a.action != "allow"] == [
        ("note", "max_turns"),
        ("final_answer", "max_turns"),
    ]
    assert actions(answers).index("note") >= 7
    refusal = agent.say("Go on.").ask()
    assert_rejected(refusal, "max_turns")
    assert "--max-turns" in refusal.error
    assert len(provider.calls) == 10


def test_a_turn_cap_holds_against_parallel_calls(shared_proxy, provider):
    proxy, session = shared_proxy("--max-turns", "10"), new_id()
    provider.always(Reply("Hi.", delay=0.05))
    at_once([Agent(proxy, CHAT, f"Task {n}", session=session).ask for n in range(30)])
    assert len(provider.calls) == 10


def test_a_timeout_counts_from_the_sessions_first_call(launch, provider):
    proxy = launch("--timeout", "1s")
    provider.always(busy)
    agent = Agent(proxy, CHAT)
    assert agent.step(fresh_result).action == "allow"
    time.sleep(1.1)
    late = agent.step(fresh_result)
    assert (late.action, late.reason) in {("final_answer", "timeout"), ("reject", "timeout")}
    assert_rejected(agent.say("Go on.").ask(), "timeout")
    assert Agent(proxy, CHAT).ask().action == "allow"

"""Calls that were approved in advance, and approvals that nobody waits for any more."""

import pytest

from tests.support import CHAT, Agent, Gate, Reply, eventually

from .desk import REMOVE, bash, control, decide, events, hang_up_while_held, held


@pytest.fixture
def agent(proxy, provider, later):
    """An agent whose next three calls of one rule have been approved."""
    provider.script(Reply(calls=[bash("git push")]))
    agent = Agent(proxy, CHAT)
    step = later(agent.step)
    decide(proxy, agent.session, "approve", next=3)
    assert step.result().calls
    rule = "bash matching rm -rf|git push"
    assert proxy.session(agent.session)["passes"] == [{"rule": rule, "left": 3}]
    return agent


def asks_again(proxy, provider, agent, later):
    assert proxy.session(agent.session)["passes"] == []
    provider.script(Reply(calls=[REMOVE]))
    step = later(agent.step)
    decide(proxy, agent.session, "deny")
    return not step.result().calls


@pytest.mark.parametrize("actions", ["stop resume", "pause resume", "revoke-passes"])
def test_a_person_ends_the_passes(proxy, provider, agent, later, actions):
    for action in actions.split():
        control(proxy, agent.session, action)
    assert asks_again(proxy, provider, agent, later)


def test_a_denial_under_any_rule_ends_the_passes(proxy, provider, agent, later):
    provider.script(Reply(calls=[bash("mkfs /dev/sda")]))
    assert not agent.step().calls
    assert asks_again(proxy, provider, agent.say("Go on."), later)


def test_a_reply_that_arrives_during_a_pause_is_asked_about(proxy, provider, agent, later):
    provider.script(Reply(calls=[REMOVE], gate=(gate := Gate())))
    step = later(agent.step)
    gate.wait_until_reached()
    control(proxy, agent.session, "pause")
    gate.open()
    decide(proxy, agent.session, "deny")
    assert not step.result().calls


def test_raising_a_cap_keeps_the_passes_and_each_call_uses_one(proxy, provider, agent):
    control(proxy, agent.session, "resume", max_turns=50)
    provider.script(Reply(calls=[REMOVE]))
    assert agent.step().calls
    assert [each["left"] for each in proxy.session(agent.session)["passes"]] == [2]
    control(proxy, agent.session, "revoke-passes")
    assert events(proxy, agent.session)[-1]["text"] == "A person took back 2 passes."


def test_an_approval_says_whether_its_agent_still_waits(proxy, provider, later, stream):
    provider.script(Reply(calls=[REMOVE]))
    agent = Agent(proxy, CHAT, stream=stream)
    assert hang_up_while_held(agent, lambda: held(proxy, agent.session))["agent"] == "waiting"
    eventually(lambda: held(proxy, agent.session)["agent"] == "hung_up")
    retry = later(agent.step)
    eventually(lambda: held(proxy, agent.session)["agent"] == "waiting")
    decide(proxy, agent.session, "approve")
    assert retry.result().calls


def test_a_denying_rule_that_is_too_slow_for_a_long_script_asks(proxy, provider, later):
    provider.script(Reply(calls=[bash("curl x | tee y; " * 2_700)]))
    agent = Agent(proxy, CHAT)
    step = later(agent.step)
    assert decide(proxy, agent.session, "approve")["rule"].endswith("(ran out of time)")
    assert step.result().calls

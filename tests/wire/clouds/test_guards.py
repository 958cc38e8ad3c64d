"""Every guard, on every cloud's API and on Ollama's."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import GREP, Call, Reply, Usage, busy, fresh_result, stuck
from tests.support.apis import AZURE, CONVERSE, MORE_APIS, OLLAMA
from tests.support.checks import (
    actions,
    assert_each_extends_the_last,
    assert_noted_then_stopped,
    assert_rejected,
    dollars,
)
from tests.wire.clouds.setting import agent_for, approve

WIPE, PUSH = Call("bash", {"command": "rm -rf /data"}), Call("bash", {"command": "git push"})


def stop_action(api):
    return "final_answer" if api.can_disable_tools else "reply"


def test_a_call_crosses_unchanged_and_is_metered(proxy, provider, api, stream):
    usage = Usage(1200, 340, cache_read=0 if api is OLLAMA else 5000)
    provider.script(Reply("Looking.", [GREP], usage=usage))
    agent = agent_for(proxy, api, stream=stream)
    answer = agent.ask()
    got = provider.last
    assert (got.target, got.raw) == (api.path(agent.model, stream), agent.sent[0])
    assert all(got.headers[name] == value for name, value in api.headers().items())
    assert (answer.action, answer.raw) == ("allow", got.sent)
    session = proxy.session(agent.session)
    assert (session["input_tokens"], session["output_tokens"]) == (usage.all_input, 340)
    assert (session["turns"], session["usd"]) == (1, dollars(usage.usd))


def test_a_loop_is_noted_and_then_stopped(proxy, provider, api, stream):
    provider.always(stuck)
    agent = agent_for(proxy, api, stream=stream)
    answers = agent.run()
    assert_noted_then_stopped(answers, stop_action(api))
    assert_each_extends_the_last(provider.calls)  # so every note was replayed in its place
    assert provider.last.notes
    assert "[LoopGuard] This work was cut short" in answers[-1].text
    assert ("I could not find it." in answers[-1].text) == api.can_disable_tools
    session = proxy.settled(agent.session)
    assert (session["turns"], session["usd"]) == (len(provider.calls), dollars(provider.usd))
    assert session["state"] == "stopped"


def test_a_loop_is_stopped_in_a_session_that_nobody_named(proxy, provider, api):
    provider.always(stuck)
    answers = agent_for(proxy, api, session=None, prompt=f"Search with {api}.").run()
    assert_noted_then_stopped(answers, stop_action(api))
    assert len({answer.session for answer in answers}) == 1


def test_healthy_work_is_left_alone(proxy, provider, api):
    provider.always(busy)
    agent = agent_for(proxy, api)
    assert set(actions(agent.run(fresh_result, turns=8))) == {"allow"}
    assert [call.raw for call in provider.calls] == agent.sent


@pytest.mark.parametrize("limit", [None, 32_000])
def test_a_greedy_model_stays_under_a_dollar_cap(proxy, provider, api, limit):
    provider.model.greedy = True
    provider.always(busy)
    agent = agent_for(proxy, api, "max_usd=0.5", limit=limit, stream=True)
    answers = agent.run(fresh_result)
    assert (answers[-1].action, answers[-1].reason) == (stop_action(api), "max_usd")
    assert 0.35 < provider.usd <= 0.5
    assert proxy.settled(agent.session)["usd"] == dollars(provider.usd)
    assert_rejected(agent.say("Go on.").ask(), "max_usd")


@pytest.mark.parametrize("caps", ["max_turns=4", "max_tokens=20000", "max_usd=0.2"])
def test_on_converse_the_end_at_a_cap_holds_nothing_and_is_no_turn(proxy, provider, caps, stream):
    provider.model.greedy = True
    provider.always(busy)
    agent = agent_for(proxy, CONVERSE, caps, stream=stream, limit=2000)
    answers = agent.run(fresh_result)
    name = caps.partition("=")[0]
    assert (answers[-1].action, answers[-1].reason) == ("reply", name)
    assert f"loopguard resume {agent.session}" in answers[-1].text
    assert len(provider.calls) == len(answers) - 1 > 1
    session = proxy.session(agent.session)
    assert (session["turns"], session["held_usd"]) == (len(provider.calls), 0)
    assert (session["usd"], session["state"]) == (dollars(provider.usd), "stopped")
    assert_rejected(agent.say("Go on.").ask(), name)


def test_a_cut_stream_is_charged_as_an_estimate(proxy, provider, api):
    provider.script(Reply("Half of this is lost.", cut_after=1))
    agent = agent_for(proxy, api, stream=True)
    with pytest.raises(Exception, match="incomplete"):
        agent.post()
    assert proxy.settled(agent.session)["usd"] >= provider.usd > 0


@pytest.mark.parametrize("text", ["Cleaning up.", ""])
def test_a_denied_call_never_reaches_the_agent(proxy, provider, api, stream, text):
    provider.script(Reply(text, [GREP, WIPE]))
    agent = agent_for(proxy, api, stream=stream)
    answer = agent.ask()
    assert not answer.calls
    assert answer.text.startswith(text) and answer.text.endswith("Reason: never that")
    assert agent.say("Then stop.").ask().status == 200
    assert proxy.settled(agent.session)["usd"] == dollars(provider.usd)


def test_a_call_waits_for_its_approval(proxy, provider, api):
    provider.script(Reply("Pushing.", [PUSH]))
    agent = agent_for(proxy, api, stream=True)
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(agent.ask)
        approve(proxy, agent.session)
        answer = asking.result()
    assert (answer.text, [call.args for call in answer.calls]) == ("Pushing.", [PUSH.args])


@pytest.mark.parametrize("api", [a for a in MORE_APIS if a not in (AZURE, OLLAMA)], ids=repr)
def test_the_provider_counts_a_prompt_before_it_is_refused_for_its_bytes(proxy, provider, api):
    agent = agent_for(proxy, api, "max_tokens=30000", prompt="word " * 8000)
    assert agent.ask().action == "allow"
    count, call = provider.requests
    assert (count.status, count.api, call.raw) == (200, None, agent.sent[0])

"""An edit of LoopGuard's never fails a call that would have worked without it."""

import itertools

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tests.support import APIS, CHAT, MODEL, Agent, Reply, stuck
from tests.support.checks import actions

from .opus import events

_DATES = itertools.count(20_000_000)


def fresh_model():
    """Refusals are remembered by model, so each test takes a dated name, priced like ours."""
    return f"{MODEL}-{next(_DATES)}"


class AgentWithoutUsage(Agent):
    """It does not ask for a stream's usage, so that LoopGuard has to."""

    def body(self):
        return {name: value for name, value in super().body().items() if name != "stream_options"}


REFUSALS = {
    "usage": lambda r: "stream_options" in r.json,
    "limit": lambda r: r.limit is not None and r.limit != 60_000,
    "note": lambda r: r.notes,
    "tools off": lambda r: r.tools_off,
}


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@example(api=CHAT, stream=True, refused={"usage"}, status=400, cap=0.5)
@given(
    api=st.sampled_from(APIS),
    stream=st.booleans(),
    refused=st.sets(st.sampled_from(sorted(REFUSALS)), min_size=1, max_size=2),
    status=st.sampled_from([400, 422]),
    cap=st.sampled_from([0.5, 100]),
)
def test_the_agent_gets_no_error_unless_a_cap_needs_the_edit(
    proxy, provider, api, stream, refused, status, cap
):
    provider.reset()
    provider.always(stuck)
    for edit in refused:
        provider.refuse(REFUSALS[edit], status)
    agent = AgentWithoutUsage(
        proxy, api, model=fresh_model(), caps=f"max_usd={cap}", stream=stream, limit=60_000
    )
    answers = agent.run()
    last = answers[-1]
    if "limit" in refused and cap < 1 and not stream:
        assert last.status == status and "LoopGuard set this request's output limit" in last.error
    else:
        assert {answer.status for answer in answers} == {200}
        assert len(answers) <= 7 and "Stopped a loop" in last.text


def test_a_refused_field_is_remembered_also_under_observe(shared_proxy, provider):
    provider.refuse("stream_options", 422)
    agent = AgentWithoutUsage(shared_proxy("--observe"), CHAT, stream=True, model=fresh_model())
    body = agent.body()
    answers = agent.ask(body), agent.ask(body)
    assert [answer.text for answer in answers] == ["Hello there."] * 2, answers
    assert [request.status for request in provider.requests] == [422, 200, 200]
    assert provider.last.raw == agent.sent[-1]


def test_a_refused_note_is_withdrawn(proxy, provider, api):
    provider.always(stuck)
    provider.refuse(lambda request: request.notes)
    agent = Agent(proxy, api, model=fresh_model())
    assert actions(agent.run()) == ["allow"] * 5 + ["final_answer"]
    assert not provider.last.notes
    assert [request.status for request in provider.requests].count(400) == 1
    assert events(proxy, agent.session, "edit_dropped")


@pytest.mark.parametrize("why", ["loop", "max_turns"])
def test_a_refused_final_answer_becomes_our_own_reply(proxy, provider, api, why):
    provider.always(stuck)
    provider.refuse(lambda request: request.tools_off)
    caps = "max_turns=2" if why == "max_turns" else None
    agent = Agent(proxy, api, model=fresh_model(), caps=caps)
    last = agent.run()[-1]
    assert (last.status, last.action, last.reason) == (200, "reply", why)
    sent = len(provider.requests)
    for _ in range(4):
        agent.post(agent.sent[-1])
    assert len(provider.requests) == sent


def test_the_agents_own_error_reaches_it_and_teaches_nothing(proxy, provider):
    provider.refuse(lambda request: b"Too long" in request.raw, message="prompt is too long")
    agent = Agent(proxy, CHAT, "Too long.", stream=True, model=fresh_model())
    assert agent.post().raw == provider.last.sent and provider.last.raw == agent.sent[-1]
    agent.fork(history=[CHAT.user("Short.")]).ask()
    assert "stream_options" in provider.last.json


@pytest.mark.parametrize(("cap", "limit"), [("100k", None), ("60k", 4_096)])
def test_a_small_context_that_refuses_an_added_limit_is_served(proxy, provider, cap, limit):
    provider.model.context_window = 8_000
    provider.always(Reply("Hi."))
    agent = Agent(proxy, CHAT, limit=None, model=fresh_model(), caps=f"max_tokens={cap}")
    assert (answer := agent.ask()).text == "Hi.", answer
    assert [r.status for r in provider.requests] == [400, 200] and provider.last.limit == limit

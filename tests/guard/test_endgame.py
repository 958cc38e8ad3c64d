"""The last stretch before a cap: the note comes, and the final answer is provided for."""

from dataclasses import replace

import pytest

from tests.support import (
    CHAT,
    MESSAGES,
    RESPONSES,
    Agent,
    Raw,
    Reply,
    Usage,
    busy,
    eventually,
    fresh_result,
)
from tests.support.checks import actions, assert_rejected
from tests.support.codecs import sse


def costly(request):
    return Reply("Working.", busy(request).calls, usage=Usage(100, 900))


@pytest.mark.parametrize("caps", ["max_tokens=15k", "max_tokens=50k", "max_usd=0.1"])
def test_the_wrap_up_note_comes_when_input_is_most_of_the_cost(proxy, provider, caps):
    provider.always(busy)
    agent = Agent(proxy, MESSAGES, caps=caps, system="Be careful. " * 700, limit=256)
    taken = actions(agent.run(fresh_result, turns=60))
    assert taken.count("note") == 1
    assert taken[-1] == "final_answer"


@pytest.mark.parametrize("caps", ["max_tokens=15k", "max_usd=0.1", "max_usd=0.25"])
def test_an_agent_that_writes_little_is_not_told_to_wrap_up_as_it_begins(proxy, provider, caps):
    provider.always(busy)
    taken = actions(Agent(proxy, CHAT, caps=caps, limit=None).run(fresh_result, turns=200))
    assert taken[-1] == "final_answer"
    assert 1 <= len(taken) - 1 - taken.index("note") <= max(4, len(taken) // 5)


def test_a_refusals_figure_counts_the_least_thinking(proxy, provider):
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 4_000}}
    agent = Agent(proxy, MESSAGES, caps="max_usd=0.015", tools=False, limit=8_000, extra=thinking)
    needed = agent.ask().error.partition("could need $")[2].partition(". ")[0]
    assert float(needed) > 0.015


def test_one_outsize_request_does_not_end_the_session(proxy, provider):
    provider.always(costly)
    agent = Agent(proxy, CHAT, caps="max_usd=0.5")
    agent.run(fresh_result, turns=20)
    assert_rejected(agent.fork().say("log line " * 10_000).post(), "max_usd")
    assert agent.step(fresh_result).action == "allow"


@pytest.mark.parametrize(("caps", "turns"), [("max_usd=0.5", 30), ("max_turns=4", 3)])
def test_side_calls_leave_enough_for_the_final_answer(proxy, provider, caps, turns):
    provider.always(costly)
    agent = Agent(proxy, CHAT, caps=caps)
    agent.run(fresh_result, turns=turns)
    provider.always(Reply("A title."))
    provider.model.greedy = True
    side = Agent(proxy, CHAT, "Name this.", tools=False, limit=None, session=agent.session)
    assert 402 in [side.post().status for _ in range(6)]
    assert agent.ask().action == "final_answer"


def test_a_tiny_cap_asks_for_a_count_before_it_refuses(proxy, provider):
    answer = Agent(proxy, MESSAGES, "hi", caps="max_tokens=500", tools=False, limit=100).post()
    assert answer.status == 200
    assert provider.requests[0].path.endswith("/count_tokens")
    assert provider.tokens <= 500


def test_a_stored_history_keeps_its_size_when_the_model_changes(proxy, provider):
    provider.always(busy)
    agent = Agent(proxy, RESPONSES, caps="max_tokens=580k", chained=True, model="gpt-4o", limit=100)
    agent.step(lambda call: "word " * 120_000)
    for agent.model in ["gpt-4o", "gpt-4o", "gpt-4o-mini", "gpt-4o", "gpt-4o-mini"]:
        agent.step(fresh_result)
    assert 400_000 < provider.tokens <= 580_000


def test_a_final_answer_that_was_only_an_error_event_can_be_asked_for_again(proxy, provider):
    provider.always(busy)
    agent = Agent(proxy, MESSAGES, caps="timeout=0.1", stream=True)
    agent.step(fresh_result)
    eventually(lambda: proxy.session(agent.session)["seconds"] > 0.1)
    overloaded = sse({"type": "error", "error": {"type": "overloaded_error"}})
    provider.script(Raw([overloaded], content_type="text/event-stream"))
    assert actions([agent.post() for _ in range(3)]) == ["final_answer", "final_answer", "reject"]


def test_a_final_answer_that_never_came_can_be_asked_for_again(proxy, provider):
    provider.always(busy)
    agent = Agent(proxy, CHAT, caps="timeout=0.1")
    agent.step(fresh_result)
    eventually(lambda: proxy.session(agent.session)["seconds"] > 0.1)
    provider.script(Raw([], cut=True))
    assert actions([agent.post(), agent.post(), agent.post()]) == [
        "reject",
        "final_answer",
        "reject",
    ]


@pytest.mark.parametrize("size", [15_000, 30_000, 60_000])
def test_large_results_leave_room_for_a_final_answer_where_nothing_can_count(proxy, provider, size):
    def caching(request):
        known, seen[0] = seen[0] * request.may_call_tools, len(request.raw) // 4
        return replace(busy(request), usage=Usage(seen[0] - known, 200, cache_read=known))

    seen = [0]
    provider.always(caching)
    agent = Agent(proxy, CHAT, "word " * 10_000, caps="max_usd=1")
    answers = agent.run(lambda call: fresh_result(call) + "text " * (size // 5))
    assert answers[-1].action == "final_answer"
    assert 2 / 3 < provider.usd <= 1

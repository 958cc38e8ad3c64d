"""A dollar cap is a ceiling on the provider's own bill, and strands little of the money."""

from functools import partial
from itertools import pairwise

import pytest

from tests.support import (
    APIS,
    CHAT,
    GEMINI,
    MESSAGES,
    MODEL,
    RESPONSES,
    Agent,
    Reply,
    Usage,
    at_once,
    busy,
    fresh_result,
    new_id,
    price_table,
)
from tests.support.checks import actions, assert_rejected, dollars
from tests.support.clients import CLIENTS, claude_code, codex


@pytest.fixture
def half_dollar(shared_proxy, provider):
    provider.model.greedy = True
    provider.always(busy)
    return shared_proxy("--max-usd", "0.50")


@pytest.fixture
def one_dollar(shared_proxy, provider):
    provider.model.greedy = True
    provider.always(busy)
    return shared_proxy("--max-usd", "1")


def spend_it_all(agent):
    answers = agent.run(fresh_result, turns=200)
    assert answers[-1].action in ("final_answer", "reject"), answers[-1]
    return answers


@pytest.mark.parametrize("limit", [1000, 8000, 64_000, None])
def test_one_call_at_a_time_uses_nearly_all_of_the_cap(half_dollar, provider, api, limit, figure):
    agent = Agent(half_dollar, api, limit=limit)
    spend_it_all(agent)
    figure("share of the cap", provider.usd / 0.5)
    assert 0.45 <= provider.usd <= 0.50
    assert half_dollar.session(agent.session)["usd"] == dollars(provider.usd)


@pytest.mark.parametrize("limit", [1000, None])
def test_64_calls_at_once_use_nearly_all_of_the_cap(half_dollar, provider, api, limit, figure):
    provider.always(Reply("Hello there.", delay=0.05))
    session = new_id()
    agents = [Agent(half_dollar, api, f"Task {n}", session=session, limit=limit) for n in range(64)]
    answers = at_once([agent.ask for agent in agents])
    figure("share of the cap", provider.usd / 0.5)
    assert {answer.status for answer in answers} == {200, 402}
    assert 0.45 <= provider.usd <= 0.50
    assert half_dollar.session(session)["usd"] == dollars(provider.usd)


def test_a_new_sessions_first_calls_cannot_race_past_the_cap(one_dollar, provider):
    provider.always(Reply("Hello there.", delay=0.05))
    agent = Agent(one_dollar, MESSAGES, limit=20_000)  # $0.30 a call
    at_once([agent.fork().ask for _ in range(20)])
    assert 0.6 < provider.usd <= 1


def test_the_cap_holds_when_every_byte_is_a_token(half_dollar, provider, api):
    provider.model.bytes_per_token = 1
    Agent(half_dollar, api, limit=500).run(lambda call: new_id() * 300)
    assert 0.25 < provider.usd <= 0.50


def test_the_cap_holds_when_several_choices_multiply_the_output(half_dollar, provider):
    spend_it_all(Agent(half_dollar, CHAT, limit=8000, extra={"n": 8}))
    assert 0.25 < provider.usd <= 0.50


def test_the_cap_holds_when_the_models_output_maximum_is_unknown(one_dollar, provider):
    provider.model.max_output = 128_000  # $1.92 if nothing limits it
    spend_it_all(Agent(one_dollar, CHAT, limit=None))
    assert 0.9 <= provider.usd <= 1
    assert provider.calls[0].limit <= 16_000


def test_an_added_limit_stays_within_the_models_maximum(launch, provider):
    proxy = launch("--max-usd", "0.05", config=price_table("small") + "max_output = 2000\n")
    provider.model.greedy, provider.model.max_output = True, 2000
    provider.always(busy)
    spend_it_all(Agent(proxy, CHAT, model="small", limit=None))
    assert max(call.limit or 0 for call in provider.calls) in range(1, 2001)


def test_only_the_limit_is_edited_to_fit_the_cap(half_dollar, provider, api):
    agent = Agent(half_dollar, api, limit=64_000)
    unedited = agent.fork()
    assert agent.ask().action == "allow"
    unedited.limit = provider.last.limit
    assert unedited.limit < 64_000
    assert provider.last.json == unedited.body()


def test_a_client_that_uses_the_older_limit_field_keeps_it(half_dollar, provider):
    assert Agent(half_dollar, CHAT, limit=None, extra={"max_tokens": 64_000}).ask().status == 200
    assert provider.last.json["max_tokens"] < 64_000


def test_a_wrap_up_note_then_a_final_answer_then_rejection(half_dollar, provider, api, stream):
    agent = Agent(half_dollar, api, stream=stream)
    answers = spend_it_all(agent)
    assert [(a.action, a.reason) for a in answers if a.action != "allow"] == [
        ("note", "max_usd"),
        ("final_answer", "max_usd"),
    ]
    noted = actions(answers).index("note")
    assert 0.35 <= sum(call.usage.usd for call in provider.calls[:noted]) <= 0.43
    assert all(later.extends(earlier) for earlier, later in pairwise(provider.calls))
    assert provider.last.tools_off
    assert "Here is what I did." in answers[-1].text
    assert "LoopGuard" in answers[-1].text

    assert_rejected(agent.say("Go on.").ask(), "max_usd")
    assert len(provider.calls) == len(answers)
    session = half_dollar.session(agent.session)
    assert (session["state"], session["reason"]) == ("stopped", "max_usd")


def test_a_rejection_gives_the_figures_and_the_way_out(half_dollar, api):
    agent = Agent(half_dollar, api, limit=8000)
    spend_it_all(agent)
    message = agent.say("Go on.").ask().error
    assert "$0.50" in message
    assert message.count("$") >= 2  # the cap and the spend
    assert f"loopguard resume {agent.session}" in message
    assert "--max-usd" in message


def test_codex_is_refused_with_a_status_that_it_does_not_retry(half_dollar):
    agent = codex(half_dollar, new_id(), limit=8000)
    spend_it_all(agent)
    assert_rejected(agent.say("Go on.").ask(), "max_usd", status=400)


def test_one_total_covers_every_paid_route_and_free_routes_stay_open(half_dollar, provider):
    session = new_id()
    agents = [Agent(half_dollar, api, session=session) for api in APIS]
    text = {"model": MODEL, "input": "word " * 500}
    others = [
        partial(agents[0].post, text, f"/v1/{x}") for x in ("embeddings", "responses/compact")
    ]
    assert {call().status for call in [*others, *(a.step for a in agents)]} == {200}
    spend_it_all(agents[0])
    assert half_dollar.session(session)["usd"] == dollars(provider.usd)
    assert provider.usd <= 0.5

    paid = provider.usd
    for call in [*others, *(agent.ask for agent in agents)]:
        assert_rejected(call(), "max_usd")
    for api, path in [
        (MESSAGES, "/v1/messages/count_tokens"),
        (RESPONSES, "/v1/responses/input_tokens"),
        (GEMINI, f"/v1beta/models/{MODEL}:countTokens"),
    ]:
        assert Agent(half_dollar, api, session=session).post(path=path).status == 200
    assert half_dollar.http.get(f"{half_dollar.url}/s/{session}/v1/models").status_code == 200
    assert half_dollar.session(session)["usd"] == dollars(paid)
    assert Agent(half_dollar, CHAT).ask().action == "allow"  # another session has its own cap


@pytest.mark.parametrize("client", CLIENTS)
def test_fifty_subagents_draw_on_one_cap(half_dollar, provider, client):
    session = new_id()
    first = client(half_dollar, session).ask()
    children = [client(half_dollar, session, new_id(), prompt=f"Part {n}") for n in range(50)]
    answers = at_once([child.ask for child in children])
    assert {answer.session for answer in answers} == {first.session}
    assert 0.45 <= provider.usd <= 0.50


def test_traffic_like_claude_codes_gets_most_of_a_dollar(one_dollar, provider, figure):
    provider.model.greedy, provider.model.caching = False, True
    provider.model.max_output = 32_000
    system = [
        {"type": "text", "text": "Be careful. " * 7300, "cache_control": {"type": "ephemeral"}}
    ]
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 31_999}}
    provider.model.usual_output = 400
    agent = claude_code(
        one_dollar, new_id(), system=system, limit=32_000, stream=True, extra=thinking
    )
    answers = agent.run(lambda call: fresh_result(call) + " some code" * 200, turns=200)
    figure("share of the cap", provider.usd)
    assert len(agent.sent[0]) > 87_000
    assert {answer.status for answer in answers} == {200}
    assert answers[-1].action == "final_answer"
    assert 2 / 3 <= provider.usd <= 1
    # Each change of the thinking budget costs a cache miss.
    budgets = [call.json.get("thinking") for call in provider.calls]
    assert sum(a != b for a, b in pairwise(budgets)) <= 4, budgets


def test_a_greedy_thinker_stays_under_the_cap(one_dollar, provider):
    provider.model.caching = True
    system = [
        {"type": "text", "text": "Be careful. " * 7300, "cache_control": {"type": "ephemeral"}}
    ]
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 31_999}}
    answers = spend_it_all(Agent(one_dollar, MESSAGES, system=system, limit=32_000, extra=thinking))
    assert {answer.status for answer in answers} == {200}
    assert 2 / 3 <= provider.usd <= 1


@pytest.mark.parametrize("api", [MESSAGES, RESPONSES, GEMINI], ids=repr)
def test_tokens_are_counted_before_a_refusal_on_bytes_alone(half_dollar, provider, api):
    # As many tokens as bytes would cost $0.75. The provider counts a quarter of that.
    assert Agent(half_dollar, api, "word " * 50_000).ask().status == 200
    assert len(provider.calls) == 1
    assert provider.usd <= 0.5


def test_a_request_that_cannot_fit_is_never_sent(half_dollar, provider, api):
    assert_rejected(Agent(half_dollar, api, "word " * 200_000).ask(), "max_usd")
    assert not provider.calls


def test_a_known_history_is_bounded_by_its_usage_and_not_its_bytes(half_dollar, provider):
    # Chat has no route to count tokens. The history grows to $0.54 at a token a byte.
    provider.always(lambda request: Reply(calls=busy(request).calls, usage=Usage(2000, 20)))
    answers = Agent(half_dollar, CHAT).run(lambda call: new_id() * 625, turns=13)
    assert actions(answers) == ["allow"] * 13


UNBOUNDED = {
    "server tool": (RESPONSES, {"tools": [{"type": "web_search"}]}),
    "media by URL": (
        CHAT,
        {
            "messages": [
                {
                    "role": "user",
                    "content": [
                        {"type": "image_url", "image_url": {"url": "http://127.0.0.1/cat.png"}}
                    ],
                }
            ]
        },
    ),
}


@pytest.mark.parametrize("case", UNBOUNDED)
def test_a_call_with_no_bound_passes_unless_the_config_refuses_it(shared_proxy, provider, case):
    api, extra = UNBOUNDED[case]
    strict = shared_proxy("--max-usd", "5", config='[session]\nunbounded = "refuse"\n')
    refused = Agent(strict, api, extra=extra).ask()
    assert (refused.status, refused.action) == (402, "reject")
    assert "unbounded" in refused.error
    assert not provider.calls
    assert Agent(strict, api).ask().status == 200
    assert Agent(shared_proxy("--max-usd", "1"), api, extra=extra).ask().status == 200

"""Which price applies, and what happens when there is none."""

import json

import pytest

from tests.spend.samples import b64, pdf
from tests.support import (
    CHAT,
    MESSAGES,
    RESPONSES,
    Agent,
    Gate,
    Raw,
    Reply,
    Usage,
    busy,
    fresh_result,
    price_table,
    stuck,
)
from tests.support.checks import assert_noted_then_stopped, assert_rejected, dollars

CAPS = "x-loopguard-caps"
CONFIG = f"""
price_date = "2026-08-22T12:00:00Z"
[session]
max_usd = 10
max_tokens = 2_000_000
[prices."gratis"]
input = 0
output = 0
aliases = ["gratis-latest"]
[prices."gpt-4o"]
input = 100
output = 200
{price_table("searcher")}web_search = 10
{price_table("long")}
[prices."long".long_context]
above = 200_000
input = 6
output = 15
"""


@pytest.fixture
def priced(shared_proxy, provider):
    return shared_proxy(config=CONFIG)


def cost(proxy, provider, api, model, reply, **options):
    provider.script(reply)
    agent = Agent(proxy, api, model=model, **options)
    assert agent.post().status == 200
    return proxy.session(agent.session)


def test_a_listed_model_is_priced_from_the_bundled_list(priced, provider):
    reply = Reply("Hi.", usage=Usage(1000, 100))
    session = cost(priced, provider, MESSAGES, "claude-sonnet-4-5", reply)
    assert (session["usd"], session["estimated_usd"]) == (dollars(0.0045), 0)


def test_the_config_overrides_the_list(priced, provider):
    session = cost(priced, provider, CHAT, "gpt-4o", Reply("Hi.", usage=Usage(1000, 100)))
    assert session["usd"] == dollars(0.12)


@pytest.mark.parametrize(("tokens", "usd"), [(200_000, 0.6), (300_000, 1.8)])
def test_a_long_prompt_is_repriced_whole(priced, provider, tokens, usd):
    session = cost(priced, provider, MESSAGES, "long", Reply("Hi.", usage=Usage(tokens)))
    assert session["usd"] == dollars(usd)


def test_the_hold_for_a_long_prompt_uses_the_higher_price(priced, provider):
    provider.model.bytes_per_token = 1
    provider.script(Reply("Hi.", gate=(gate := Gate()), gate_after=1))
    agent = Agent(priced, CHAT, "x" * 300_000, model="long", stream=True)
    with agent.open():
        assert priced.session(agent.session)["held_usd"] >= 1.8
        gate.open()


def test_the_service_tier_in_the_reply_sets_the_price(proxy, provider):
    def usd(tier):
        counts = {"prompt_tokens": 10_000, "completion_tokens": 1000}
        reply = Raw(
            json.dumps({"model": "gpt-5.4", "service_tier": tier, "usage": counts}).encode()
        )
        return cost(proxy, provider, CHAT, "gpt-5.4", reply, prefix="/openai")["usd"]

    assert usd("priority") == dollars(2 * usd("default"))
    assert usd("default") > 0


@pytest.mark.parametrize(
    ("api", "report"),
    [
        (MESSAGES, {"usage": {"server_tool_use": {"web_search_requests": 2}}}),
        (
            RESPONSES,
            {
                "output": [
                    {"type": "web_search_call", "id": f"ws_{n}", "status": "completed"}
                    for n in (1, 2)
                ]
            },
        ),
    ],
)
def test_web_searches_add_their_fee(priced, provider, api, report):
    usage = {"input_tokens": 1000, "output_tokens": 100, **report.get("usage", {})}
    reply = Raw(json.dumps({"model": "searcher", **report, "usage": usage}).encode())
    assert cost(priced, provider, api, "searcher", reply)["usd"] == dollars(0.0245)


def test_a_new_model_of_a_known_family_is_estimated_with_one_warning(priced, provider):
    reply = Reply("Hi.", usage=Usage(1000, 100))
    known = cost(priced, provider, MESSAGES, "claude-opus-5-5", reply)
    new = cost(priced, provider, MESSAGES, "claude-opus-99", reply)
    assert new["usd"] == new["estimated_usd"] >= known["usd"] > 0
    cost(priced, provider, MESSAGES, "claude-opus-99", reply)
    assert len([line for line in priced.output.splitlines() if "claude-opus-99" in line]) == 1


def test_a_stated_cost_of_zero_does_not_get_round_a_cap(priced, provider):
    usage = {"prompt_tokens": 10, "completion_tokens": 1000, "cost": 0}
    provider.always(Raw(json.dumps({"model": "gpt-4o", "usage": usage}).encode()))
    agent = Agent(priced, CHAT, model="gpt-4o", limit=1000, headers={CAPS: "max_usd=0.5"})
    assert 402 in [agent.post().status for _ in range(4)]
    assert 0.2 < priced.session(agent.session)["usd"] <= 0.5


@pytest.mark.parametrize("api", [MESSAGES, CHAT], ids=repr)
def test_a_large_pdf_of_four_pages_passes_under_a_dollar(priced, provider, api):
    data = b64(pdf(4, padding=2_600_000))
    if api is MESSAGES:
        source = {"type": "base64", "media_type": "application/pdf", "data": data}
        part = {"type": "document", "source": source}
    else:
        file = {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{data}"}
        part = {"type": "file", "file": file}
    provider.script(Reply("Read.", usage=Usage(9000, 100)))
    extra = {"messages": [{"role": "user", "content": [part]}]}
    options = {"model": "claude-opus-5", "limit": 4000, "headers": {CAPS: "max_usd=1"}}
    assert Agent(priced, api, extra=extra, **options).ask().status == 200
    assert provider.last.limit == 4000


def test_an_unknown_model_is_refused_under_a_dollar_cap_with_the_fix(priced, provider, api):
    answer = Agent(priced, api, model="zzyzx-9").ask()
    assert_rejected(answer, "unpriced")
    assert '[prices."zzyzx-9"]' in answer.error
    assert "input" in answer.error
    assert not provider.calls


def test_an_unknown_model_passes_without_a_dollar_cap_and_is_marked(proxy, provider, api):
    session = cost(proxy, provider, api, "zzyzx-9", Reply("Hi.", usage=Usage(1000, 100)))
    assert (session["unpriced_calls"], session["input_tokens"]) == (1, 1000)


@pytest.mark.parametrize("path", ["/v1/images/generations", "/v1/batches", "/v1/audio/speech"])
def test_a_route_that_spends_unmetered_is_treated_as_unpriced(priced, proxy, provider, path):
    body = {"model": "zzyzx-9", "prompt": "A cat."}
    assert_rejected(Agent(priced, CHAT).post(body, path), "unpriced")
    assert not provider.requests
    provider.script(Raw(b"{}"))
    agent = Agent(proxy, CHAT)
    assert agent.post(body, path).status == 200
    assert proxy.settled(agent.session)["unpriced_calls"] == 1  # entered after the reply


@pytest.fixture
def spent(priced, provider):
    """An agent whose session has no dollars left."""
    provider.model.greedy = True
    provider.always(busy)
    agent = Agent(priced, CHAT, limit=60_000)
    agent.run(fresh_result, turns=60)
    assert_rejected(agent.say("Go on.").ask(), "max_usd")
    provider.reset()
    return agent


@pytest.mark.parametrize("model", ["gratis", "gratis-latest"])
def test_a_free_model_works_after_the_dollars_are_gone(priced, provider, spent, model):
    before = priced.session(spent.session)["usd"]
    provider.always(stuck)
    assert_noted_then_stopped(
        Agent(priced, CHAT, "New task.", session=spent.session, model=model).run()
    )
    assert priced.session(spent.session)["usd"] == before


def test_a_free_model_still_counts_against_the_token_cap(priced, provider):
    provider.script(Reply("Hi.", usage=Usage(2_000_000)))
    agent = Agent(priced, CHAT, model="gratis")
    agent.ask()
    assert_rejected(agent.say("Go on.").ask(), "max_tokens")


def test_an_upstream_marked_free_needs_no_prices(launch, provider):
    config = f'[upstreams.local]\nurl = "{provider.url}"\nprovider = "free"\n'
    proxy = launch("--max-usd", "0.01", config=config)
    session = cost(proxy, provider, CHAT, "zzyzx-9", Reply("Hi."), prefix="/local")
    assert (session["usd"], session["unpriced_calls"], session["output_tokens"]) == (0, 0, 20)

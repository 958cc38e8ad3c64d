import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from loopguard.config import ConfigError
from loopguard.sessions.controls import NotFound, NotPossible
from loopguard.spend.budgets import Budget
from tests.support import CHAT, MODEL, Agent, Gate, Raw, eventually
from tests.support.checks import assert_rejected, dollars

from .team import (
    Clock,
    budget,
    command,
    costing,
    edit_config,
    far_from_midnight,
    flood,
    new_key,
    settled,
    spend,
    standing,
)


def use_up(proxy, provider):
    """Call in fresh sessions until a refusal, and give that."""
    provider.model.greedy = True
    for _ in range(100):
        if (answer := Agent(proxy, CHAT, limit=16_000).ask()).status != 200:
            return answer
    raise AssertionError("no call was refused")


def test_one_flag_caps_a_day_over_sessions_and_restarts_until_more_is_granted(launch, provider):
    proxy = launch("--daily-usd", "$1", config=far_from_midnight())
    refusal = use_up(proxy, provider)
    assert_rejected(refusal, "budget")
    assert 0.99 <= provider.usd <= 1
    assert "loopguard budgets grant daily" in refusal.error and "$1.00" in refusal.error

    [shown] = json.loads(command(proxy, "budgets", "--json"))  # it needs no config to know them
    assert shown["resets_at"] == standing(proxy, "daily")["resets_at"]
    assert (shown["usd"], shown["held_usd"], shown["max_usd"]) == (dollars(provider.usd), 0, 1)
    assert shown["left_usd"] == dollars(1 - provider.usd)

    proxy.restart(kill=True)
    attempts = []
    http = openai.DefaultHttpxClient(event_hooks={"request": [attempts.append]}, trust_env=False)
    client = openai.OpenAI(base_url=proxy.url + "/v1", api_key="made-up", http_client=http)
    with client, pytest.raises(openai.APIStatusError, match="resets") as raised:
        client.chat.completions.create(model=MODEL, messages=[CHAT.user("Hello. " * 3_000)])
    assert (raised.value.status_code, len(attempts)) == (402, 1)

    assert "$0.50 more" in command(proxy, "budgets", "grant", "Daily", "--usd", "$0.50")
    assert proxy.admin("POST", "/api/budgets/daily/grant", json={"usd": 0.5}).json()["max_usd"] == 2
    use_up(proxy, provider)
    assert 1.99 <= provider.usd <= 2
    assert command(proxy, "budgets").splitlines()[2].split()[:3] == ["daily", "everyone", "day"]
    for words, error, cause in (
        (["weekly", "--usd", "1"], NotFound, "The budgets are: daily"),
        (["daily"], NotPossible, "how much"),
        (["daily", "--tokens", "5k"], NotPossible, "no cap in tokens"),
        (["daily", "--usd", "-1"], ConfigError, "negative"),
    ):
        with pytest.raises(error, match=cause):
            command(proxy, "budgets", "grant", *words)


def test_calls_resume_at_the_zones_midnight_and_a_grant_does_not_carry_over(
    launch, provider, tmp_path
):
    clock = Clock(tmp_path)
    clock.set("2027-02-27T14:59:59.999Z")
    config = budget("day", max_usd=0.4, period="day", timezone="Asia/Tokyo")
    config += budget("month", max_usd=0.8, period="month", timezone="Europe/Berlin")
    proxy = launch(config=config, env=clock.env)
    proxy.admin("POST", "/api/budgets/day/grant", json={"usd": 0.2})
    assert "2027-02-28 00:00" in use_up(proxy, provider).error
    assert standing(proxy, "day")["resets_at"] == "2027-02-27T15:00:00+00:00"
    assert 0.575 <= provider.usd <= 0.6

    clock.set("2027-02-27T15:00:00Z")
    assert [standing(proxy, "day")[name] for name in ("usd", "max_usd")] == [0, 0.4]
    assert "month" in use_up(proxy, provider).error
    assert 0.775 <= provider.usd <= 0.8
    clock.set("2027-02-28T22:59:59.999Z")
    assert_rejected(Agent(proxy, CHAT).ask(), "budget")
    clock.set("2027-02-28T23:00:00Z")
    assert Agent(proxy, CHAT).ask().status == 200


def test_holds_of_calls_that_fail_go_back_to_the_budget(launch, provider):
    proxy = launch(config=budget("all", max_usd=1, period="total"))
    provider.always(Raw(b"{}", 500))
    assert flood([proxy], "made-up", 100, limit=2_000) == [500] * 100
    assert [standing(proxy, "all")[name] for name in ("usd", "held_usd")] == [0, 0]


def test_edits_to_the_config_apply_while_it_runs(launch, provider):
    proxy, gate = launch(), Gate()
    assert spend(proxy, provider, 30).status == 200

    # A new budget starts from the period's spend, and takes a call in flight at its true cost.
    provider.script(costing(3, gate=gate))
    with ThreadPoolExecutor() as pool:
        in_flight = pool.submit(Agent(proxy, CHAT, limit=20_000).ask)
        gate.wait_until_reached()
        edit_config(proxy, budget("all", max_usd=1, period="total"))
        assert spend(proxy, provider, 3).status == 200
        assert standing(proxy, "all")["held_usd"] > 0.30
        gate.open()
    assert in_flight.result().status == 200
    assert settled(proxy, "all")["usd"] == dollars(0.36)

    lowered = budget("all", max_usd=0.36, period="total")
    edit_config(proxy, lowered)
    assert_rejected(spend(proxy, provider, 3), "budget")

    for bad, cause in (
        (lowered.replace("max_usd", "max_uds"), "max_usd"),
        ("[[budgets]\n", "not valid TOML"),
        ("", "is empty"),
    ):
        assert cause in edit_config(proxy, bad, "the old one stays in force")
        assert_rejected(spend(proxy, provider, 3), "budget")

    # What is spent while a budget is out of the config counts once it is back.
    assert "needs a restart" in edit_config(proxy, 'log_format = "json"\n')
    assert spend(proxy, provider, 30).status == 200
    edit_config(proxy, budget("all", max_usd=5, period="total"))
    eventually(lambda: standing(proxy, "all")["usd"] == dollars(0.66))

    new_key(proxy, "platform")
    misspelt = budget("right", team="Platform", max_usd=5) + budget("typo", team="plat", max_usd=5)
    assert "right" not in edit_config(proxy, misspelt, "The budget typo covers no key")


def test_a_used_up_token_budget_closes_the_routes_that_cannot_be_metered(launch, provider):
    def spend_unseen():
        routes = (("/v1/messages/batches", {}), ("/v1/conversations", {"agent_id": "a"}))
        return [Agent(proxy, CHAT).post(body, path).reason for path, body in routes]

    proxy = launch(config=budget("all", max_tokens=50_000, period="total"))
    assert spend_unseen() == [None, None]
    assert_rejected(use_up(proxy, provider), "budget")
    assert spend_unseen() == ["budget", "budget"]
    command(proxy, "budgets", "grant", "all", "--tokens", "10k")
    assert spend_unseen() == [None, None]


@pytest.mark.parametrize("model", ["claude-4-opus-20250514", "anthropic/claude-3-opus"])
def test_a_budget_for_a_model_covers_it_with_its_version_first(model):
    opus = Budget(name="opus", models=["claude-opus-*"], max_usd=1)
    assert opus.covers("", "", "", model)
    assert not opus.covers("", "", "", model.replace("opus", "haiku"))

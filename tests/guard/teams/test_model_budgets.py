"""A budget for a model is charged when that model runs, whichever one the request asked for."""

import pytest

from tests.support import CHAT, MODEL, Agent, price_table
from tests.support.checks import assert_rejected

from .team import budget, costing, settled

BIG = "big-model"


@pytest.fixture
def proxy(launch, provider, database_url):
    provider.model.extra_fields = {"models"}
    big = budget("big", models=[BIG], max_usd=1, period="total")
    everything = budget("all", max_usd=100, period="total")
    return launch(config=big + everything + price_table(BIG), database=database_url)


def spent(proxy):
    return tuple(settled(proxy, name)["usd"] for name in ("big", "all"))


def test_a_fallback_is_held_against_its_budget_and_charged_only_if_it_runs(proxy, provider):
    def ask(answered_by):
        provider.always(costing(60, model=answered_by))
        return Agent(proxy, CHAT, limit=40_000, extra={"models": [BIG]}).ask()

    assert (ask(MODEL).status, spent(proxy)) == (200, (0, 0.6))
    assert (ask(BIG).status, spent(proxy)) == (200, (0.6, 1.2))
    provider.always(lambda request: costing(request.limit * 3 // 2_000, model=BIG))
    answers = (Agent(proxy, CHAT, limit=40_000, extra={"models": [BIG]}).ask() for _ in range(50))
    assert_rejected(next(answer for answer in answers if answer.status != 200), "budget")
    assert spent(proxy)[0] <= 1
    provider.always(costing(60))
    assert Agent(proxy, CHAT, limit=40_000).ask().status == 200


def test_a_model_that_a_router_picks_is_charged_to_its_budget(proxy, provider):
    provider.always(costing(60, model=BIG))
    assert Agent(proxy, CHAT, limit=40_000).ask().status == 200
    assert spent(proxy) == (0.6, 0.6)

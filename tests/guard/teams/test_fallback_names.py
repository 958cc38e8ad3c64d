"""A fallback's budget is charged even if the provider's reply spells the model in another way."""

import pytest

from loopguard.spend.model_names import names_model
from tests.support import CHAT, MODEL, Agent, price_table

from .team import budget, costing, settled

# As named in a request and its budget, and as named in the reply.
SPELLINGS = {
    "anthropic/claude-sonnet-4.6": "anthropic/claude-4.6-sonnet-20260217",
    "claude-3-opus-latest": "claude-3-opus-20240229",
    "claude-sonnet-4-0": "claude-sonnet-4-20250514",
}


@pytest.fixture
def proxy(launch, provider):
    provider.model.extra_fields = {"models"}
    budgets = (
        budget(f"b{n}", models=[name], max_usd=10, period="total")
        for n, name in enumerate(SPELLINGS)
    )
    return launch(config="".join([*budgets, *map(price_table, SPELLINGS)]))


def test_only_the_fallback_that_answered_is_charged_unless_its_name_is_unknown(proxy, provider):
    def cents_after(answered_by):
        provider.always(costing(30, model=answered_by))
        assert Agent(proxy, CHAT, limit=20_000, extra={"models": [*SPELLINGS]}).ask().status == 200
        return [round(100 * settled(proxy, f"b{n}")["usd"]) for n in range(len(SPELLINGS))]

    reordered, dated, unknown = SPELLINGS.values()
    assert cents_after(MODEL + "-20260101") == [0, 0, 0]
    assert cents_after(reordered) == [30, 0, 0]
    assert cents_after(dated) == [30, 30, 0]
    assert cents_after(unknown) == [60, 60, 30]


def test_a_glob_with_a_vendor_matches_the_name_in_openrouters_reply():
    assert names_model(["anthropic/claude-sonnet-*"], "anthropic/claude-4.6-sonnet-20260217")
    assert not names_model(["anthropic/claude-opus-*"], "anthropic/claude-4.6-sonnet-20260217")

"""The policies, as tables: a call and a session go in, and a decision comes out."""

import copy

import pytest

from loopguard import policy
from loopguard.config import Settings
from loopguard.policy.call import Snapshot
from loopguard.policy.decision import action_of
from loopguard.spend.caps import Account
from loopguard.store.records import PeriodTally, Session

from .calls import TOOLS, prepared_call

USD = 10**9
PRICES = {"m": {"input": 5, "output": 25}, "gratis": {"input": 0, "output": 0}}
BUDGET = {"name": "all", "max_usd": 1, "period": "total"}


def decide(caps=None, spent=0, held=0, turns=0, session=None, tally=None, config=None, **call):
    settings = Settings(prices=PRICES, budgets=[BUDGET], **config or {})
    account = Account(started_at=1, usd=int(spent * USD), held_usd=int(held * USD), turns=turns)
    stored = Session("s", "s", account=account, caps=caps or {}, **session or {})
    budgets = [(settings.budgets[0].period_at(2), PeriodTally("all", **tally))] if tally else []
    snapshot = Snapshot(now=2, session=stored, budgets=budgets, side=call.get("side", False))
    before = copy.deepcopy(stored)
    decision = policy.decide(prepared_call(settings, body={"tools": TOOLS}, **call), snapshot)
    assert stored == before, "a policy changed the session"
    return decision


ONE = {"max_usd": USD}
ROLLS = {"rolls": True, "top_rate": 300}
CASES = {
    "no caps": ({}, "Forward", "allow", ""),
    "paused": ({"session": {"ordered": "paused"}}, "Wait", "reject", ""),
    "stopped": ({"session": {"ordered": "stopped"}}, "Reject", "reject", "operator"),
    "a message waits": ({"session": {"steers": ["Hi"]}}, "Forward", "note", "operator"),
    "far from a cap": ({"caps": ONE}, "Forward", "allow", ""),
    "at 80%": ({"caps": ONE, "spent": 0.8}, "Forward", "note", "max_usd"),
    "room for one call": ({"caps": ONE, "spent": 0.986}, "Forward", "final_answer", "max_usd"),
    "spent": ({"caps": ONE, "spent": 1}, "Reject", "reject", "max_usd"),
    "spent, but free": ({"caps": ONE, "spent": 1, "model": "gratis"}, "Forward", "allow", ""),
    "held by others": ({"caps": ONE, "held": 0.99}, "Wait", "reject", ""),
    "no price": ({"caps": ONE, "model": "zzyzx"}, "Reject", "reject", "unpriced"),
    "last turn": ({"caps": {"max_turns": 3}, "turns": 2}, "Forward", "final_answer", "max_turns"),
    "last turn, no final answer at this host": (
        {"caps": {"max_turns": 3}, "turns": 2, "refused": frozenset({"final"})},
        "Respond",
        "reply",
        "max_turns",
    ),
    "budget spent": ({"tally": {"usd": USD}}, "Reject", "reject", "budget"),
    "observed": ({"caps": ONE, "spent": 1, "config": {"observe": True}}, "Forward", "allow", ""),
}


@pytest.mark.parametrize("case", CASES)
def test_decisions(case):
    given, *expected = CASES[case]
    decision = decide(**given)
    assert [type(decision).__name__, *action_of(decision)] == expected


@pytest.mark.parametrize(
    ("given", "lowered", "held_output"),
    [
        ({"limit": 32_000}, False, 32_000),
        ({"limit": 32_000, **ROLLS}, False, 1_200),
        ({"limit": 32_000, "held": 0.5, **ROLLS}, False, 1_200),
        ({"limit": 500, **ROLLS}, False, 500),
        ({"limit": 64_000, **ROLLS}, True, 1_200),
    ],
)
def test_a_limit_is_lowered_only_if_the_call_alone_could_pass_the_cap(given, lowered, held_output):
    decision = decide(ONE, **given)
    assert (decision.limit is not None, decision.hold.output_tokens) == (lowered, held_output)
    assert decision.hold.whole_usd <= USD

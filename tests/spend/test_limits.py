import cProfile
import random

from loopguard.spend.budgets import Budget, BudgetIndex
from loopguard.spend.limits import seconds_until_free, with_call


def test_no_minute_has_more_than_rpm_and_a_caller_who_waits_as_told_gets_through():
    chance = random.Random(1)
    for rpm in (1, 2, 7, 300):
        window, sent, now = [], [], 1e9
        while len(sent) < 4 * rpm + 20:
            now += chance.expovariate(rpm / 20)
            if wait := seconds_until_free(window, rpm, now):
                assert wait <= sent[-rpm] + 62 - now
                now += wait
                assert seconds_until_free(window, rpm, now) == 0
            window = with_call(window, now)
            sent.append(now)
        assert len(window) <= 61
        assert all(late - early >= 60 for early, late in zip(sent, sent[rpm:], strict=False))


def test_the_index_finds_what_a_search_of_every_budget_would():
    teams, keys = (None, "Red", "blue"), (None, "Ann", "k1", "*")
    budgets = [Budget(name=f"{t}{k}", team=t, key=k, max_usd=1) for t in teams for k in keys]
    index = BudgetIndex(budgets)
    for caller in (("", "", ""), ("red", "k1", "ann"), ("BLUE", "k2", ""), ("green", "k1", "k1")):
        assert index.of(*caller) == [budget for budget in budgets if budget.covers(*caller, "")]


def test_finding_a_callers_budgets_takes_as_many_steps_among_a_thousand():
    def steps(people):
        index = BudgetIndex(Budget(name=f"b{n}", key=f"p{n}", max_usd=1) for n in range(people))
        with cProfile.Profile() as profile:
            assert [budget.name for budget in index.of("red", "k", "p0")] == ["b0"]
        return sum(entry.callcount for entry in profile.getstats())

    assert steps(1_000) == steps(1)

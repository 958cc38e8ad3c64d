from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from loopguard.spend.budgets import BUDGETS, Budget, published
from loopguard.spend.periods import period_bounds


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("period", "zone", "start", "end"),
    [
        ("day", "Asia/Tokyo", "2027-02-10 15:00", "2027-02-11 15:00"),
        ("month", "Europe/Berlin", "2027-01-31 23:00", "2027-02-28 23:00"),
        ("month", "UTC", "2028-02-01 00:00", "2028-03-01 00:00"),
        ("month", "America/New_York", "2026-12-01 05:00", "2027-01-01 05:00"),
        ("week", "UTC", "2026-12-28 00:00", "2027-01-04 00:00"),
        ("hour", "Asia/Kathmandu", "2027-01-01 10:15", "2027-01-01 11:15"),
        # Clock changes: a short day, a long one, a repeated hour, and a day with no midnight.
        ("day", "Europe/Berlin", "2027-03-27 23:00", "2027-03-28 22:00"),
        ("day", "Europe/Berlin", "2026-10-24 22:00", "2026-10-25 23:00"),
        ("hour", "Europe/Berlin", "2026-10-25 01:00", "2026-10-25 02:00"),
        ("day", "America/Santiago", "2024-09-08 04:00", "2024-09-09 03:00"),
        ("day", "America/Havana", "2024-11-03 04:00", "2024-11-04 05:00"),
    ],
)
def test_a_period_follows_its_zones_calendar(period, zone, start, end):
    start, end = at(start), at(end)
    for moment in (start, (start + end) / 2, end - 0.001):
        assert period_bounds(period, zone, moment) == (start, end)
    assert period_bounds(period, zone, end)[0] == end
    assert period_bounds(period, zone, start - 0.001)[1] == start


@pytest.mark.parametrize(
    ("glob", "model", "covered"),
    [
        ("gpt-4o", "gpt-4o-2024-08-06", True),
        ("gpt-4o", "openai/GPT-4o:nitro", True),
        ("gpt-4o", "gpt-4o-mini", False),
        ("gpt-4.1", "gpt-4.1", True),
        ("gpt-4", "gpt-4.1", False),
        ("openai/*", "openai/gpt-4o", True),
        ("claude-opus-*", "us.anthropic.claude-opus-4-1-20250805-v1:0", True),
        ("claude-opus-4-1", "us.anthropic.claude-opus-4-1-20250805-v1:0", True),
        ("claude-opus-4-1", "claude-opus-4-1@20250805", True),
        ("claude-opus-*", "claude-haiku-4-5", False),
        ("gemini-2.5-pro", "models/gemini-2.5-pro", True),
        ("gpt-4o, o3", "o3", True),
        ("gpt-4o", "", True),
    ],
)
def test_a_budget_knows_its_models_by_any_of_their_names(glob, model, covered):
    assert Budget(name="b", max_usd=1, models=glob).covers("", "", "", model) is covered


def test_a_budget_is_read_as_people_write_it_and_the_same_by_another_replica():
    budget = Budget(name=" b ", max_usd="$1.5k", period="Daily", timezone="america/new york")
    assert (budget.usd_cap, budget.period, budget.timezone) == (
        1500 * 10**9,
        "day",
        "America/New_York",
    )
    [copy] = published(BUDGETS.dump_json((budget,)).decode())
    assert (copy.usd_cap, copy.period_at(1e9).id) == (budget.usd_cap, budget.period_at(1e9).id)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"max_usd": None}, "needs max_usd or max_tokens"),
        ({"timezone": "Berlin"}, "did you mean 'Europe/Berlin'"),
        ({"period": "fortnight"}, "'hour', 'day'"),
        ({"name": "two\nlines"}, "printable"),
        ({"team": ""}, "1 to 100"),
    ],
)
def test_a_bad_budget_names_the_cause(fields, cause):
    with pytest.raises(ValidationError, match=cause):
        Budget(**{"name": "b", "max_usd": 1} | fields)

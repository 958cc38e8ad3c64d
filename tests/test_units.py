"""Money, counts and durations as people write them."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from loopguard import units
from loopguard.units import NANO, parse_count, parse_duration, parse_moment, parse_usd


@pytest.mark.parametrize(
    ("parse", "value", "spellings"),
    [
        (parse_usd, 5 * NANO, [5, 5.0, "5", "$5", "$ 5.00", "5$", "US$5", " 5 USD ", "5 dollars"]),
        (parse_usd, 1200 * NANO, ["$1,200", "1 200", "1\xa0200", "1_200", "1.2k", "$1.2K", "12e2"]),
        (parse_usd, NANO // 10, [0.1, ".1", "+0.10"]),
        (parse_usd, 1, [1e-9, "0.0000000001"]),
        (parse_usd, 0, [0, "$0"]),
        (parse_count, 15_000, [15_000, 15e3, "15k", "15 K", "15,000", "15 thousand tokens"]),
        (parse_count, 2_500_000, ["2.5M", "2.5 million", "2_500_000", "2 500 000"]),
        (parse_duration, 5400, [5400, "5400", "90m", "1.5h", "1h30m", "1 Hour, 30 mins", "5,400s"]),
        (parse_duration, 0.25, [0.25, "250ms"]),
        (parse_duration, 14 * 86400, ["2w", "14 days"]),
    ],
)
def test_every_spelling_reads_the_same(parse, value, spellings):
    assert [parse(spelling) for spelling in spellings] == [value] * len(spellings)


@pytest.mark.parametrize(
    ("parse", "cause", "values"),
    [
        (parse_usd, "is negative", [-1, "-5", "$-5"]),
        (parse_usd, "write dollars", ["", "€5", "five", True, None, float("nan"), float("inf")]),
        (parse_usd, "write dollars", ["1,50", "0,500", "+0,500", "1.200,50", "5 5"]),
        (parse_usd, "too large", ["2b", "9" * 400]),
        (parse_count, "two things", ["15.000"]),
        (parse_count, "whole number", [1.5, "1.0005k", "$5", "1e19", -1]),
        (parse_duration, "write a duration", ["", "soon", "1h30", "1:30", "-5m", "2 months", True]),
        (parse_duration, "write a duration", ["1,5h", "0,500h"]),
        (parse_duration, "too long", ["9" * 400, "1e99d"]),
    ],
)
def test_what_is_unclear_is_refused_with_its_value(parse, cause, values):
    for value in values:
        with pytest.raises(ValueError, match=cause) as refusal:
            parse(value)
        assert repr(value) in str(refusal.value)


def test_a_moment_is_a_date_in_a_zone_or_a_distance_from_now():
    noon, berlin = datetime(2027, 6, 30, 12, tzinfo=UTC).timestamp(), ZoneInfo("Europe/Berlin")
    assert parse_moment("2027-06-30", 0, zone=berlin) == noon - 14 * 3600
    assert parse_moment("2027-06-30t12:00z", 0, zone=berlin) == noon
    assert parse_moment("7d", noon) == noon - 7 * 86400
    assert parse_moment("7d", noon, future=True) == noon + 7 * 86400
    for text in ("2027-02-30", "30/06/2027", "yesterday"):
        with pytest.raises(ValueError, match="2027-06-30"):
            parse_moment(text, noon)


def test_small_amounts_keep_enough_digits_to_be_told_apart():
    amounts = [0, 1_000, 450_000, 4_500_000, NANO // 2, 5 * NANO, 1_234_567_000_000]
    shown = ["$0.00", "$0.000001", "$0.00045", "$0.0045", "$0.50", "$5.00", "$1,234.57"]
    assert list(map(units.format_usd, amounts)) == shown


def test_a_duration_shows_its_two_largest_units():
    shown = list(map(units.format_duration, [0, 2.54, 59.6, 5400, 7200, 90_061]))
    assert shown == ["0s", "2.5s", "1m", "1h30m", "2h", "1d1h"]

"""Money, counts and durations as people write them, and as we show them.

Money is an integer number of nanodollars everywhere inside LoopGuard.
"""

import re
from datetime import datetime, tzinfo
from decimal import ROUND_CEILING, Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field

NANO = 10**9
# Sums of such amounts still fit a 64-bit column.
LARGEST = 10**18
_MAX_SECONDS = 300 * 365 * 86400

_NUMBER = r"(?:\d{1,3}(?:[,_ ]\d{3})+|\d+(?:_\d+)*)(?:\.\d*)?(?:e[+-]?\d{1,2})?|\.\d+"
_AMOUNT = re.compile(rf"\+?({_NUMBER})\s*(k|m|b|thousand|million|billion)?")
# "0,500" is a half to some and five hundred to others.
_DECIMAL_COMMA = re.compile(r"0\d*,")
_SCALES = {
    "k": 10**3,
    "thousand": 10**3,
    "m": 10**6,
    "million": 10**6,
    "b": 10**9,
    "billion": 10**9,
}
_CURRENCY = re.compile(r"^(?:us\$|\$|usd)\s*|\s*(?:\$|usd|dollars?)$")
_SPAN = re.compile(rf"({_NUMBER})\s*([a-z]*)[\s,]*")
_SECONDS = {
    name: seconds
    for seconds, names in (
        (0.001, "ms"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (604800, "w week weeks"),
    )
    for name in names.split()
}


def _digits(text: str) -> Decimal:
    return Decimal(re.sub("[,_ ]", "", text))


def _plain(value: object) -> str:
    return " ".join(str(value).lower().split())


def _amount(text: str, original: object, expected: str) -> Decimal:
    match = _AMOUNT.fullmatch(text)
    if not match or _DECIMAL_COMMA.match(match[1]):
        problem = "is negative" if text.startswith("-") else "is not understood"
        raise ValueError(f"{original!r} {problem}: write {expected}")
    return _digits(match[1]) * _SCALES.get(match[2], 1)


def parse_dollars(value: object) -> Decimal:
    """Read 5, "$5", "0.50 USD" or "$1,200"."""
    dollars = _amount(_CURRENCY.sub("", _plain(value)), value, "dollars, such as 5 or $0.50")
    if dollars * NANO > LARGEST:
        raise ValueError(f"{value!r} is too large: the most is a billion dollars")
    return dollars


def parse_usd(value: object) -> int:
    """Read dollars, and give nanodollars."""
    return nanodollars(parse_dollars(value))


def parse_count(value: object) -> int:
    """Read 200, "15k", "2M" or "2,000,000"."""
    expected = "a whole number, such as 200, 15k or 2M"
    text = re.sub(r"\s*(?:tokens?|turns?)$", "", _plain(value))
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):  # "15.000" is fifteen thousand to some
        raise ValueError(f"{value!r} could mean two things: write {expected}")
    count = _amount(text, value, expected)
    if count != count.to_integral_value() or count > LARGEST:
        raise ValueError(f"{value!r} is not a usable count: write {expected}")
    return int(count)


def parse_duration(value: object) -> float:
    """Read "2h", "1h 30m", "90 minutes" or a bare number of seconds."""
    text = _plain(value)
    spans = _SPAN.findall(text)
    if len(spans) == 1 and not spans[0][1]:
        spans = [(spans[0][0], "s")]
    unclear = any(unit not in _SECONDS or _DECIMAL_COMMA.match(number) for number, unit in spans)
    if not spans or unclear or _SPAN.sub("", text):
        raise ValueError(f"{value!r} is not understood: write a duration, such as 90s, 30m or 2h")
    seconds = sum(float(_digits(number)) * _SECONDS[unit] for number, unit in spans)
    if seconds > _MAX_SECONDS:
        raise ValueError(f"{value!r} is too long: the most is 300 years")
    return seconds


def parse_moment(
    text: str, now: float, *, future: bool = False, zone: tzinfo | None = None
) -> float:
    """Read a date or time such as "2027-06-30", or a distance from now such as "7d"."""
    try:
        if re.match(r"\s*\d{4}-?\d\d-?\d\d", text):
            moment = datetime.fromisoformat(text.strip().upper())
            return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
        return now + parse_duration(text) * (1 if future else -1)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is not understood: write a time like 7d or 2027-06-30"
        ) from None


def nanodollars(dollars: Decimal) -> int:
    return int((dollars * NANO).to_integral_value(ROUND_CEILING))


def format_usd(nano: int) -> str:
    """Cents from a dollar up; below that, enough digits to tell small amounts apart."""
    places = 2 if abs(nano) >= NANO else 4 if abs(nano) >= NANO // 1000 else 6
    whole, _, fraction = f"{Decimal(nano) / NANO:,.{places}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0').ljust(2, '0')}"


def format_dollars(dollars: float) -> str:
    """For an amount that has come through JSON."""
    return format_usd(round(dollars * NANO))


def counted(count: int, noun: str) -> str:
    """Such as "1 call" or "1,200 calls"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def format_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    rest, parts = round(seconds), []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, rest = divmod(rest, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts[:2])


Dollars = Annotated[Decimal, BeforeValidator(parse_dollars)]
Count = Annotated[int, BeforeValidator(parse_count)]
Duration = Annotated[float, BeforeValidator(parse_duration)]
PositiveDuration = Annotated[Duration, Field(gt=0)]

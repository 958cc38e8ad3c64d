"""Any text is an amount that the ledger can hold and we can show, or is refused by name."""

from fuzz.choices import Choices
from loopguard import units

WORDS = [*"0159.,_ $+-ekmbhdsw:T٣", "000", "9" * 40, "9" * 400, "e99", "usd", "2027-06-30", "inf"]
READERS = [
    (units.parse_usd, units.format_usd),
    (units.parse_count, str),
    (units.parse_duration, units.format_duration),
    (lambda text: abs(units.parse_moment(text, 2e9)), str),
]


def check(data: bytes) -> None:
    text = Choices(data).text(WORDS)
    for parse, show in READERS:
        try:
            value = parse(text)
        except ValueError as error:
            assert repr(text) in str(error)
        else:
            assert 0 <= value <= units.LARGEST
            show(value)

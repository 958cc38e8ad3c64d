"""Finds what a model wrote in the raw bytes of a stream's events, without decoding their JSON.

A quote inside a JSON string is escaped, so a pattern that begins with `"key":` matches only a key.
"""

import functools
import re
from itertools import groupby
from operator import itemgetter
from typing import Literal, get_args

OutputKind = Literal["text", "thinking", "arguments"]
Output = list[tuple[OutputKind, bytes]]

STRING = r'"(?:[^"\\]++|\\.)*+"'
# An object up to its end or its first inner object.
FLAT_OBJECT = rf'\{{(?:[^"{{}}]++|{STRING})*+'
_OBJECT = r"\{"
for _ in range(8):  # levels of nesting; of a deeper object only the start is matched
    _OBJECT = rf'\{{(?:[^"{{}}]++|{STRING}|{_OBJECT})*+\}}?'
_CAPTURES = {"<string>": r'"((?:[^"\\]++|\\.)++)"', "<object>": f"({_OBJECT})"}


def runs(output: Output) -> list[tuple[OutputKind, list[bytes]]]:
    """Group the pieces of output that follow each other and are of one kind."""
    return [(kind, list(map(itemgetter(1), run))) for kind, run in groupby(output, itemgetter(0))]


class OutputPattern:
    """One regular expression, joined from alternatives for each kind of output.

    Each alternative has one `<string>` or `<object>`, which stands for the output, and no other
    group. `": ` matches a key's end with any spacing. What `skip` matches is passed over.
    """

    def __init__(self, skip: tuple[str, ...] = (), **by_kind: tuple[str, ...]) -> None:
        kinds: dict[str, OutputKind] = {kind: kind for kind in get_args(OutputKind)}
        self._kinds = [kinds[kind] for kind, patterns in by_kind.items() for _ in patterns]
        alternatives = [*skip, *(pattern for patterns in by_kind.values() for pattern in patterns)]
        source = "|".join(alternatives).replace('": ', r'"\s*:\s*') or "(?!)"
        for placeholder, capture in _CAPTURES.items():
            source = source.replace(placeholder, capture)
        self._source = source.encode()

    @functools.cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        return re.compile(self._source)  # slow, and most processes meet only one or two APIs

    def find(self, events: bytes) -> Output:
        """Return the output in whole events, in order and still JSON-escaped."""
        return [
            (self._kinds[group - 1], match[group])
            for match in self._pattern.finditer(events)
            if (group := match.lastindex)
        ]

"""Find the counters that a script puts in its messages: "Step 7 of 200", "9 turns left".

A clause is a counter if it has a unit and nothing but words of counting. "Now do step 7" has a
verb of its own, so it is an instruction.
"""

import re

from loopguard.loops import vocabulary as known
from loopguard.loops.prints import encode

_CLAUSE = re.compile(r"(?:[^.!?;,\n()\[\]|]|(?<=\d)[.,](?=\d))++")
_NUMBER = re.compile(r"\d[\d.,]*+")
_DIGIT = re.compile(rb"\d")
_EDGE = 200  # a counter opens or closes a message


def without_counters(text: str) -> str:
    if len(text) <= 2 * _EDGE:
        return _CLAUSE.sub(_masked, text)
    # Cut between lines, so that a longer number does not move the cut.
    first, _, rest = text.partition("\n")
    middle, _, last = rest.rpartition("\n")
    first, last = (without_counters(end) if len(end) <= _EDGE else end for end in (first, last))
    return f"{first}\n{middle}\n{last}"


def only_counts(text: str) -> bool:
    """Whether a message with a counter says nothing else, but to go on."""
    if len(text) > _EDGE:
        return False
    found = _words(text)
    # A bare "step 7" may be a person's choice.
    return len(found) > 1 and (known.COUNTING | known.GOING_ON).issuperset(found)


def counts_effort(line: bytes) -> bool:
    return not known.COUNTED.isdisjoint(known.words(line)) and bool(_DIGIT.search(line))


def _masked(match: re.Match[str]) -> str:
    clause = match[0]
    if not _NUMBER.search(clause):
        return clause
    found = _words(clause)
    counts = known.COUNTING.issuperset(found) and not known.COUNTED.isdisjoint(found)
    return _NUMBER.sub("#", clause) if counts else clause


def _words(text: str) -> list[bytes]:
    return known.words(encode(_NUMBER.sub(" ", text)))

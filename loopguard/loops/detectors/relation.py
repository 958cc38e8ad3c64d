"""How a call stands to the different calls that got the same answer before it."""

from itertools import groupby
from typing import Literal

from loopguard.loops.fingerprints import CallFingerprint, Flag
from loopguard.loops.history import SeenCall

_SHORT_CALL = 8  # terms


def relation(
    mark: CallFingerprint, alike: list[SeenCall]
) -> Literal["number", "item", "reworded", "unrelated"]:
    """A batch takes one operation from item to item. A stuck agent rewords and goes back.

    `alike` is newest first, and not empty.
    """
    last = alike[0].mark
    terms = set(mark.terms)
    added, dropped = terms.difference(last.terms), set(last.terms) - terms
    is_fresh = added.difference(*(seen.mark.terms for seen in alike[:12]))
    if is_fresh and not _goes_back(alike):
        if mark.template == last.template and mark.subject == last.subject:
            return "number"
        names_another = mark.subject and mark.subject != last.subject
        if names_another and mark.tool == last.tool and not mark.flags & Flag.COMMAND:
            return "item"
        if any(seen.mark.operation == mark.operation for seen in alike):
            return "item"
        if len(added) == len(dropped) == 1 and _swaps_an_item(mark, dropped, alike):
            return "item"
    # Edits to one file have many words in common without being one edit.
    likeness = 0.7 if mark.flags & Flag.WRITE and not mark.flags & Flag.FAILED else 0.4
    for seen in alike[:4]:
        shared = len(terms.intersection(seen.mark.terms))
        if seen.mark.tool == mark.tool and shared >= likeness * len(terms.union(seen.mark.terms)):
            return "reworded"
    return "unrelated"


def _swaps_an_item(mark: CallFingerprint, dropped: set[int], alike: list[SeenCall]) -> bool:
    """Whether the one word that changed is in the place that always changes."""
    last = alike[0].mark
    if mark.tool != last.tool:
        return False
    before = next((seen.mark for seen in alike if seen.mark.call != last.call), None)
    if before and dropped.intersection(before.terms):
        return False
    if not mark.flags & Flag.FAILED:
        return True
    if mark.flags & Flag.WRITE and mark.subject == last.subject:
        return False  # guesses at one edit
    return len(mark.terms) <= _SHORT_CALL or mark.result != last.result


def _goes_back(alike: list[SeenCall]) -> bool:
    """Whether a call was made again after others. A batch may retry an item, but then moves on."""
    calls = [call for call, _ in groupby(seen.mark.call for seen in alike[:12])]
    return len(set(calls)) < len(calls)

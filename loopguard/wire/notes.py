"""Notes, and the items they are tied to. A note goes back into every request with its item."""

from typing import Literal

import msgspec
from xxhash import xxh3_64_intdigest

from loopguard.wire.api import ConversationApi
from loopguard.wire.body import Body, loads, obj
from loopguard.wire.request import Request

# "withdrawn" takes back a request for a final answer that the model never gave.
NoteKind = Literal["loop", "wrap_up", "final", "steer", "withdrawn"]


class Anchor(msgspec.Struct, frozen=True, array_like=True):
    """Finds an item again: by its tool-call ids if it has any, else by all that precedes it."""

    key: bytes
    answers: bytes
    calls: bytes
    position: int  # counted from the conversation's start
    chain: int
    place: int

    @property
    def lookup(self) -> int:
        return lookup_key(self.answers or self.key)


class Note(msgspec.Struct, frozen=True, array_like=True):
    anchor: Anchor
    kind: NoteKind
    text: str


def lookup_key(identity: bytes) -> int:
    return xxh3_64_intdigest(identity) >> 1  # fits a signed column


def lookup_keys(request: Request) -> set[int]:
    """Under which keys any note for this request's items is stored."""
    return {lookup_key(m.answers or m.key) for m in request.marks if m.role != "system"}


def anchor_at_end(request: Request) -> Anchor | None:
    """Where a new note goes, or None if this request cannot take one."""
    index = request.last_spoken()
    if index is None or not isinstance(request.api, ConversationApi):
        return None
    mark = request.marks[index]
    place = request.api.note_place(obj(loads(request.items[index])))
    if place is None or mark.calls:  # nothing may come between a call and its result
        return None
    calls = request.calls_before(index) if mark.answers else b""
    position = index - request.start
    return Anchor(mark.key, mark.answers, calls, position, request.chain(index + 1), place)


def locate(request: Request, anchor: Anchor, *, foreign: bool = False) -> int | None:
    """The index of the anchor's item. One from a `foreign` session must match beyond doubt."""
    marks, index = request.marks, anchor.position + request.start
    in_place = index < len(marks) and marks[index].key == anchor.key
    if in_place and request.chain(index + 1) == anchor.chain:
        return index
    if anchor.answers:
        for index, mark in enumerate(marks):
            # Short ids recur, so there the result has to be the same as well.
            if (
                mark.answers == anchor.answers
                and (mark.unique or (mark.key == anchor.key and not foreign and not in_place))
                and (not foreign or mark.key == anchor.key)
                and request.calls_before(index) == anchor.calls
            ):
                return index
    return None


def place(request: Request, notes: list[Note]) -> list[tuple[int, Note]]:
    """The notes whose items this request holds, oldest first, each with its item's index."""
    placed: list[tuple[int, Note]] = []
    for note in notes:
        if note.kind == "withdrawn":
            placed = [(i, n) for i, n in placed if (n.kind, n.anchor) != ("final", note.anchor)]
        elif (index := locate(request, note.anchor)) is not None:
            placed.append((index, note))
    return placed


def was_answered(request: Request, index: int) -> bool:
    """Whether the model has replied since the item at `index`."""
    return any(mark.role == "assistant" for mark in request.marks[index + 1 :])


def insert(request: Request, body: Body, placed: list[tuple[int, Note]]) -> None:
    """Write notes, oldest first, into the body's history after their items."""
    api = request.api
    if not placed:
        return
    by_item: dict[int, list[Note]] = {}
    for index, note in placed:
        by_item.setdefault(index, []).append(note)
    items = list(request.items)
    for index in sorted(by_item, reverse=True):
        # Each goes directly after the item, so the newest is written first.
        for note in reversed(by_item[index]):
            written = api.with_note(
                items[index], note.anchor.place, note.text, request.options.model
            )
            items[index : index + 1] = written
    api.set_history(body, items)

"""Notes, and the items they are tied to. A note goes back into every request with its item."""

from typing import Literal

import msgspec
from msgspec import Raw
from xxhash import xxh3_64_intdigest

from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.body import Body, loads, obj
from loopguard.wire.request import Request

# A "withdrawn" note removes earlier ones at its anchor. Its text names their kind; "" is "final".
NoteKind = Literal["loop", "wrap_up", "go_on", "final", "steer", "withdrawn"]


class Anchor(msgspec.Struct, frozen=True, array_like=True):
    """Finds an item again: by its tool-call ids if it has any, else by all that precedes it."""

    key: bytes  # these two are from the item's digest
    answers: bytes
    calls: bytes  # a hash of the calls that it answers
    position: int  # counted from the conversation's start
    chain: int  # a hash of the conversation up to and with the item
    place: int  # where in the item the note goes; see `ConversationApi.note_place`
    outline: int = 0  # of what precedes it, if it has no ids

    @property
    def lookup(self) -> int:
        return lookup_key(self.answers or self.key)


class Note(msgspec.Struct, frozen=True, array_like=True):
    anchor: Anchor
    kind: NoteKind
    text: str
    thread: str = ""


def lookup_key(identity: bytes) -> int:
    return xxh3_64_intdigest(identity) >> 1  # fits a signed column


def lookup_keys(request: Request) -> set[int]:
    """Return the keys under which notes for this request's items would be stored."""
    return {lookup_key(m.answers or m.key) for m in request.digests if m.role != "system"}


def _place(request: Request, index: int) -> int | None:
    """Return where a note goes in or after an item, or None if the provider would refuse it."""
    if request.digests[index].calls or not isinstance(request.api, ConversationApi):
        return None  # nothing may come between a call and its result
    earlier = request.last_spoken(index)
    before = {} if earlier is None else obj(loads(request.items[earlier]))
    return request.api.note_place(obj(loads(request.items[index])), before)


def had_no_place(request: Request, end: int) -> bool:
    """Whether the earlier request that ended before item `end` could not take a note."""
    index = request.last_spoken(end)
    return index is not None and _place(request, index) is None


def anchor_at_end(request: Request) -> Anchor | None:
    """Return where a new note goes, or None if this request cannot take one."""
    index = request.last_spoken()
    if index is None or request.options.side or (place := _place(request, index)) is None:
        return None
    digest = request.digests[index]
    calls = request.calls_before(index) if digest.answers else b""
    position = index - request.start
    outline = request.outline(index + 1) if digest.is_result and not digest.answers else 0
    return Anchor(
        digest.key, digest.answers, calls, position, request.chain(index + 1), place, outline
    )


def locate(request: Request, note: Note, thread: str) -> int | None:
    """Return the index of the item that a note of this request's own session follows."""
    anchor, digests = note.anchor, request.digests
    if (index := _in_place(request, anchor)) is not None:
        return index
    if not anchor.answers:
        return _by_outline(request, anchor) if anchor.outline and note.thread == thread else None
    matches = _by_ids(request, anchor)
    if not matches:
        return None
    if digests[matches[0]].unique:
        return matches[0]
    # Short ids recur, in other threads and further on in this one.
    if note.thread != thread:
        return None
    if (index := anchor.position + request.start) in matches:
        return index
    return matches[0] if len(matches) == 1 and digests[matches[0]].key == anchor.key else None


def locate_foreign(request: Request, note: Note) -> int | None:
    """Like `locate`, for another session's note, which needs a stricter match."""
    anchor, digests = note.anchor, request.digests
    index = _in_place(request, anchor)
    if index is None:
        alike = (i for i in _by_ids(request, anchor) if digests[i].key == anchor.key)
        return next((i for i in alike if digests[i].unique), None)
    # Unrelated sessions can share a history with no random id. Only a loop note fits them all.
    return index if note.kind == "loop" or any(m.unique for m in digests[: index + 1]) else None


def _at_position(request: Request, anchor: Anchor) -> int | None:
    """Return the item's index, if it is still at the same position."""
    index = anchor.position + request.start
    return (
        index if index < len(request.digests) and request.digests[index].key == anchor.key else None
    )


def _in_place(request: Request, anchor: Anchor) -> int | None:
    """Return the item's index, if the whole conversation up to it is unchanged."""
    index = _at_position(request, anchor)
    return index if index is not None and request.chain(index + 1) == anchor.chain else None


def _by_outline(request: Request, anchor: Anchor) -> int | None:
    """Like `_in_place`, but the client may have blanked out earlier results."""
    index = _at_position(request, anchor)
    return index if index is not None and request.outline(index + 1) == anchor.outline else None


def _by_ids(request: Request, anchor: Anchor) -> list[int]:
    """Return the items that answer the same calls as the anchor's did."""
    answering = (i for i, digest in enumerate(request.digests) if digest.answers == anchor.answers)
    return [i for i in answering if anchor.answers and request.calls_before(i) == anchor.calls]


def place(request: Request, notes: list[Note], thread: str) -> list[tuple[int, Note]]:
    """Return the notes whose items this request holds, oldest first, each with its item's index."""
    placed: list[tuple[int, Note]] = []
    for note in notes:
        if note.kind == "withdrawn":
            withdrawn = (note.text or "final", note.anchor)
            placed = [(i, n) for i, n in placed if (n.kind, n.anchor) != withdrawn]
        elif (index := locate(request, note, thread)) is not None:
            placed.append((index, note))
    return placed


def was_answered(request: Request, index: int) -> bool:
    """Whether the model has replied since the item at `index`."""
    return any(digest.role == "assistant" for digest in request.digests[index + 1 :])


def insert(request: Request, body: Body, placed: list[tuple[int, Note]]) -> None:
    """Write notes, oldest first, into the body's history, and repair replies that we edited."""
    api, model = request.api, request.options.model
    changed: dict[int, list[Raw]] = {}
    for index, extras in request.extras:
        if extras.edited:
            repaired = api.repair(request.items, index)
            changed |= {at: [] if item is None else [item] for at, item in repaired.items()}
    # Each goes directly after its item, so the newest is written first.
    for index, note in reversed(placed):
        written = changed.get(index) or [request.items[index]]
        changed[index] = (
            api.with_note(written[0], note.anchor.place, note.text, model) + written[1:]
        )
    if changed:
        items = list(request.items)
        for index in sorted(changed, reverse=True):
            items[index : index + 1] = changed[index]
        api.set_history(body, items)

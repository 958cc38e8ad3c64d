"""Puts the notes that are due into the request, after the old ones that go back into it."""

from msgspec.structs import replace

from loopguard.policy.call import PreparedCall, Snapshot
from loopguard.policy.decision import Forward
from loopguard.wire import notes
from loopguard.wire.notes import Note

_TOKENS_AROUND_NOTE = 64


def attach(call: PreparedCall, snapshot: Snapshot, so_far: Forward) -> Forward:
    request = call.request
    if request is None or not (so_far.due or so_far.placed):
        return so_far
    placed, withdrawn = list(so_far.placed), []
    if so_far.stop is None and not snapshot.side:
        # A person may have let the thread go on before the model gave its final answer.
        for index, note in so_far.placed:
            if note.kind == "final" and not notes.was_answered(request, index):
                placed.remove((index, note))
                if note.thread == call.row.thread:
                    withdrawn.append(note)

    if "old_notes" in call.refused:
        placed = []
    elif "notes" in call.refused:
        placed = [(index, note) for index, note in placed if notes.was_answered(request, index)]
    takes_notes = so_far.due and "notes" not in call.refused
    anchor = notes.anchor_at_end(request) if takes_notes else None
    if anchor is None:
        return replace(so_far, due=(), placed=placed, withdrawn=tuple(withdrawn))
    index = anchor.position + request.start
    # A retry gets the note that the first try got, and not a second one.
    sent = {note.kind for at, note in placed if at == index and note.kind != "steer"}
    added = tuple(
        (due, Note(anchor, due.kind, due.text, call.row.thread))
        for due in so_far.due
        if due.kind not in sent
    )
    placed += [(index, note) for _, note in added]
    return replace(so_far, placed=placed, added=added, withdrawn=tuple(withdrawn))


def max_tokens(so_far: Forward, first_item: int) -> int:
    """The most tokens that notes add to the request, from an item on."""
    if not (so_far.placed or so_far.due):
        return 0
    texts = [note.text for index, note in so_far.placed if index >= first_item]
    texts += [due.text for due in so_far.due]
    return sum(len(text.encode(errors="replace")) + _TOKENS_AROUND_NOTE for text in texts)

"""Finds notes for a request by its items alone: for forks, and for token counts."""

import contextlib

from loopguard.guard.services import Services
from loopguard.store.ledger import LedgerDown
from loopguard.store.records import Caller, NoteRow
from loopguard.store.unit_of_work import UnitOfWork, decode_note
from loopguard.wire import notes
from loopguard.wire.notes import Note
from loopguard.wire.request import Request


async def inherited(
    services: Services, request: Request, caller: Caller, answered_only: bool = True
) -> list[Note]:
    """The notes that the model saw in this history, from the one session that had the most."""
    keys = notes.lookup_keys(request)

    def look_up(work: UnitOfWork) -> list[NoteRow]:
        return work.notes_for(keys, caller.key_id)

    rows: list[NoteRow] = []
    with contextlib.suppress(LedgerDown):
        rows = await services.ledger.run(look_up)
    by_session: dict[str, list[Note]] = {}
    for row in sorted(rows, key=lambda row: row.number):
        note = decode_note(row.body)
        index = notes.locate_foreign(request, note)
        if index is not None and (not answered_only or notes.was_answered(request, index)):
            by_session.setdefault(row.session_id, []).append(note)
    return max(by_session.values(), key=len, default=[])


async def for_count(
    services: Services, request: Request, caller: Caller, session: str
) -> list[tuple[int, Note]]:
    def own(work: UnitOfWork) -> list[Note] | None:
        found = work.find_session(session, caller)
        return work.notes(found) if found else None

    known = None
    with contextlib.suppress(LedgerDown):
        known = await services.ledger.run(own) if session else None
    if known is None:
        known = await inherited(services, request, caller, answered_only=False)
    return notes.place(request, known, thread="")

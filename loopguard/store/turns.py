"""Reads the calls from which a thread's state is rebuilt."""

import sqlalchemy as sa

from loopguard.store import tables
from loopguard.store.records import Call

_COLUMN = tables.calls.c


def find(connection: sa.Connection, call_id: str) -> Call | None:
    row = connection.execute(sa.select(tables.calls).where(_COLUMN.id == call_id)).first()
    return Call(*row) if row else None


def in_thread_of(connection: sa.Connection, call: Call, last_id: str, limit: int) -> list[Call]:
    """The latest calls of this call's thread, up to and including `last_id`."""
    query = sa.select(tables.calls).where(
        _COLUMN.session_id == call.session_id,
        _COLUMN.thread == call.thread,
        _COLUMN.id <= last_id,
    )
    return [
        Call(*row) for row in connection.execute(query.order_by(_COLUMN.id.desc()).limit(limit))
    ]

"""Removes old detail, and keeps what it added up to.

Sessions and notes stay until they are forgotten: a session that is resumed needs its notes.
"""

import time
from typing import Any, get_args

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from loopguard.store import spending, tables
from loopguard.store.database import Database
from loopguard.store.records import id_at
from loopguard.store.unit_of_work import Prefetch, UnitOfWork

# Small enough that the ledger's writer never waits long.
_CHUNK = 1_000
_SESSIONS_PER_CHUNK = 50
# Longer than a delivery is retried. Only an alert with no webhook to go to gets this old.
_UNSENT_SECONDS = 2 * 86400


def prune_calls(database: Database, before: float) -> int:
    """Fold one chunk of old calls into the totals. Returns how many."""
    call = tables.calls.c
    # By its end too: a settlement that is repeated must find its call, or it would count twice.
    ended = (call.state != "held") & (call.ended_at < before)
    old = sa.select(call.id).where(call.id < id_at(before), ended)
    with database.write() as connection:
        chunk = old.order_by(call.id).limit(_CHUNK).with_for_update(skip_locked=True)
        ids = connection.scalars(chunk).all()
        if not ids:
            return 0
        paid = spending.calls_as_totals().where(call.id.in_(ids), call.state != "void").subquery()
        _add_to_totals(connection, paid)
        connection.execute(tables.calls.delete().where(call.id.in_(ids)))
    return len(ids)


def _add_to_totals(connection: sa.Connection, rows: sa.Subquery) -> None:
    groups = get_args(spending.Dimension)
    sums = spending.summed(rows, groups).order_by(*rows.c[groups])  # against deadlocks
    insert: Any = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(
        tables.totals
    )
    added = {name: tables.totals.c[name] + insert.excluded[name] for name in spending.MEASURES}
    upsert = insert.on_conflict_do_update(index_elements=tables.totals.primary_key, set_=added)
    if summed := [dict(row) for row in connection.execute(sums).mappings()]:
        connection.execute(upsert, summed)


def forget(work: UnitOfWork, session_ids: list[str]) -> None:
    """Remove sessions that the work has locked. Their spend stays, and belongs to no session."""
    connection, call, total = work.connection, tables.calls.c, tables.totals.c
    work.drop_sessions(session_ids)
    theirs = call.session_id.in_(session_ids)
    # An estimate becomes final: there is no session left for a correction to go to.
    state = sa.case((call.state == "provisional", "settled"), else_=call.state)
    blank = tables.calls.update().values(session_id="", thread="", phase="", memo=b"", state=state)
    connection.execute(blank.where(theirs))
    pruned = total.session_id.in_(session_ids)
    rest = (column for column in total if column is not total.session_id)
    nobodys = sa.select(sa.literal_column("''").label("session_id"), *rest).where(pruned)
    _add_to_totals(connection, nobodys.subquery())
    for table in (tables.totals, tables.notes, tables.events, tables.approvals):
        connection.execute(table.delete().where(table.c.session_id.in_(session_ids)))
    connection.execute(tables.sessions.delete().where(tables.sessions.c.id.in_(session_ids)))


def unlink(connection: sa.Connection, session_id: str) -> None:
    """Remove the hashes that lead to a session's calls now, and not when they are old."""
    calls = sa.select(tables.calls.c.id).where(tables.calls.c.session_id == session_id)
    connection.execute(tables.links.delete().where(tables.links.c.call_id.in_(calls)))


def forget_idle(work: UnitOfWork, before: float) -> int:
    """Forget one chunk of the sessions that nothing has happened in since a moment."""
    column = tables.sessions.c
    calling = sa.select(tables.calls.c.session_id).where(spending.HELD)
    idle = sa.select(column.id).where(column.updated_at < before, column.id.not_in(calling))
    ids = tuple(work.connection.scalars(idle.limit(_SESSIONS_PER_CHUNK)))
    work.load([Prefetch(ids)])
    locked = filter(None, map(work.session, ids))
    still_idle = [session.id for session in locked if session.updated_at < before]
    if still_idle:
        forget(work, still_idle)
    return len(still_idle)


def prune_rest(database: Database, before: float) -> int:
    """Remove one chunk each of old links, events, approvals and alerts. Returns how many."""
    removed, oldest, approval = 0, id_at(before), tables.approvals.c
    for table, expired in (
        (tables.links, tables.links.c.call_id < oldest),
        (tables.events, tables.events.c.id < oldest),
        (tables.approvals, (approval.id < oldest) & (approval.state != "pending")),
        (tables.outbox, tables.outbox.c.id < id_at(time.time() - _UNSENT_SECONDS)),
    ):
        key = list(table.primary_key)
        with database.read() as connection:  # the search holds no lock
            old = connection.execute(sa.select(*key).where(expired).limit(_CHUNK)).all()
        if old:
            match = [column == sa.bindparam("old_" + column.name) for column in key]
            values = [
                {"old_" + name: value for name, value in row._asdict().items()} for row in old
            ]
            with database.write() as connection:
                connection.execute(table.delete().where(*match, expired), values)
            removed += len(old)
    return removed

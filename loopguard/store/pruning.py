"""Removes old detail, and keeps what it added up to.

Sessions and notes stay: any session may be resumed, and must then get its notes back.
"""

import time

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from loopguard.store import spending, tables
from loopguard.store.database import Database
from loopguard.store.records import id_at

# Small enough that the ledger's writer never waits long.
_CHUNK = 1_000
# Longer than a delivery is retried. Only an alert with no webhook to go to gets this old.
_UNSENT_SECONDS = 2 * 86400


def prune_calls(database: Database, before: float) -> int:
    """Fold one chunk of old calls into the totals. Gives how many."""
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
        sums = spending.summed(paid, ("at", "session_id", "model", "team", "key_id"))
        sums = sums.order_by(*paid.c["at", "session_id", "model"])  # against deadlocks
        insert = (postgresql if database.shared else sqlite).insert(tables.totals)
        added = {name: tables.totals.c[name] + insert.excluded[name] for name in spending.MEASURES}
        upsert = insert.on_conflict_do_update(index_elements=tables.totals.primary_key, set_=added)
        if rows := [dict(row) for row in connection.execute(sums).mappings()]:
            connection.execute(upsert, rows)
        connection.execute(tables.calls.delete().where(call.id.in_(ids)))
    return len(ids)


def prune_rest(database: Database, before: float) -> int:
    """Remove one chunk each of old links, events, approvals and alerts. Gives how many."""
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

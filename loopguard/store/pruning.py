"""Removes old detail, and keeps what it added up to.

Sessions and notes stay: any session may be resumed, and must then get its notes back.
"""

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from loopguard.store import spending, tables
from loopguard.store.database import Database
from loopguard.store.records import id_at

# Small enough that the ledger's writer never waits long.
_CHUNK = 1_000


def prune_calls(database: Database, before: float) -> int:
    """Fold one chunk of old calls into the totals. Gives how many."""
    call = tables.calls.c
    old = sa.select(call.id).where(call.id < id_at(before), call.state != "held")
    with database.write() as connection:
        chunk = old.order_by(call.id).limit(_CHUNK).with_for_update(skip_locked=True)
        ids = connection.scalars(chunk).all()
        if not ids:
            return 0
        paid = spending.calls_as_totals().where(call.id.in_(ids), call.state != "void").subquery()
        sums = spending.summed(paid, ("at", "session_id", "model", "team", "key_id"))
        insert = (postgresql if database.shared else sqlite).insert(tables.totals)
        added = {name: tables.totals.c[name] + insert.excluded[name] for name in spending.MEASURES}
        upsert = insert.on_conflict_do_update(index_elements=tables.totals.primary_key, set_=added)
        if rows := [dict(row) for row in connection.execute(sums).mappings()]:
            connection.execute(upsert, rows)
        connection.execute(tables.calls.delete().where(call.id.in_(ids)))
    return len(ids)


def prune_rest(database: Database, before: float) -> int:
    """Remove one chunk each of old links, events and approvals. Gives how many."""
    removed = 0
    for age in (tables.links.c.call_id, tables.events.c.id, tables.approvals.c.id):
        key = list(age.table.primary_key)
        with database.read() as connection:  # the search holds no lock
            old = connection.execute(sa.select(*key).where(age < id_at(before)).limit(_CHUNK)).all()
        if old:
            match = [column == sa.bindparam("old_" + column.name) for column in key]
            values = [
                {"old_" + name: value for name, value in row._asdict().items()} for row in old
            ]
            with database.write() as connection:
                connection.execute(age.table.delete().where(*match, age < id_at(before)), values)
            removed += len(old)
    return removed

"""The audit log. Entries are only ever added."""

import sqlalchemy as sa
from msgspec.structs import asdict

from loopguard.store import tables
from loopguard.store.records import AuditEntry


def add(connection: sa.Connection, entry: AuditEntry) -> None:
    connection.execute(tables.audit.insert(), asdict(entry))


def latest(connection: sa.Connection, most: int, before: str = "") -> list[AuditEntry]:
    """The newest first. `before` is the id of the last entry of the page before."""
    column = tables.audit.c
    query = sa.select(tables.audit).order_by(column.id.desc()).limit(most)
    rows = connection.execute(query.where(column.id < before) if before else query)
    return [AuditEntry(*row) for row in rows]

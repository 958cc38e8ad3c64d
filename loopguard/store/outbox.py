"""Alerts that have not been delivered yet. One replica at a time leases each."""

import sqlalchemy as sa

from loopguard.store import tables
from loopguard.store.records import OutboxMessage

MAX_DELAY_SECONDS = 3600
# If its replica dies while sending, a message falls due again after this.
_LEASE_SECONDS = 30
_COLUMN = tables.outbox.c


def claim(connection: sa.Connection, now: float) -> OutboxMessage | None:
    """Lease the oldest message that is due, and return it as it was before."""
    # A time beyond the longest delay was set by a clock that has been put back since.
    waits = (_COLUMN.due_at > now) & (_COLUMN.due_at < now + 2 * MAX_DELAY_SECONDS)
    due = sa.select(tables.outbox).where(~waits).order_by(_COLUMN.id).limit(1)
    row = connection.execute(due.with_for_update(skip_locked=True)).first()
    if row is None:
        return None
    leased = tables.outbox.update().where(_COLUMN.id == row.id)
    connection.execute(leased.values(attempts=row.attempts + 1, due_at=now + _LEASE_SECONDS))
    return OutboxMessage(*row)


def postpone(connection: sa.Connection, message_id: str, due_at: float) -> None:
    connection.execute(tables.outbox.update().where(_COLUMN.id == message_id).values(due_at=due_at))


def remove(connection: sa.Connection, message_id: str) -> None:
    connection.execute(tables.outbox.delete().where(_COLUMN.id == message_id))

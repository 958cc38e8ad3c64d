"""Alerts that have not been delivered yet. One replica at a time leases each.

An alert is stored once, with no channel, in the transaction that causes it. `distribute` then
gives each channel a row of its own, so that one that fails is retried alone.
"""

from collections.abc import Sequence

import sqlalchemy as sa

from loopguard.store import tables
from loopguard.store.records import OutboxMessage

WEBHOOK = "webhook"
MAX_DELAY_SECONDS = 3600
# If its replica dies while sending, a message falls due again after this.
_LEASE_SECONDS = 30
_MAX_BATCH = 1000
_COLUMN = tables.outbox.c


def distribute(connection: sa.Connection, channels: Sequence[str], now: float) -> None:
    """Replace each new alert with a row for each channel. The webhook's keeps the alert's id."""
    alerts = _select(connection, _COLUMN.channel == "", _MAX_BATCH)
    if not alerts or not channels:
        return
    remove(connection, alerts)
    rows = [
        {
            "id": alert.id if channel == WEBHOOK else f"{alert.id}-{channel}",
            "payload": alert.payload,
            "attempts": 0,
            "due_at": now,
            "channel": channel,
        }
        for alert in alerts
        for channel in channels
    ]
    connection.execute(tables.outbox.insert(), rows)


def due(
    connection: sa.Connection, channel: str, now: float, most: int = _MAX_BATCH
) -> list[OutboxMessage]:
    """List a channel's messages that are due, the oldest first, and lock them."""
    # A time beyond the longest delay was set by a clock that has been put back since.
    waits = (_COLUMN.due_at > now) & (_COLUMN.due_at < now + 2 * MAX_DELAY_SECONDS)
    return _select(connection, (_COLUMN.channel == channel) & ~waits, most)


def lease(connection: sa.Connection, messages: list[OutboxMessage], now: float) -> None:
    """Count an attempt, and keep other replicas from these messages while it lasts."""
    leased = tables.outbox.update().where(_among(messages))
    connection.execute(leased.values(attempts=_COLUMN.attempts + 1, due_at=now + _LEASE_SECONDS))


def postpone(connection: sa.Connection, messages: list[OutboxMessage], due_at: float) -> None:
    connection.execute(tables.outbox.update().where(_among(messages)).values(due_at=due_at))


def remove(connection: sa.Connection, messages: list[OutboxMessage]) -> None:
    connection.execute(tables.outbox.delete().where(_among(messages)))


def _among(messages: list[OutboxMessage]) -> sa.ColumnElement[bool]:
    return _COLUMN.id.in_([message.id for message in messages])


def _select(
    connection: sa.Connection, condition: sa.ColumnElement[bool], most: int
) -> list[OutboxMessage]:
    query = sa.select(tables.outbox).where(condition).order_by(_COLUMN.id).limit(most)
    rows = connection.execute(query.with_for_update(skip_locked=True))
    return [OutboxMessage(*row) for row in rows]

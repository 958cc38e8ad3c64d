"""How many sessions, calls and approvals are in each state, for the metrics."""

import sqlalchemy as sa

from loopguard.store import tables
from loopguard.store.spending import HELD

_SESSION = tables.sessions.c


def _count(
    connection: sa.Connection, rows: sa.FromClause, *terms: sa.ColumnElement[bool] | sa.TextClause
) -> int:
    return connection.scalar(sa.select(sa.func.count()).select_from(rows).where(*terms)) or 0


def active_sessions(connection: sa.Connection, since: float) -> int:
    lately = sa.select(_SESSION.id).where(_SESSION.state == "active", _SESSION.updated_at > since)
    in_flight = sa.select(tables.calls.c.session_id).where(HELD)
    return _count(connection, sa.union(lately, in_flight).subquery())


def paused_sessions(connection: sa.Connection, since: float) -> int:
    paused = _SESSION.state == "paused"
    return _count(connection, tables.sessions, paused, _SESSION.updated_at > since)


def held_calls(connection: sa.Connection) -> int:
    return _count(connection, tables.calls, HELD)


def pending_approvals(connection: sa.Connection) -> int:
    return _count(connection, tables.approvals, tables.approvals.c.state == "pending")

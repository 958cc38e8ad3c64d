"""Tool calls that wait for a person. Decide one only while its session's row is locked."""

from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import asdict

from loopguard.store import tables
from loopguard.store.records import Approval

_COLUMN = tables.approvals.c
_PENDING = sa.select(tables.approvals).where(_COLUMN.state == "pending").order_by(_COLUMN.id)


class Waiting(NamedTuple):
    """A pending approval without its calls, which can be long."""

    id: str
    session_id: str
    replica: str
    hung_up_at: float


def add(connection: sa.Connection, approval: Approval) -> None:
    connection.execute(tables.approvals.insert(), asdict(approval))


def find(connection: sa.Connection, approval_id: str) -> Approval | None:
    row = connection.execute(sa.select(tables.approvals).where(_COLUMN.id == approval_id)).first()
    return Approval(*row) if row else None


def pending(connection: sa.Connection, session_id: str | None = None) -> list[Approval]:
    query = _PENDING if session_id is None else _PENDING.where(_COLUMN.session_id == session_id)
    return [Approval(*row) for row in connection.execute(query)]


def waiting(connection: sa.Connection, session_id: str = "") -> list[Waiting]:
    query = sa.select(*_COLUMN[Waiting._fields]).where(_COLUMN.state == "pending")
    if session_id:
        query = query.where(_COLUMN.session_id == session_id)
    return [Waiting(*row) for row in connection.execute(query.order_by(_COLUMN.id))]


def take_over(connection: sa.Connection, approval_id: str, replica: str) -> None:
    """Record that an agent is waiting for the decision at this replica."""
    approval = tables.approvals.update().where(_COLUMN.id == approval_id)
    connection.execute(approval.values(replica=replica, hung_up_at=0))


def mark_hung_up(connection: sa.Connection, approval_id: str, replica: str, now: float) -> None:
    """Record that the agent has left, unless its retry has reached another replica already."""
    approval = tables.approvals.update().where(_COLUMN.id == approval_id)
    connection.execute(approval.where(_COLUMN.replica == replica).values(hung_up_at=now))


def awaited_at(
    connection: sa.Connection, session_id: str, digest: str, moment: float
) -> Approval | None:
    """The approval of these calls that was still open at a moment, whatever it is now."""
    query = sa.select(tables.approvals).where(
        _COLUMN.state.in_(("pending", "approved", "denied")),  # the index begins with the state
        _COLUMN.session_id == session_id,
        _COLUMN.digest == digest,
        _COLUMN.expires_at >= moment,
    )
    row = connection.execute(query.order_by(_COLUMN.id.desc())).first()
    return Approval(*row) if row else None


def close(connection: sa.Connection, approval: Approval, now: float) -> None:
    """Store the decision, and erase the arguments, which were kept only to be shown."""
    approval.calls, approval.expires_at = "[]", now
    decided = tables.approvals.update().where(_COLUMN.id == approval.id)
    connection.execute(decided.values(asdict(approval)))

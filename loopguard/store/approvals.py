"""Tool calls that wait for a person. Change one only while its session's row is locked."""

import sqlalchemy as sa
from msgspec.structs import asdict

from loopguard.store import tables
from loopguard.store.records import Approval

_COLUMN = tables.approvals.c


def add(connection: sa.Connection, approval: Approval) -> None:
    connection.execute(tables.approvals.insert(), asdict(approval))


def find(connection: sa.Connection, approval_id: str) -> Approval | None:
    row = connection.execute(sa.select(tables.approvals).where(_COLUMN.id == approval_id)).first()
    return Approval(*row) if row else None


def pending(connection: sa.Connection, session_id: str | None = None) -> list[Approval]:
    query = sa.select(tables.approvals).where(_COLUMN.state == "pending").order_by(_COLUMN.id)
    if session_id is not None:
        query = query.where(_COLUMN.session_id == session_id)
    return [Approval(*row) for row in connection.execute(query)]


def waiting(connection: sa.Connection, session_id: str = "") -> list[tuple[str, str]]:
    """The id and session of each pending one, without its calls, which can be long."""
    query = sa.select(_COLUMN.id, _COLUMN.session_id).where(_COLUMN.state == "pending")
    if session_id:
        query = query.where(_COLUMN.session_id == session_id)
    return [(row.id, row.session_id) for row in connection.execute(query.order_by(_COLUMN.id))]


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

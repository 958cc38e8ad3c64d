"""The ledger's tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_AMOUNTS = "usd input_tokens cache_read_tokens cache_write_tokens output_tokens"


def _create(name: str, key: str, *groups: tuple[Any, str], **options: Any) -> None:
    columns = [
        sa.Column(
            column, kind, nullable=False, primary_key=column in key.split(), autoincrement=False
        )
        for kind, names in groups
        for column in names.split()
    ]
    op.create_table(name, *columns, **options)


def upgrade() -> None:
    text, big, small, real = sa.Text, sa.BigInteger, sa.Integer, sa.Double
    _create(
        "sessions",
        "id",
        (text, "id name team state"),
        (real, "updated_at"),
        (big, "usd"),
        (text, "body"),
    )
    _create(
        "calls",
        "id",
        (text, "id session_id thread phase team key_id replica upstream api periods"),
        (text, "model state action reason unbounded"),
        (real, "started_at ended_at"),
        (big, _AMOUNTS),
        (small, "status estimated unpriced"),
        (sa.LargeBinary, "memo"),
    )
    _create(
        "totals",
        "at session_id model",
        (big, "at"),
        (text, "session_id model team key_id"),
        (big, f"calls {_AMOUNTS} estimated_usd unpriced_calls unpriced_tokens"),
    )
    _create("links", "scope key", (big, "scope key"), (text, "call_id"), sqlite_with_rowid=False)
    _create(
        "notes",
        "session_id number",
        (text, "session_id"),
        (small, "number"),
        (text, "owner"),
        (big, "lookup"),
        (sa.LargeBinary, "body"),
    )
    _create(
        "events",
        "id",
        (text, "id"),
        (real, "at"),
        (text, "session_id thread call_id kind reason text details"),
    )
    _create(
        "periods",
        "id",
        (text, "id"),
        (big, "usd tokens held_usd held_tokens granted_usd granted_tokens"),
        (small, "alerted"),
    )
    _create("keys", "id", (text, "id hash team name"), (real, "created_at expires_at revoked_at"))
    _create("replicas", "id", (text, "id machine budgets"), (big, "pid beat lease"))
    _create("outbox", "id", (text, "id payload"), (small, "attempts"), (real, "due_at"))
    _create(
        "approvals",
        "id",
        (text, "id session_id digest rule tool preview calls state reason"),
        (real, "created_at expires_at"),
    )
    held = sa.text("state = 'held'")
    op.create_index("calls_held", "calls", ["replica"], sqlite_where=held, postgresql_where=held)
    op.create_index("calls_by_session", "calls", ["session_id", "id"])
    op.create_index("sessions_by_update", "sessions", ["updated_at"])
    halted = sa.text("state != 'active'")
    only_halted: dict[str, Any] = {"sqlite_where": halted, "postgresql_where": halted}
    op.create_index("sessions_halted", "sessions", ["state", "updated_at"], **only_halted)
    op.create_index("notes_by_item", "notes", ["lookup"])
    op.create_index("events_by_session", "events", ["session_id", "id"])
    op.create_index("keys_by_hash", "keys", ["hash"], unique=True)
    op.create_index("approvals_by_state", "approvals", ["state", "session_id"])

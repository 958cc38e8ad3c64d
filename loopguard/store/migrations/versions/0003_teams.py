"""Tags, limits on keys, budgets in the ledger, users and the audit log."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_GROUPS = "session_id model team key_id"
_SUMS = (
    "calls usd input_tokens cache_read_tokens cache_write_tokens output_tokens estimated_usd "
    "unpriced_calls unpriced_tokens"
)


def _columns(kind: Any, names: str, **options: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False, **options) for name in names.split()]


def _key(kind: Any, names: str) -> list[sa.Column[Any]]:
    return _columns(kind, names, primary_key=True, autoincrement=False)


def upgrade() -> None:
    op.add_column("calls", *_columns(sa.Text, "tags", server_default=""))
    for column in (
        *_columns(sa.Text, "models tags", server_default=""),
        *_columns(sa.Integer, "rpm max_parallel", server_default="0"),
    ):
        op.add_column("keys", column)
    _widen_totals()
    op.create_table(
        "settings",
        *_key(sa.Text, "kind name"),
        *_columns(sa.Text, "body key_id"),
        *_columns(sa.BigInteger, "revision"),
    )
    op.create_table("rates", *_key(sa.Text, "id"), *_columns(sa.Text, "recent"))
    op.create_table(
        "users",
        *_key(sa.Text, "id"),
        *_columns(sa.Text, "name role team hash salt"),
        *_columns(sa.Double, "created_at"),
    )
    op.create_index("users_by_hash", "users", ["hash"], unique=True)
    op.create_table(
        "audit",
        *_key(sa.Text, "id"),
        *_columns(sa.Double, "at"),
        *_columns(sa.Text, "actor action target team details"),
    )


def _widen_totals() -> None:
    """Add the team, key and tags to the primary key. SQLite can only do so in a new table."""
    op.rename_table("totals", "old_totals")
    op.create_table(
        "totals",
        *_key(sa.BigInteger, "at"),
        *_key(sa.Text, f"{_GROUPS} tags"),
        *_columns(sa.BigInteger, _SUMS),
    )
    copied = ", ".join(f"at {_GROUPS} {_SUMS}".split())
    op.execute(f"INSERT INTO totals ({copied}, tags) SELECT {copied}, '' FROM old_totals")
    op.drop_table("old_totals")

"""Columns for filtering sessions, for rolling holds, and for the state of budgets and approvals."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_CHUNK = 2_000
_STOPS = "('stop', 'final_answer', 'reply')"


def _add(table: str, kind: Any, names: str) -> None:
    default = "" if kind is sa.Text else "0"
    for name in names.split():
        op.add_column(table, sa.Column(name, kind, nullable=False, server_default=default))


def upgrade() -> None:
    _add("sessions", sa.Text, "client model title project run")
    _add("sessions", sa.Double, "started_at")
    _add("sessions", sa.Integer, "stops")
    _add("calls", sa.BigInteger, "margin_usd margin_tokens")
    _add("periods", sa.BigInteger, "needed_usd needed_tokens backfills")
    _add("approvals", sa.Text, "replica")
    _add("approvals", sa.Double, "hung_up_at")
    _add("outbox", sa.Text, "channel")
    runs = sa.text("run != ''")
    op.create_index(
        "sessions_runs", "sessions", ["updated_at"], sqlite_where=runs, postgresql_where=runs
    )
    op.create_table(
        "revoked_tokens",
        sa.Column("id", sa.Text, primary_key=True, autoincrement=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    _fill_sessions(op.get_bind())


def _fill_sessions(connection: sa.Connection) -> None:
    """Copy into the new columns what each session's body and events say."""
    stops = f"SELECT session_id, count(*) FROM events WHERE kind IN {_STOPS} GROUP BY session_id"
    stop_counts = {row[0]: row[1] for row in connection.execute(sa.text(stops))}
    page = sa.text(f"SELECT id, body FROM sessions WHERE id > :id ORDER BY id LIMIT {_CHUNK}")
    update = sa.text(
        "UPDATE sessions SET client = :client, model = :model, started_at = :started_at, "
        "stops = :stops, body = :body WHERE id = :id"
    )
    last_id = ""
    while rows := connection.execute(page, {"id": last_id}).all():
        values = []
        for session_id, text in rows:
            body = json.loads(text)
            halted = body.get("state", "active") != "active"
            body["stops"] = stop_counts.get(session_id, 1 if halted else 0)
            body["last_call_at"] = body.get("updated_at", 0)
            values.append(
                {
                    "id": session_id,
                    "client": body.get("client", ""),
                    "model": body.get("model", ""),
                    "started_at": body.get("account", {}).get("started_at", 0),
                    "stops": body["stops"],
                    "body": json.dumps(body),
                }
            )
        connection.execute(update, values)
        last_id = rows[-1].id

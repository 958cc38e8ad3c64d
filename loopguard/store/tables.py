"""The schema. It changes only with a migration. Money is nanodollars; times are Unix seconds."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()


def _columns(kind: Any, names: str, *, fixed: bool = False) -> list[Column[Any]]:
    """`fixed` columns are left out of updates, which spares their indexes."""
    return [Column(name, kind, nullable=False, info={"fixed": fixed}) for name in names.split()]


def _added(kind: Any, names: str) -> list[Column[Any]]:
    """Columns that a migration added, which needed a default for the rows already there."""
    default = "" if kind is Text else "0"
    return [Column(name, kind, nullable=False, server_default=default) for name in names.split()]


def _id(name: str = "id", kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


_AMOUNTS = "usd input_tokens cache_read_tokens cache_write_tokens output_tokens"

# `body` is a `records.Session`. The other columns repeat what lists are sorted and filtered by.
sessions = Table(
    "sessions",
    metadata,
    _id(),
    *_columns(Text, "name team", fixed=True),
    *_columns(Text, "state"),
    *_columns(Double, "updated_at"),
    *_columns(BigInteger, "usd"),
    *_columns(Text, "body"),
    *_added(Text, "client model title project run"),
    *_added(Double, "started_at"),
    *_added(Integer, "stops"),
    Index("sessions_by_update", "updated_at"),
    Index(
        "sessions_runs",
        "updated_at",
        sqlite_where=text("run != ''"),
        postgresql_where=text("run != ''"),
    ),
    Index(
        "sessions_halted",
        "state",
        "updated_at",
        sqlite_where=text("state != 'active'"),
        postgresql_where=text("state != 'active'"),
    ),
)

# Ids begin with the time, so the primary key serves ranges of time too.
calls = Table(
    "calls",
    metadata,
    _id(),
    *_columns(Text, "session_id thread phase team key_id replica upstream api", fixed=True),
    *_columns(Text, "periods model state action reason unbounded"),
    *_columns(Double, "started_at ended_at"),
    *_columns(BigInteger, _AMOUNTS),
    *_columns(Integer, "status estimated unpriced"),
    *_columns(LargeBinary, "memo"),
    *_added(BigInteger, "margin_usd margin_tokens"),
    *_added(Text, "tags"),
    Index("calls_by_session", "session_id", "id"),
    Index(
        "calls_held",
        "replica",
        sqlite_where=text("state = 'held'"),
        postgresql_where=text("state = 'held'"),
    ),
)

# What pruned calls add up to, by the quarter hour, so that days are right in every zone.
totals = Table(
    "totals",
    metadata,
    _id("at", BigInteger),
    _id("session_id"),
    _id("model"),
    _id("team"),
    _id("key_id"),
    _id("tags"),
    *_columns(BigInteger, f"calls {_AMOUNTS} estimated_usd unpriced_calls unpriced_tokens"),
)

# From a hash of how a turn can be continued, to that turn.
links = Table(
    "links",
    metadata,
    _id("scope", BigInteger),
    _id("key", BigInteger),
    *_columns(Text, "call_id"),
    sqlite_with_rowid=False,
)

notes = Table(
    "notes",
    metadata,
    _id("session_id"),
    _id("number", Integer),
    *_columns(Text, "owner"),
    *_columns(BigInteger, "lookup"),
    *_columns(LargeBinary, "body"),
    Index("notes_by_item", "lookup"),
)

events = Table(
    "events",
    metadata,
    _id(),
    *_columns(Double, "at"),
    *_columns(Text, "session_id thread call_id kind reason text details"),
    Index("events_by_session", "session_id", "id"),
)

periods = Table(
    "periods",
    metadata,
    _id(),
    *_columns(BigInteger, "usd tokens held_usd held_tokens granted_usd granted_tokens"),
    *_columns(Integer, "alerted"),
    *_added(BigInteger, "needed_usd needed_tokens backfills"),
)

keys = Table(
    "keys",
    metadata,
    _id(),
    *_columns(Text, "hash team name"),
    *_columns(Double, "created_at expires_at revoked_at"),
    *_added(Text, "models tags"),
    *_added(Integer, "rpm max_parallel"),
    Index("keys_by_hash", "hash", unique=True),
)

# Budgets and teams' limits that were set through the API. `revision` is random, new at each write.
settings = Table(
    "settings",
    metadata,
    _id("kind"),
    _id("name"),
    *_columns(Text, "body key_id"),
    *_columns(BigInteger, "revision"),
)

# One row for each key or team that has a rate. Its lock puts all replicas' calls in one order.
rates = Table("rates", metadata, _id(), *_columns(Text, "recent"))

users = Table(
    "users",
    metadata,
    _id(),
    *_columns(Text, "name role team hash salt"),
    *_columns(Double, "created_at"),
    Index("users_by_hash", "hash", unique=True),
)

audit = Table(
    "audit",
    metadata,
    _id(),
    *_columns(Double, "at"),
    *_columns(Text, "actor action target team details"),
)

replicas = Table(
    "replicas",
    metadata,
    _id(),
    *_columns(Text, "machine budgets"),
    *_columns(BigInteger, "pid beat lease"),
)

# Webhook messages that have not been delivered yet.
outbox = Table(
    "outbox",
    metadata,
    _id(),
    *_columns(Text, "payload"),
    *_columns(Integer, "attempts"),
    *_columns(Double, "due_at"),
    *_added(Text, "channel"),
)

approvals = Table(
    "approvals",
    metadata,
    _id(),
    *_columns(Text, "session_id digest rule tool preview calls state reason"),
    *_columns(Double, "created_at expires_at"),
    *_added(Text, "replica"),
    *_added(Double, "hung_up_at"),
    Index("approvals_by_state", "state", "session_id"),
)

# Browser tokens that were signed out before they expired.
revoked_tokens = Table("revoked_tokens", metadata, _id(), *_columns(Double, "expires_at"))

"""Sums over the ledger. Calls and the totals of pruned calls count alike."""

from collections.abc import Sequence
from typing import Any, Literal

import sqlalchemy as sa

from loopguard.spend.budgets import BudgetPeriod
from loopguard.store import tables
from loopguard.store.records import ADJUSTMENT, Call, id_at

QUARTER_HOUR = 900
# Written out, as the partial index is: a bound value would not match it.
HELD = sa.text("state = 'held'")
# A call's id is made a moment after its start.
_ID_LAG_SECONDS = 60
_QUICK_ROWS = 10_000
Dimension = Literal["at", "session_id", "model", "team", "key_id"]
MEASURES = (
    "calls",
    "usd",
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
    "estimated_usd",
    "unpriced_calls",
    "unpriced_tokens",
)


def floor_to(moment: sa.ColumnElement[Any], seconds: int) -> sa.ColumnElement[int]:
    # Postgres rounds in a cast where SQLite cuts, and only one of them has floor().
    whole = sa.cast(moment, sa.BigInteger)
    return sa.case((whole > moment, whole - 1), else_=whole) // seconds * seconds


def calls_as_totals() -> sa.Select[*tuple[Any, ...]]:
    """Each call as a row of `totals`."""
    call = tables.calls.c
    return sa.select(
        floor_to(call.started_at, QUARTER_HOUR).label("at"),
        *call["session_id", "model", "team", "key_id"],
        sa.case((call.api == ADJUSTMENT, 0), else_=1).label("calls"),
        *call["usd", "input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"],
        (call.usd * call.estimated).label("estimated_usd"),
        call.unpriced.label("unpriced_calls"),
        ((call.input_tokens + call.output_tokens) * call.unpriced).label("unpriced_tokens"),
    )


def summed(rows: sa.Subquery, by: tuple[Dimension, ...]) -> sa.Select[Any]:
    sums = (sa.cast(sa.func.sum(rows.c[name]), sa.BigInteger).label(name) for name in MEASURES)
    groups = [rows.c[name] for name in by]
    return sa.select(*groups, *sums).group_by(*groups)


def _started(since: float, until: float | None) -> list[sa.ColumnElement[bool]]:
    """The terms on the id let the primary key narrow the search."""
    call = tables.calls.c
    terms = [call.id >= id_at(since - _ID_LAG_SECONDS), call.started_at >= since]
    if until is not None:
        terms += [call.id < id_at(until + _ID_LAG_SECONDS), call.started_at < until]
    return terms


def totals(
    connection: sa.Connection,
    by: tuple[Dimension, ...],
    since: float = 0,
    until: float | None = None,
) -> list[sa.Row[Any]]:
    """What was spent by calls that began in this time. Holds are left out."""
    call, total = tables.calls.c, tables.totals.c
    recent = calls_as_totals().where(call.state.not_in(("void", "held")), *_started(since, until))
    pruned = sa.select(tables.totals).where(total.at >= since)
    if until is not None:
        pruned = pruned.where(total.at < until)
    return list(connection.execute(summed(sa.union_all(recent, pruned).subquery(), by)))


def estimates(
    connection: sa.Connection, since: float, until: float | None
) -> list[tuple[str, str]]:
    """The session and id of each call in this time that was charged without usage."""
    call = tables.calls.c
    query = sa.select(call.session_id, call.id).where(
        call.state == "provisional", *_started(since, until)
    )
    return [(row.session_id, row.id) for row in connection.execute(query.order_by(call.id))]


def charged_calls(connection: sa.Connection, session_id: str) -> list[Call]:
    """A session's calls and adjustments that count as spend, the latest first."""
    call = tables.calls.c
    query = sa.select(tables.calls).where(
        call.session_id == session_id, call.state.in_(("settled", "provisional"))
    )
    return [Call(*row) for row in connection.execute(query.order_by(call.id.desc()))]


def is_quick_to_sum(connection: sa.Connection, span: BudgetPeriod) -> bool:
    """Whether a period has few enough rows to be summed inside the ledger's transaction."""
    recent = sa.select(tables.calls.c.id).where(tables.calls.c.id >= id_at(span.start))
    pruned = sa.select(tables.totals.c.at).where(tables.totals.c.at >= span.start)
    beyond = (query.offset(_QUICK_ROWS).limit(1) for query in (recent, pruned))
    return not any(connection.execute(query).first() for query in beyond)


def in_period(connection: sa.Connection, span: BudgetPeriod) -> tuple[int, int]:
    """The nanodollars and tokens spent in a period by the calls that its budget covers."""
    rows = totals(connection, ("team", "key_id", "model"), span.start, span.end)
    rows = covered(connection, span, rows)
    return sum(r.usd for r in rows), sum(r.input_tokens + r.output_tokens for r in rows)


def held_in_period(connection: sa.Connection, span: BudgetPeriod) -> list[str]:
    """Lock the calls in flight that a budget covers in a period, and give their ids."""
    call = tables.calls.c
    held = sa.select(*call["id", "team", "key_id", "model"]).where(
        HELD, call.started_at >= span.start
    )
    if span.end is not None:
        held = held.where(call.started_at < span.end)
    ids = [row.id for row in covered(connection, span, connection.execute(held).all())]
    still = sa.select(call.id).where(call.id.in_(ids), HELD).order_by(call.id).with_for_update()
    return list(connection.scalars(still)) if ids else []


def covered(
    connection: sa.Connection, span: BudgetPeriod, rows: Sequence[sa.Row[Any]]
) -> list[sa.Row[Any]]:
    names = {key.id: key.name for key in connection.execute(sa.select(tables.keys))} if rows else {}
    covers = span.budget.covers
    return [r for r in rows if covers(r.team, r.key_id, names.get(r.key_id, ""), r.model)]

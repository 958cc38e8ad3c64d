"""Sums over the ledger. Calls and the totals of pruned calls count alike."""

from typing import Any, Literal

import sqlalchemy as sa

from loopguard.spend.budgets import Span
from loopguard.store import tables
from loopguard.store.records import id_at

QUARTER_HOUR = 900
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
        sa.literal(1).label("calls"),
        *call["usd", "input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"],
        (call.usd * call.estimated).label("estimated_usd"),
        call.unpriced.label("unpriced_calls"),
        ((call.input_tokens + call.output_tokens) * call.unpriced).label("unpriced_tokens"),
    )


def summed(rows: sa.Subquery, by: tuple[Dimension, ...]) -> sa.Select[Any]:
    sums = (sa.cast(sa.func.sum(rows.c[name]), sa.BigInteger).label(name) for name in MEASURES)
    groups = [rows.c[name] for name in by]
    return sa.select(*groups, *sums).group_by(*groups)


def totals(
    connection: sa.Connection,
    by: tuple[Dimension, ...],
    since: float = 0,
    until: float | None = None,
    *,
    with_holds: bool = False,
) -> list[sa.Row[Any]]:
    call, total = tables.calls.c, tables.totals.c
    left_out = ("void",) if with_holds else ("void", "held")
    recent = calls_as_totals().where(call.state.not_in(left_out), call.id >= id_at(since))
    pruned = sa.select(tables.totals).where(total.at >= since)
    if until is not None:
        recent, pruned = recent.where(call.id < id_at(until)), pruned.where(total.at < until)
    return list(connection.execute(summed(sa.union_all(recent, pruned).subquery(), by)))


def in_span(connection: sa.Connection, span: Span) -> tuple[int, int]:
    """The nanodollars and tokens that a budget covers in a period. Holds count as spent."""
    names = {key.id: key.name for key in connection.execute(sa.select(tables.keys))}
    rows = totals(connection, ("team", "key_id", "model"), span.start, span.end, with_holds=True)
    covered = [
        r for r in rows if span.budget.covers(r.team, r.key_id, names.get(r.key_id, ""), r.model)
    ]
    return sum(r.usd for r in covered), sum(r.input_tokens + r.output_tokens for r in covered)

"""Sums over the ledger. Calls and the totals of pruned calls count alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import sqlalchemy as sa

from loopguard.spend.budgets import BudgetIndex, BudgetPeriod
from loopguard.store import keys, tables
from loopguard.store.records import ADJUSTMENT, Call, PeriodTally, id_at

QUARTER_HOUR = 900
# Written out, as the partial index is: a bound value would not match it.
HELD = sa.text("state = 'held'")
# Calls that count as spend: neither in flight nor void.
CHARGED = tables.calls.c.state.in_(("settled", "provisional"))
# A call's id is made a moment after its start.
_ID_LAG_SECONDS = 60
_QUICK_ROWS = 10_000
_IDS_PER_QUERY = 5_000
Dimension = Literal["at", "session_id", "model", "team", "key_id", "tags"]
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
    """Round a time down to a multiple of `seconds`."""
    # Postgres rounds in a cast where SQLite cuts, and only one of them has floor().
    whole = sa.cast(moment, sa.BigInteger)
    return sa.case((whole > moment, whole - 1), else_=whole) // seconds * seconds


def calls_as_totals() -> sa.Select[*tuple[Any, ...]]:
    """Each call as a row of `totals`."""
    call = tables.calls.c
    return sa.select(
        floor_to(call.started_at, QUARTER_HOUR).label("at"),
        *call["session_id", "model", "team", "key_id", "tags"],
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
    """Conditions for calls that began in this time. Those on the id let its index be used."""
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
    total = tables.totals.c
    recent = calls_as_totals().where(CHARGED, *_started(since, until))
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
    query = sa.select(tables.calls).where(call.session_id == session_id, CHARGED)
    return [Call(*row) for row in connection.execute(query.order_by(call.id.desc()))]


def is_quick_to_sum(connection: sa.Connection, period: BudgetPeriod) -> bool:
    """Whether a period has few enough rows to be summed inside the ledger's transaction."""
    recent = sa.select(tables.calls.c.id).where(tables.calls.c.id >= id_at(period.start))
    pruned = sa.select(tables.totals.c.at).where(tables.totals.c.at >= period.start)
    beyond = (query.offset(_QUICK_ROWS).limit(1) for query in (recent, pruned))
    return not any(connection.execute(query).first() for query in beyond)


def in_period(connection: sa.Connection, period: BudgetPeriod) -> tuple[int, int]:
    """The nanodollars and tokens spent in a period by the calls that its budget covers."""
    return in_periods(connection, [period]).get(period.id, (0, 0))


def in_periods(
    connection: sa.Connection, periods: Sequence[BudgetPeriod]
) -> dict[str, tuple[int, int]]:
    """`in_period` by id, in one pass for all that share a time. Unused ones are left out."""
    by_time = defaultdict(list)
    for period in periods:
        by_time[period.start, period.end].append(period)
    sums: dict[str, tuple[int, int]] = {}
    for (start, end), together in by_time.items():
        sums |= by_budget(connection, together, start, end)
    return sums


def by_budget(
    connection: sa.Connection, periods: Sequence[BudgetPeriod], since: float, until: float | None
) -> dict[str, tuple[int, int]]:
    """The nanodollars and tokens in any range of time, by the id of each period that has some."""
    rows = totals(connection, ("team", "key_id", "model"), since, until)
    sums: dict[str, tuple[int, int]] = {}
    for period, row in _covered(connection, periods, rows):
        usd, tokens = sums.get(period.id, (0, 0))
        sums[period.id] = (usd + row.usd, tokens + row.input_tokens + row.output_tokens)
    return sums


def in_flight(
    connection: sa.Connection, periods: Sequence[BudgetPeriod]
) -> list[tuple[BudgetPeriod, str]]:
    """Each of these periods with the id of each call in flight that belongs in it."""
    held = sa.select(*tables.calls.c["id", "team", "key_id", "model", "started_at"]).where(HELD)
    return [
        (period, row.id)
        for period, row in _covered(connection, periods, connection.execute(held).all())
        if period.start <= row.started_at and (period.end is None or row.started_at < period.end)
    ]


def held_in_period(connection: sa.Connection, period: BudgetPeriod) -> list[str]:
    """Lock the calls in flight that a budget covers in a period, and give their ids."""
    call, ids = tables.calls.c, [call_id for _, call_id in in_flight(connection, [period])]
    still = sa.select(call.id).where(call.id.in_(ids), HELD).order_by(call.id).with_for_update()
    return list(connection.scalars(still)) if ids else []


def _covered(
    connection: sa.Connection, periods: Sequence[BudgetPeriod], rows: Sequence[sa.Row[Any]]
) -> Iterator[tuple[BudgetPeriod, sa.Row[Any]]]:
    """Pair each row that has a team, key and model with each period whose budget covers it."""
    if not rows:
        return
    names = keys.names(connection)
    index = BudgetIndex(period.budget for period in periods)
    period_of = {id(period.budget): period for period in periods}
    for row in rows:
        caller = (row.team, row.key_id, names.get(row.key_id, ""))
        for budget in index.matching(*caller):
            if budget.covers(*caller, row.model):
                yield period_of[id(budget)], row


def tallies(connection: sa.Connection, periods: Sequence[BudgetPeriod]) -> dict[str, PeriodTally]:
    """The stored tallies of these periods, by id. One that no call has opened has none."""
    ids, found = [period.id for period in periods], {}
    for start in range(0, len(ids), _IDS_PER_QUERY):
        some = tables.periods.c.id.in_(ids[start : start + _IDS_PER_QUERY])
        for row in connection.execute(sa.select(tables.periods).where(some)):
            found[row.id] = PeriodTally(*row)
    return found

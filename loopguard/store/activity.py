"""Queries on recent activity, for the live page. Each reads a range of time from an index."""

from collections.abc import Iterator

import sqlalchemy as sa

from loopguard.store import queries, spending, tables
from loopguard.store.records import ADJUSTMENT, EventRow, Session, id_at
from loopguard.store.unit_of_work import decode_session
from loopguard.units import NANO

_BURN_SECONDS = 300
_MIN_BURN_SECONDS = 30
_SESSION, _CALL, _EVENT = tables.sessions.c, tables.calls.c, tables.events.c
_PAID = spending.CHARGED & (_CALL.api != ADJUSTMENT)
# The sessions that have a call in flight. Spelled out, since a bound value misses the index.
_CALLING = sa.select(_CALL.session_id).where(sa.text("calls.state = 'held'"))


def running(connection: sa.Connection, since: float, most: int) -> tuple[list[str], int]:
    """The latest sessions that were active since a moment or are in a call, and their count."""
    recent = _SESSION.updated_at >= since
    stopped, finished = _SESSION.state == "stopped", _SESSION.run.not_in(("", "open"))
    going = ~stopped & ~finished
    latest = sa.select(_SESSION.id).where(recent, going).order_by(_SESSION.updated_at.desc())
    calling = sa.select(_SESSION.id, recent).where(going, _SESSION.id.in_(_CALLING))
    in_long_calls = [name for name, is_recent in connection.execute(calling) if not is_recent]

    # Counts that indexes answer, in place of one that would read every row.
    def count(*conditions: sa.ColumnExpressionArgument[bool]) -> int:
        return connection.scalar(sa.select(sa.func.count()).where(recent, *conditions)) or 0

    ended = count(queries.HALTED, stopped) + count(queries.IS_RUN, finished, ~stopped)
    ids = [*connection.scalars(latest.limit(most)), *in_long_calls]
    return ids[:most], count() - ended + len(in_long_calls)


def eventful_sessions(
    connection: sa.Connection, *, active_since: float, ended_since: float, paused_since: float
) -> Iterator[Session]:
    """Those at work, those with a stop or a run of late, and those that are paused."""
    lately = _SESSION.updated_at >= ended_since
    ids = sa.union(
        sa.select(_SESSION.id).where(_SESSION.updated_at >= active_since),
        sa.select(_SESSION.id).where(
            lately, (_SESSION.stops > 0) | (_SESSION.state != "active") | (_SESSION.run != "")
        ),
        sa.select(_SESSION.id).where(
            queries.HALTED, _SESSION.state == "paused", _SESSION.updated_at >= paused_since
        ),
        _CALLING,
    )
    bodies = connection.scalars(sa.select(_SESSION.body).where(_SESSION.id.in_(ids))).all()
    return map(decode_session, bodies)


def sessions_by_id(connection: sa.Connection, ids: list[str]) -> list[Session]:
    """In the order of `ids`."""
    rows = connection.execute(sa.select(_SESSION.id, _SESSION.body).where(_SESSION.id.in_(ids)))
    bodies = {row.id: row.body for row in rows}
    return [decode_session(bodies[name]) for name in ids if name in bodies]


def burn_rates(connection: sa.Connection, now: float, since: float) -> dict[str, float]:
    """Dollars an hour over the last minutes, highest first, of sessions active since then."""
    # An expression, or SQLite walks the whole index of sessions to save itself a sort.
    owner = _CALL.session_id.concat(sa.literal_column("''")).label("owner")
    sums = (sa.func.sum(_CALL.usd).label("usd"), sa.func.min(_CALL.started_at).label("first"))
    recent = sa.select(owner, *sums).where(_CALL.id >= id_at(now - _BURN_SECONDS), _PAID)
    spent = recent.group_by(owner).subquery()
    at_work = (_SESSION.updated_at >= since) | _SESSION.id.in_(_CALLING)
    query = sa.select(spent).join(tables.sessions, _SESSION.id == spent.c.owner)
    rates = [
        (int(usd) / NANO * 3600 / max(now - first, _MIN_BURN_SECONDS), name)
        for name, usd, first in connection.execute(query.where(_SESSION.state == "active", at_work))
    ]
    return {name: rate for rate, name in sorted(rates, reverse=True)}


def loop_events(connection: sa.Connection, since: float) -> list[EventRow]:
    """In order: loop notes, stops and recoveries, and what people did that can end a loop."""
    about_a_loop = (_EVENT.reason == "loop") & (_EVENT.kind != "observed")
    by_a_person = (_EVENT.reason == "operator") & _EVENT.kind.in_(("resume", "steer", "stop"))
    query = sa.select(tables.events).where(_EVENT.id >= id_at(since), about_a_loop | by_a_person)
    return [EventRow(*row) for row in connection.execute(query.order_by(_EVENT.id))]


def flagged_usage(connection: sa.Connection, since: float) -> dict[str, EventRow]:
    """Each session's latest report of impossible usage, unless its spend was corrected since."""
    query = sa.select(tables.events).where(
        _EVENT.id >= id_at(since), _EVENT.kind.in_(("flagged", "adjust"))
    )
    latest = {row.session_id: row for row in connection.execute(query.order_by(_EVENT.id))}
    return {name: EventRow(*row) for name, row in latest.items() if row.kind == "flagged"}


def spend_after(connection: sa.Connection, note: EventRow, until_id: str) -> tuple[int, int]:
    """The calls and nanodollars of a thread, from the call that carried a note up to an id."""
    query = sa.select(sa.func.count(), sa.func.sum(_CALL.usd)).where(
        _CALL.session_id == note.session_id,
        _CALL.id >= note.call_id,
        _CALL.thread == note.thread,
        _PAID,
    )
    calls, usd = connection.execute(query.where(_CALL.id < until_id) if until_id else query).one()
    return calls, int(usd or 0)


def spend_by_time(connection: sa.Connection, since: int, step: int) -> dict[int, tuple[int, int]]:
    """Nanodollars and calls, by the number of the step since `since` in which they fall."""
    total = tables.totals.c
    recent = sa.select(
        spending.floor_to(_CALL.started_at - since, step).label("at"),
        _CALL.usd,
        sa.case((_PAID, 1), else_=0).label("calls"),
    ).where(_CALL.id >= id_at(since), spending.CHARGED)
    pruned = sa.select(spending.floor_to(total.at - since, step), total.usd, total.calls)
    rows = sa.union_all(recent, pruned.where(total.at >= since)).subquery()
    sums = sa.select(rows.c.at, sa.func.sum(rows.c.usd), sa.func.sum(rows.c.calls))
    found = connection.execute(sums.group_by(rows.c.at))
    return {int(at) // step: (int(usd), int(calls)) for at, usd, calls in found}


def first_call_at(connection: sa.Connection) -> float:
    first = connection.scalar(sa.select(_CALL.started_at).order_by(_CALL.id).limit(1))
    return float(first or 0)

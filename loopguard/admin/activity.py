"""Queries on what has been going on lately. Each reads a range of time from an index."""

import sqlalchemy as sa

from loopguard.store import spending, tables
from loopguard.store.book import decode_session
from loopguard.store.records import Event, Session, id_at

# A session that has made no call for this long is idle.
RUNNING_SECONDS = 120
BURN_SECONDS = 300
_SHORTEST_BURN_SECONDS = 30
# A loop that goes on is stopped within this many turns of its note.
_TURNS_TO_STOP = 4
_SESSION, _CALL, _EVENT = tables.sessions.c, tables.calls.c, tables.events.c
_PAID = _CALL.state.in_(("settled", "provisional"))


def running(connection: sa.Connection, now: float) -> dict[str, str]:
    """The states of sessions with a recent call or one in flight, by id. The latest first."""
    going = sa.select(_SESSION.id, _SESSION.state).where(_SESSION.state != "stopped")
    recent = going.where(_SESSION.updated_at >= now - RUNNING_SECONDS)
    # Spelled out, since a partial index is not used for a bound value.
    calling = sa.select(_CALL.session_id).where(sa.text("calls.state = 'held'"))
    queries = (recent.order_by(_SESSION.updated_at.desc()), going.where(_SESSION.id.in_(calling)))
    return {name: state for query in queries for name, state in connection.execute(query).all()}


def named(connection: sa.Connection, ids: list[str]) -> list[Session]:
    bodies = connection.scalars(sa.select(_SESSION.body).where(_SESSION.id.in_(ids)))
    return [decode_session(body) for body in bodies]


def burn_rates(connection: sa.Connection, now: float) -> dict[str, float]:
    """Nanodollars an hour over the last minutes, by session."""
    # An expression, or SQLite walks the whole index of sessions to save itself a sort.
    owner = _CALL.session_id.concat(sa.literal_column("''"))
    query = sa.select(owner, sa.func.sum(_CALL.usd), sa.func.min(_CALL.started_at))
    query = query.where(_CALL.id >= id_at(now - BURN_SECONDS), _PAID)
    rows = connection.execute(query.group_by(owner))
    return {
        name: int(usd) * 3600 / max(now - first, _SHORTEST_BURN_SECONDS)
        for name, usd, first in rows
    }


def open_loops(connection: sa.Connection, now: float, most: int) -> list[Event]:
    """Each session's latest loop warning, unless a person or later turns have overtaken it."""
    warning = sa.and_(_EVENT.kind.in_(("note", "observed")), _EVENT.reason == "loop")
    query = sa.select(tables.events).where(
        _EVENT.id >= id_at(now - BURN_SECONDS), warning | _EVENT.kind.in_(("steer", "resume"))
    )
    rows = connection.execute(query.order_by(_EVENT.id.desc()).limit(most)).all()
    latest = {row.session_id: Event(*row) for row in reversed(rows)}

    def overtaken(event: Event) -> bool:
        later = sa.select(sa.func.count()).where(
            _CALL.session_id == event.session_id, _CALL.id > event.id, _CALL.thread == event.thread
        )
        return event.kind == "note" and (connection.scalar(later) or 0) > _TURNS_TO_STOP

    return [event for event in latest.values() if event.reason == "loop" and not overtaken(event)]


def spend_by_time(connection: sa.Connection, since: int, step: int) -> dict[int, tuple[int, int]]:
    """Nanodollars and calls, by the number of the step since `since` in which they fall."""
    total = tables.totals.c
    recent = sa.select(
        spending.floor_to(_CALL.started_at - since, step).label("at"),
        _CALL.usd,
        sa.literal(1).label("calls"),
    ).where(_CALL.id >= id_at(since), _PAID)
    pruned = sa.select(spending.floor_to(total.at - since, step), total.usd, total.calls)
    rows = sa.union_all(recent, pruned.where(total.at >= since)).subquery()
    sums = sa.select(rows.c.at, sa.func.sum(rows.c.usd), sa.func.sum(rows.c.calls))
    found = connection.execute(sums.group_by(rows.c.at))
    return {int(at) // step: (int(usd), int(calls)) for at, usd, calls in found}


def first_call_at(connection: sa.Connection) -> float:
    first = connection.scalar(sa.select(_CALL.started_at).order_by(_CALL.id).limit(1))
    return float(first or 0)

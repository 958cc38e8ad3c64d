"""Queries on what has been going on lately. Each reads a range of time from an index."""

import sqlalchemy as sa

from loopguard.store import queries, spending, tables
from loopguard.store.records import EventRow, Session, id_at
from loopguard.store.unit_of_work import decode_session
from loopguard.units import NANO

# A session that has made no call for this long is idle.
RUNNING_SECONDS = 120
BURN_SECONDS = 300
_SHORTEST_BURN_SECONDS = 30
# A loop that goes on is stopped within this many turns of its note.
_TURNS_TO_STOP = 4
_SESSION, _CALL, _EVENT = tables.sessions.c, tables.calls.c, tables.events.c
_PAID = _CALL.state.in_(("settled", "provisional"))
# Spelled out, since a partial index is not used for a bound value.
_CALLING = sa.select(_CALL.session_id).where(sa.text("calls.state = 'held'"))


def running(connection: sa.Connection, now: float, most: int) -> tuple[list[str], int]:
    """The latest sessions with a recent call or one in flight, and how many there are."""
    recent, going = _SESSION.updated_at >= now - RUNNING_SECONDS, _SESSION.state != "stopped"
    latest = sa.select(_SESSION.id).where(recent, going).order_by(_SESSION.updated_at.desc())
    owners = sa.select(_SESSION.id, recent).where(going, _SESSION.id.in_(_CALLING))
    slow = [name for name, is_recent in connection.execute(owners) if not is_recent]
    # Two counts that indexes answer, in place of one that would read every row.
    count = sa.select(sa.func.count()).where(recent)
    stopped = connection.scalar(count.where(queries.HALTED, _SESSION.state == "stopped")) or 0
    total = (connection.scalar(count) or 0) - stopped + len(slow)
    return [*connection.scalars(latest.limit(most)), *slow][:most], total


def sessions_by_id(connection: sa.Connection, ids: list[str]) -> list[Session]:
    bodies = connection.scalars(sa.select(_SESSION.body).where(_SESSION.id.in_(ids)))
    return [decode_session(body) for body in bodies]


def burn_rates(connection: sa.Connection, now: float) -> dict[str, float]:
    """Dollars an hour over the last minutes, of each session that is at work. The dearest first."""
    # An expression, or SQLite walks the whole index of sessions to save itself a sort.
    owner = _CALL.session_id.concat(sa.literal_column("''")).label("owner")
    sums = (sa.func.sum(_CALL.usd).label("usd"), sa.func.min(_CALL.started_at).label("first"))
    recent = sa.select(owner, *sums).where(_CALL.id >= id_at(now - BURN_SECONDS), _PAID)
    spent = recent.group_by(owner).subquery()
    at_work = (_SESSION.updated_at >= now - RUNNING_SECONDS) | _SESSION.id.in_(_CALLING)
    query = sa.select(spent).join(tables.sessions, _SESSION.id == spent.c.owner)
    rates = [
        (int(usd) / NANO * 3600 / max(now - first, _SHORTEST_BURN_SECONDS), name)
        for name, usd, first in connection.execute(query.where(_SESSION.state == "active", at_work))
    ]
    return {name: rate for rate, name in sorted(rates, reverse=True)}


def open_loops(connection: sa.Connection, now: float, most: int) -> list[EventRow]:
    """Each session's latest loop warning, unless a person or later turns have overtaken it."""
    warning = sa.and_(_EVENT.kind.in_(("note", "observed")), _EVENT.reason == "loop")
    query = sa.select(tables.events).where(
        _EVENT.id >= id_at(now - BURN_SECONDS), warning | _EVENT.kind.in_(("steer", "resume"))
    )
    rows = connection.execute(query.order_by(_EVENT.id.desc()).limit(most)).all()
    latest = {row.session_id: EventRow(*row) for row in reversed(rows)}

    def overtaken(event: EventRow) -> bool:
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

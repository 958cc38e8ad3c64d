"""Reads sessions, their calls and their events. Nothing here takes a lock."""

from decimal import Decimal
from typing import Any

import sqlalchemy as sa

from loopguard.spend.budgets import Budget, BudgetPeriod, published
from loopguard.store import spending, tables
from loopguard.store.records import Call, EventRow, PeriodTally, Session, id_at
from loopguard.store.unit_of_work import decode_session
from loopguard.text import clean

# The condition of a partial index, which is used only if the query spells it out.
HALTED = sa.text("state != 'active'")


def session(connection: sa.Connection, session_id: str) -> Session | None:
    column = tables.sessions.c
    body = connection.scalar(sa.select(column.body).where(column.id == clean(session_id)))
    return decode_session(body) if body else None


def sessions(
    connection: sa.Connection,
    most: int,
    after: str = "",
    *,
    by_spend: bool = False,
    state: str = "",
    team: str = "",
    prefix: str = "",
    containing: str = "",
    since: float = 0,
    until: float | None = None,
) -> tuple[list[Session], str | None]:
    """A page of sessions, the latest or dearest first, and the cursor of the next page.

    Raises `ValueError` for a bad cursor.
    """
    column = tables.sessions.c
    rank = column.usd if by_spend else column.updated_at
    query = sa.select(column.body, rank).order_by(rank.desc(), column.id.desc())
    if after:
        last_rank, _, last_id = after.partition("_")
        number = int(Decimal(last_rank)) if by_spend else float(last_rank)
        query = query.where(sa.tuple_(rank, column.id) < (number, clean(last_id)))
    for name, wanted in (("state", state), ("team", team)):
        query = query.where(column[name] == clean(wanted)) if wanted else query
    if state in ("paused", "stopped"):
        query = query.where(HALTED)
    if prefix:
        query = query.where(column.id.startswith(clean(prefix), autoescape=True))
    if containing:
        texts = (column.id, column.team)
        part = clean(containing)
        query = query.where(sa.or_(*(text.icontains(part, autoescape=True) for text in texts)))
    if since:
        query = query.where(column.updated_at >= since)
    if until is not None:
        query = query.where(column.updated_at < until)
    rows = connection.execute(query.limit(most + 1)).all()
    page = [decode_session(body) for body, _ in rows[:most]]
    return page, f"{rows[most - 1][1]!r}_{page[-1].id}" if len(rows) > most else None


def calls(
    connection: sa.Connection, session_id: str, most: int | None = None, thread: str | None = None
) -> list[Call]:
    """The latest `most` of a session or of one of its threads, oldest first."""
    column = tables.calls.c
    query = sa.select(tables.calls).where(column.session_id == session_id)
    if thread is not None:
        query = query.where(column.thread == clean(thread))
    rows = connection.execute(query.order_by(column.id.desc()).limit(most))
    return [Call(*row) for row in rows][::-1]


def threads(connection: sa.Connection, session_id: str) -> list[sa.Row[Any]]:
    """What each thread's calls add up to, in the order in which they began."""
    column = tables.calls.c
    paid = column.state.in_(("settled", "provisional"))
    amounts = {"turns": 1, "usd": column.usd, "tokens": column.input_tokens + column.output_tokens}
    sums = (
        sa.cast(sa.func.sum(sa.case((paid, amount), else_=0)), sa.BigInteger).label(name)
        for name, amount in amounts.items()
    )
    query = sa.select(column.thread, *sums).where(column.session_id == session_id)
    return list(connection.execute(query.group_by(column.thread).order_by(sa.func.min(column.id))))


def events(
    connection: sa.Connection, session_id: str, most: int | None = None, thread: str | None = None
) -> list[EventRow]:
    """The latest `most`, oldest first. With a thread: its own, and those of the whole session."""
    column = tables.events.c
    query = sa.select(tables.events).where(column.session_id == session_id)
    if thread is not None:
        query = query.where(column.thread.in_((clean(thread), "")))
    rows = connection.execute(query.order_by(column.id.desc()).limit(most))
    return [EventRow(*row) for row in rows][::-1]


def ordered_since(connection: sa.Connection, moment: float) -> list[str]:
    """The sessions that a person has acted on."""
    event = tables.events.c
    recent = sa.select(event.session_id).where(
        event.id >= id_at(moment), event.reason == "operator"
    )
    return sorted(set(connection.scalars(recent)))


def key_names(connection: sa.Connection) -> dict[str, str]:
    """Each key's name, by its id."""
    return {key.id: key.name for key in connection.execute(sa.select(*tables.keys.c["id", "name"]))}


def enforced_budgets(
    connection: sa.Connection, configured: tuple[Budget, ...]
) -> tuple[Budget, ...]:
    """These budgets, and those that running servers enforce, which win where names are equal."""
    texts = connection.scalars(sa.select(tables.replicas.c.budgets).order_by(tables.replicas.c.id))
    budgets = [*configured, *(budget for text in texts for budget in published(text))]
    return tuple({budget.name.casefold(): budget for budget in budgets}.values())


def spans(
    connection: sa.Connection, configured: tuple[Budget, ...], now: float
) -> list[BudgetPeriod]:
    return [budget.span(now) for budget in enforced_budgets(connection, configured)]


def period(connection: sa.Connection, span: BudgetPeriod) -> PeriodTally:
    row = connection.execute(
        sa.select(tables.periods).where(tables.periods.c.id == span.id)
    ).first()
    return PeriodTally(*row) if row else PeriodTally(span.id, *spending.in_period(connection, span))

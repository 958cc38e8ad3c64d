"""Reads sessions, their calls and their events. Nothing here takes a lock."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import sqlalchemy as sa

from loopguard.spend.budgets import Budget, BudgetPeriod, published
from loopguard.store import spending, tables
from loopguard.store.records import ADJUSTMENT, Call, EventRow, PeriodTally, Session
from loopguard.store.unit_of_work import decode_session
from loopguard.text import clean

# The conditions of partial indexes, which are used only if the query spells them out.
HALTED = sa.text("state != 'active'")
IS_RUN = sa.text("run != ''")
FACETS = ("team", "client", "model")


def session(connection: sa.Connection, session_id: str) -> Session | None:
    column = tables.sessions.c
    body = connection.scalar(sa.select(column.body).where(column.id == clean(session_id)))
    return decode_session(body) if body else None


class SessionFilter(NamedTuple):
    """An empty field matches every session."""

    state: str = ""
    team: str = ""
    client: str = ""
    model: str = ""
    prefix: str = ""  # of the id
    containing: str = ""
    had_stop: bool = False
    runs_only: bool = False
    # A session matches if any part of its life lies between these.
    since: float = 0
    until: float | None = None

    def conditions(self) -> Iterator[sa.ColumnExpressionArgument[bool]]:
        column = tables.sessions.c
        for name in ("state", *FACETS):
            if wanted := getattr(self, name):
                yield column[name] == clean(wanted)
        if self.state in ("paused", "stopped"):
            yield HALTED
        if self.prefix:
            yield column.id.startswith(clean(self.prefix), autoescape=True)
        if self.containing:
            texts = column["id", "team", "title", "project"]
            part = clean(self.containing)
            yield sa.or_(*(text.icontains(part, autoescape=True) for text in texts))
        if self.had_stop:
            yield (column.stops > 0) | (column.state == "stopped")
        if self.runs_only:
            yield IS_RUN
        if self.since:
            yield column.updated_at >= self.since
        if self.until is not None:
            began = sa.case((column.started_at > 0, column.started_at), else_=column.updated_at)
            yield began < self.until


_EVERY_SESSION = SessionFilter()


def sessions(
    connection: sa.Connection,
    most: int,
    after: str = "",
    *,
    matching: SessionFilter = _EVERY_SESSION,
    by_spend: bool = False,
) -> tuple[list[Session], str | None]:
    """A page of sessions, the latest or costliest first, and the cursor of the next page.

    Raises `ValueError` for a bad cursor.
    """
    column = tables.sessions.c
    rank = column.usd if by_spend else column.updated_at
    query = sa.select(column.body, rank).where(*matching.conditions())
    if after:
        last_rank, _, last_id = after.partition("_")
        number = int(Decimal(last_rank)) if by_spend else float(last_rank)
        query = query.where(sa.tuple_(rank, column.id) < (number, clean(last_id)))
    rows = connection.execute(query.order_by(rank.desc(), column.id.desc()).limit(most + 1)).all()
    page = [decode_session(body) for body, _ in rows[:most]]
    if len(rows) <= most:
        return page, None
    _, rank_of_last = rows[most - 1]
    return page, f"{rank_of_last!r}_{page[-1].id}"


def facet_values(connection: sa.Connection, name: str, most: int) -> list[str]:
    """The teams, clients or models that sessions have: the commonest `most`, by name."""
    column = tables.sessions.c[name]
    query = sa.select(column).where(column != "").group_by(column)
    return sorted(connection.scalars(query.order_by(sa.func.count().desc()).limit(most)))


def calls(
    connection: sa.Connection, session_id: str, most: int | None = None, thread: str | None = None
) -> list[Call]:
    """The latest `most` of a session or of one of its threads, oldest first."""
    column = tables.calls.c
    query = sa.select(tables.calls).where(column.session_id == session_id, column.api != ADJUSTMENT)
    if thread is not None:
        query = query.where(column.thread == clean(thread))
    rows = connection.execute(query.order_by(column.id.desc()).limit(most))
    return [Call(*row) for row in rows][::-1]


def threads(connection: sa.Connection, session_id: str) -> list[sa.Row[Any]]:
    """What each thread's calls add up to, in the order in which they began."""
    column = tables.calls.c
    turns = sa.case((column.api == ADJUSTMENT, 0), else_=1)
    amounts = {
        "turns": turns,
        "usd": column.usd,
        "tokens": column.input_tokens + column.output_tokens,
    }
    sums = (
        sa.cast(sa.func.sum(sa.case((spending.CHARGED, amount), else_=0)), sa.BigInteger).label(
            name
        )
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


def replica_ids(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(tables.replicas.c.id)))


def enforced_budgets(
    connection: sa.Connection, configured: tuple[Budget, ...]
) -> tuple[Budget, ...]:
    """These budgets, and those that running servers enforce, which win where names are equal."""
    texts = connection.scalars(sa.select(tables.replicas.c.budgets).order_by(tables.replicas.c.id))
    budgets = [*configured, *(budget for text in texts for budget in published(text))]
    return tuple({budget.name.casefold(): budget for budget in budgets}.values())


def tally(connection: sa.Connection, period: BudgetPeriod) -> PeriodTally:
    """A period's stored tally, or its spend from the ledger if no call has opened one."""
    stored = spending.tallies(connection, [period]).get(period.id)
    return stored or PeriodTally(period.id, *spending.in_period(connection, period))

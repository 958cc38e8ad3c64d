"""One transaction: some operations, run on one unit of work and committed together.

On Postgres, near a cap or an alert, a budget's row stays locked for five to seven round trips. So
does, always, the row of a key or team that has a rate.
"""

import random
import time
from collections.abc import Callable
from typing import Any, TypeVar

from loopguard.store import accounting
from loopguard.store.database import Database, DatabaseError, cause
from loopguard.store.sql import Sql
from loopguard.store.unit_of_work import Contended, Prefetch, UnitOfWork

T = TypeVar("T")

_CONFLICT_ATTEMPTS = 10
# Another replica made the same row first, or the two waited for each other.
_CONFLICTS = ("23505", "40001", "40P01")
_BAD_VALUE = "22"


class CommitUnknown(Exception):
    """The connection failed during the commit, so the transaction may have been applied."""


def transact(
    database: Database, operation: Callable[[UnitOfWork], T], announces: bool = False
) -> T:
    """Run one operation now, for a program with no event loop."""
    with database.explained():
        sql = Sql.open(database)
        try:
            results, _ = commit(database, sql, [operation], [], announces)
        except CommitUnknown as error:
            raise DatabaseError(f"The change may not have been saved: {error}") from None
        finally:
            sql.close()
    result: T = results[0]
    return result


def commit(
    database: Database,
    sql: Sql,
    operations: list[Callable[[UnitOfWork], Any]],
    prefetch: list[Prefetch],
    announces: bool,
    optimistic: bool = False,
) -> tuple[list[Any], UnitOfWork]:
    """`optimistic`: lock budgets only for the commit, so that replicas decide side by side."""
    attempt = 0
    while True:
        sql.begin()
        try:
            work = UnitOfWork(sql, announces, optimistic)
            if prefetch:
                work.load(prefetch)
            results = [operation(work) for operation in operations]
            work.flush()
            if optimistic:
                _confirm(work)
        except Exception as error:
            attempt += 1
            state = getattr(getattr(error, "orig", error), "sqlstate", None)
            if state and state.startswith(_BAD_VALUE):  # no outage, and no retry will fix it
                sql.rollback()
                raise ValueError(cause(error)) from None
            if isinstance(error, database.errors) and state not in _CONFLICTS:
                raise
            sql.rollback()
            if state not in _CONFLICTS or attempt == _CONFLICT_ATTEMPTS:
                raise
            time.sleep(random.random() * 0.002 * attempt)
        else:
            try:
                sql.commit()
            except database.errors as error:
                raise CommitUnknown(cause(error)) from None
            return results, work


def _confirm(work: UnitOfWork) -> None:
    """Raise `Contended` if other replicas' spending since would have changed a decision."""
    work.add_to_periods()
    events = len(work.events)
    for period in list(work.opened.values()):
        tally = work.open_period(period)
        usd, tokens = accounting.limits(period, tally)
        accounting.announce_use(work, period)
        if (
            len(work.events) > events
            or (usd is not None and tally.usd + tally.held_usd > usd)
            or (tokens is not None and tally.tokens + tally.held_tokens > tokens)
        ):
            raise Contended

"""Counts toward a budget what was spent in its period before the budget was in force."""

import sqlalchemy as sa

from loopguard.spend.budgets import BudgetPeriod
from loopguard.store import spending, tables
from loopguard.store.database import Database

_COLUMN = tables.periods.c


def catch_up(database: Database, period: BudgetPeriod) -> None:
    """Add to a period's tally what it lacks of the sum of its calls.

    The sum can take seconds, so it holds no lock. The tally is read in the same snapshot and only
    the difference is added, so calls that settle meanwhile are counted once.
    """
    this = _COLUMN.id == period.id
    with database.snapshot() as connection:
        tally = connection.execute(sa.select(tables.periods).where(this)).first()
        usd, tokens = spending.in_period(connection, period)
    if tally is None:  # it will start from the sum when it is first used
        return
    missing_usd, missing_tokens = max(usd - tally.usd, 0), max(tokens - tally.tokens, 0)
    if not missing_usd and not missing_tokens:
        return
    # Of replicas that worked out the same difference, only the first adds it.
    update = tables.periods.update().where(this, _COLUMN.backfills == tally.backfills)
    with database.write() as connection:
        connection.execute(
            update.values(
                usd=_COLUMN.usd + missing_usd,
                tokens=_COLUMN.tokens + missing_tokens,
                backfills=tally.backfills + 1,
            )
        )

"""Counts toward a budget what was spent in its period before the budget was in force."""

from collections.abc import Sequence

from msgspec.structs import asdict

from loopguard.spend.budgets import BudgetPeriod
from loopguard.store import spending, tables
from loopguard.store.database import Database
from loopguard.store.records import PeriodTally

_COLUMN = tables.periods.c


def catch_up(database: Database, *periods: BudgetPeriod) -> None:
    """Add to each period's tally what it lacks of the sum of its calls.

    The sum can take seconds, so it holds no lock. The tally is read in the same snapshot and only
    the difference is added, so calls that settle meanwhile are counted once.
    """
    if opened_meanwhile := _add_missing(database, periods):
        _add_missing(database, opened_meanwhile)


def _add_missing(database: Database, periods: Sequence[BudgetPeriod]) -> list[BudgetPeriod]:
    """Return the periods that got their first tally from a call while they were being summed."""
    with database.snapshot() as connection:
        tallies = spending.tallies(connection, periods)
        sums = spending.in_periods(connection, periods)
    opened_meanwhile = []
    for period in periods:
        usd, tokens = sums.get(period.id, (0, 0))
        tally = tallies.get(period.id, PeriodTally(period.id))
        missing_usd, missing_tokens = max(usd - tally.usd, 0), max(tokens - tally.tokens, 0)
        if not missing_usd and not missing_tokens:
            continue
        with database.write() as connection:
            if period.id in tallies:
                # Of replicas that worked out the same difference, only the first adds it.
                unchanged = (_COLUMN.id == period.id, _COLUMN.backfills == tally.backfills)
                update = tables.periods.update().where(*unchanged)
                connection.execute(
                    update.values(
                        usd=_COLUMN.usd + missing_usd,
                        tokens=_COLUMN.tokens + missing_tokens,
                        backfills=tally.backfills + 1,
                    )
                )
                continue
            first = asdict(PeriodTally(period.id, missing_usd, missing_tokens))
            insert = database.insert(tables.periods).values(first).on_conflict_do_nothing()
            if connection.scalar(insert.returning(_COLUMN.id)) is None:
                opened_meanwhile.append(period)
    return opened_meanwhile

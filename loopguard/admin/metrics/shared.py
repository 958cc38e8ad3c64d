"""The figures that come from the ledger, and so are the same for every replica."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Iterator

import sqlalchemy as sa
from prometheus_client.core import (
    GaugeMetricFamily,
    Metric,
)

from loopguard.admin.reading import read
from loopguard.guard.services import Services
from loopguard.spend.budgets import BudgetPeriod
from loopguard.store import accounting, counts, queries, replicas
from loopguard.store.database import DatabaseError
from loopguard.units import NANO

_ACTIVE_SECONDS = 300
_PAUSED_SECONDS = 86_400
_LEDGER_PATIENCE_SECONDS = 4


def gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily("loopguard_" + name, text, value)


def _activity(connection: sa.Connection, now: float) -> Iterator[Metric]:
    yield gauge(
        "active_sessions",
        "Sessions with a call in flight, or one in the last five minutes.",
        counts.active_sessions(connection, now - _ACTIVE_SECONDS),
    )
    yield gauge(
        "paused_sessions",
        "Sessions that were paused in the last day and still are.",
        counts.paused_sessions(connection, now - _PAUSED_SECONDS),
    )
    yield gauge("calls_in_flight", "Calls that have a hold.", counts.held_calls(connection))
    pending = counts.pending_approvals(connection)
    yield gauge("pending_approvals", "Tool calls that wait for a person.", pending)


def _budgets(connection: sa.Connection, periods: list[BudgetPeriod]) -> Iterable[Metric]:
    texts = {
        "limit_usd": "A budget's cap in dollars for this period, with grants.",
        "spent_usd": "Dollars spent in a budget's period.",
        "held_usd": "Dollars that calls in flight hold of a budget.",
        "limit_tokens": "A budget's cap in tokens for this period, with grants.",
        "spent_tokens": "Tokens used in a budget's period.",
        "held_tokens": "Tokens that calls in flight hold of a budget.",
        "reset_timestamp_seconds": "When a budget's period ends.",
    }
    gauges = [
        GaugeMetricFamily("loopguard_budget_" + name, text, labels=["budget", "team"])
        for name, text in texts.items()
    ]
    for period in periods:
        tally = queries.tally(connection, period)
        usd, tokens = accounting.limits(period, tally)
        dollars = (
            None if nano is None else nano / NANO for nano in (usd, tally.usd, tally.held_usd)
        )
        values = (*dollars, tokens, tally.tokens, tally.held_tokens, period.end)
        for family, value in zip(gauges, values, strict=True):
            if value is not None:
                family.add_metric([period.budget.name, period.budget.team or ""], value)
    return gauges


async def ledger_figures(services: Services) -> list[Metric]:
    """The ledger's figures, if it is this replica's turn and the database answers."""

    def query(connection: sa.Connection) -> list[Metric]:
        now = time.time()
        return [*_activity(connection, now), *_budgets(connection, services.shared_periods(now))]

    with contextlib.suppress(DatabaseError, TimeoutError):
        async with asyncio.timeout(_LEDGER_PATIENCE_SECONDS):
            if await services.ledger.run(
                lambda b: replicas.take_lease(b.connection, services.replica)
            ):
                return await read(services, query)
    return []

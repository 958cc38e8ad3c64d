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

from loopguard.admin.metrics.series import gauge
from loopguard.admin.reading import read
from loopguard.guard.services import Services
from loopguard.spend.budgets import BudgetPeriod
from loopguard.store import accounting, queries, replicas, spending, tables
from loopguard.store.database import DatabaseError
from loopguard.units import NANO

_ACTIVE_SECONDS = 300
_PAUSED_SECONDS = 86_400
_LEDGER_PATIENCE_SECONDS = 4


def _activity(connection: sa.Connection, now: float) -> Iterator[Metric]:
    session, call = tables.sessions.c, tables.calls.c

    def count(table: sa.Table, *terms: sa.ColumnElement[bool] | sa.TextClause) -> int:
        return connection.scalar(sa.select(sa.func.count()).select_from(table).where(*terms)) or 0

    lately = session.updated_at > now - _ACTIVE_SECONDS
    active = sa.union(
        sa.select(session.id).where(session.state == "active", lately),
        sa.select(call.session_id).where(spending.HELD),
    )
    yield gauge(
        "active_sessions",
        "Sessions with a call in flight, or one in the last five minutes.",
        connection.scalar(sa.select(sa.func.count()).select_from(active.subquery())) or 0,
    )
    today = session.updated_at > now - _PAUSED_SECONDS
    yield gauge(
        "paused_sessions",
        "Sessions that were paused in the last day and still are.",
        count(tables.sessions, session.state == "paused", today),
    )
    yield gauge("calls_in_flight", "Calls that have a hold.", count(tables.calls, spending.HELD))
    yield gauge(
        "pending_approvals",
        "Tool calls that wait for a person.",
        count(tables.approvals, tables.approvals.c.state == "pending"),
    )


def _budgets(connection: sa.Connection, spans: list[BudgetPeriod]) -> Iterable[Metric]:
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
    for span in spans:
        period = queries.period(connection, span)
        usd, tokens = accounting.limits(span, period)
        dollars = (
            None if nano is None else nano / NANO for nano in (usd, period.usd, period.held_usd)
        )
        values = (*dollars, tokens, period.tokens, period.held_tokens, span.end)
        for family, value in zip(gauges, values, strict=True):
            if value is not None:
                family.add_metric([span.budget.name, span.budget.team or ""], value)
    return gauges


async def ledger_figures(services: Services) -> list[Metric]:
    """The ledger's figures, if it is this replica's turn and the database answers."""

    def query(connection: sa.Connection) -> list[Metric]:
        now = time.time()
        return [*_activity(connection, now), *_budgets(connection, services.spans(now))]

    with contextlib.suppress(DatabaseError, TimeoutError):
        async with asyncio.timeout(_LEDGER_PATIENCE_SECONDS):
            if await services.ledger.run(
                lambda b: replicas.take_lease(b.connection, services.replica)
            ):
                return await read(services, query)
    return []

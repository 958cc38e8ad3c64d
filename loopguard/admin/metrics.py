"""`/metrics`, for Prometheus.

Counters tell what this replica did. The ledger's figures are the same for all replicas, so only
the one that holds a lease reports them. Either way, a sum over replicas is right.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import sqlalchemy as sa
from prometheus_client import ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from loopguard.admin.reading import read
from loopguard.errors import DatabaseError
from loopguard.guard.services import Services
from loopguard.sinks.prometheus import PrometheusSink
from loopguard.spend.budgets import BudgetPeriod
from loopguard.store import accounting, counts, queries, replicas
from loopguard.units import NANO

_ACTIVE_SECONDS = 300
_PAUSED_SECONDS = 86_400
_LEDGER_TIMEOUT_SECONDS = 4


@dataclass
class _Scrape(Collector):
    """The metrics of one scrape, in the form that prometheus-client's encoders take."""

    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def route(services: Services) -> Route:
    """Start counting this replica's events, and return the route that reports them."""
    counters = PrometheusSink()
    services.add_sink(counters)
    ProcessCollector(namespace="loopguard", registry=counters.registry)

    async def metrics(request: Request) -> Response:
        from_ledger = await _ledger_figures(services)
        scrape = _Scrape([*counters.registry.collect(), *_health(services), *from_ledger])
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        body = await asyncio.to_thread(encode, scrape)
        return Response(body, headers={"content-type": content_type})

    return Route("/metrics", metrics)


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily("loopguard_" + name, text, value)


def _health(services: Services) -> Iterator[Metric]:
    usable = not (services.ledger.down or services.database.file_is_gone)
    yield _gauge("database_up", "Whether this replica can use the ledger.", usable)
    text = "1 while an upstream keeps losing calls, and gets one at a time."
    down = GaugeMetricFamily("loopguard_upstream_down", text, labels=["upstream"])
    for name, upstream in {each.name: each for each in services.upstreams.values()}.items():
        down.add_metric([name], services.outages.is_down(upstream))
    yield down


async def _ledger_figures(services: Services) -> list[Metric]:
    """The ledger's figures, if this replica holds the lease and the database answers."""

    def query(connection: sa.Connection) -> list[Metric]:
        now = time.time()
        return [*_activity(connection, now), *_budgets(connection, services.shared_periods(now))]

    with contextlib.suppress(DatabaseError, TimeoutError):
        async with asyncio.timeout(_LEDGER_TIMEOUT_SECONDS):
            has_lease = await services.ledger.run(
                lambda work: replicas.take_lease(work.connection, services.replica)
            )
            if has_lease:
                return await read(services, query)
    return []


def _activity(connection: sa.Connection, now: float) -> Iterator[Metric]:
    yield _gauge(
        "active_sessions",
        "Sessions with a call in flight, or one in the last five minutes.",
        counts.active_sessions(connection, now - _ACTIVE_SECONDS),
    )
    yield _gauge(
        "paused_sessions",
        "Sessions that were paused in the last day and still are.",
        counts.paused_sessions(connection, now - _PAUSED_SECONDS),
    )
    yield _gauge("calls_in_flight", "Calls that have a hold.", counts.held_calls(connection))
    pending = counts.pending_approvals(connection)
    yield _gauge("pending_approvals", "Tool calls that wait for a person.", pending)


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

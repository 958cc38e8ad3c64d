"""`/metrics`, for Prometheus.

Counters tell what this replica did. The ledger's figures are the same for all replicas, so only
one reports them. Either way, a sum over replicas is right.

A call only adds to plain dictionaries, on the event loop. prometheus-client's own counters take
a lock for each label, and several times as long.
"""

import asyncio
import contextlib
import functools
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import get_args

import sqlalchemy as sa
from genai_prices import data_snapshot
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from loopguard.config import Settings
from loopguard.guard.core import Core
from loopguard.guard.observers import Observer, Timing
from loopguard.loops.rules import Detector
from loopguard.spend import families
from loopguard.spend.budgets import Span, bare_name
from loopguard.store import accounting, history, replicas, spending, tables
from loopguard.store.book import Charge
from loopguard.store.database import DatabaseError
from loopguard.store.records import Event
from loopguard.units import NANO

OTHER = "other"
_MOST_VALUES = 100  # of one label
_MOST_MODELS_REMEMBERED = 2_000
_ACTIVE_SECONDS = 300
_PAUSED_SECONDS = 86_400
_LEDGER_PATIENCE_SECONDS = 4
_PROVIDER_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600)
_OVERHEAD_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)
_CAPS = ("max_usd", "max_tokens", "max_turns", "timeout")
_DETECTORS = get_args(get_args(Detector)[0])

Labels = tuple[str, ...]


class _Counter:
    """`expected` series start at zero, since `increase()` misses a series' first step."""

    def __init__(
        self, name: str, text: str, labels: str, expected: Iterable[Labels] = (), unit: int = 1
    ) -> None:
        self._name, self._text, self._labels, self._unit = name, text, labels.split(), unit
        self.values: dict[Labels, int] = defaultdict(int, dict.fromkeys(expected, 0))

    def collect(self) -> Metric:
        family = CounterMetricFamily("loopguard_" + self._name, self._text, labels=self._labels)
        for labels, value in self.values.items():
            family.add_metric(labels, value / self._unit)
        return family


class _Histogram:
    def __init__(self, name: str, text: str, bounds: tuple[float, ...]) -> None:
        self._name, self._text, self._bounds = name, text, bounds
        # By upstream: a count for each bucket and for the rest, then the sum.
        self._rows: dict[str, list[float]] = defaultdict(lambda: [0] * (len(bounds) + 2))

    def observe(self, upstream: str, seconds: float) -> None:
        row = self._rows[upstream]
        row[bisect_left(self._bounds, seconds)] += 1
        row[-1] += seconds

    def collect(self) -> Metric:
        family = HistogramMetricFamily("loopguard_" + self._name, self._text, labels=["upstream"])
        bounds = [*(str(float(bound)) for bound in self._bounds), "+Inf"]
        for upstream, (*counts, total) in self._rows.items():
            family.add_metric([upstream], list(zip(bounds, accumulate(counts), strict=True)), total)
        return family


class _Bounded(dict[str, str]):
    """A label's first values stand for themselves, and later ones share one."""

    def __missing__(self, value: str) -> str:
        return self.setdefault(value, value) if len(self) < _MOST_VALUES else OTHER


@functools.cache
def _listed_models() -> frozenset[str]:
    providers = data_snapshot.get_snapshot().providers
    return frozenset(bare_name(model.id) for provider in providers for model in provider.models)


class _Models(dict[str, str]):
    """From a model's name, which any client can make up, to a label that none can."""

    def __init__(self, settings: Settings, labels: _Bounded) -> None:
        self.settings, self._labels = settings, labels
        self._configured = {
            bare_name(name): model
            for model, price in settings.prices.items()
            for name in (*price.aliases, model)
        }

    def __missing__(self, model: str) -> str:
        if len(self) >= _MOST_MODELS_REMEMBERED:
            self.clear()
        name = bare_name(model)
        if name not in self._configured and name not in _listed_models():
            brand = families.brand_of(name)
            name = f"{brand[0]}-unlisted" if brand else OTHER
        return self.setdefault(model, self._labels[self._configured.get(name, name)])


def _outcome(timing: Timing) -> str:
    if timing.action == "reply":
        return "answered"
    if not timing.status:
        return "abandoned"
    if timing.action == "reject" and timing.status not in (502, 504):
        return "unavailable" if timing.status == 503 else "rejected"
    return "ok" if timing.status < 300 else "provider_error"


class Tally(Observer):
    """What this replica has done since it started."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._teams, self._upstreams, self._model_labels = _Bounded(), _Bounded(), _Bounded()
        self._models = _Models(core.settings, self._model_labels)
        self._calls = _Counter("calls", "Requests to paid routes.", "team model outcome")
        self._refusals = _Counter(
            "refusals",
            "Requests to paid routes that LoopGuard turned away.",
            "reason",
            ((why,) for why in (*_CAPS, "budget", "loop", "unpriced", "database", "busy")),
        )
        self._tokens = _Counter(
            "tokens", "Tokens that providers reported. Kinds do not overlap.", "team model kind"
        )
        self._spend = _Counter("spend_usd", "Dollars charged.", "team model", unit=NANO)
        self._corrections = _Counter(
            "spend_returned_usd",
            "Dollars given back when reported usage replaced a higher estimate.",
            "team model",
            unit=NANO,
        )
        self._estimated = _Counter(
            "estimated_calls",
            "Calls charged as estimates.",
            "cause",
            [("no_usage",), ("family_price",)],
        )
        self._unpriced = _Counter("unpriced_calls", "Calls with no known price.", "", [()])
        self._loops = _Counter(
            "loops",
            "Loops that got a note, were stopped, or were only observed.",
            "detector action",
            ((detector, action) for detector in _DETECTORS for action in ("note", "stop")),
        )
        self._interventions = _Counter(
            "interventions",
            "What LoopGuard or a person did to a session.",
            "action reason",
            [
                *(
                    (act, why)
                    for act in ("note", "final_answer", "reject")
                    for why in ("loop", *_CAPS)
                ),
                *(
                    (act, "operator")
                    for act in ("pause", "resume", "stop", "steer", "approve", "deny")
                ),
            ],
        )
        self._gates = _Counter(
            "gates",
            "Results of the gates of loopguard run.",
            "gate result",
            ((gate, end) for gate in ("artifact", "check", "goal") for end in ("passed", "failed")),
        )
        self._latency = _Histogram(
            "provider_latency_seconds", "From sending a call to its last byte.", _PROVIDER_BUCKETS
        )
        self._first_chunk = _Histogram(
            "first_chunk_seconds", "From sending a call to its first chunk.", _PROVIDER_BUCKETS
        )
        self._overhead = _Histogram(
            "overhead_seconds",
            "From having a request to sending or refusing it, less waits for room or a person.",
            _OVERHEAD_BUCKETS,
        )

    def collect(self) -> list[Metric]:
        kinds = _Counter | _Histogram
        return [each.collect() for each in vars(self).values() if isinstance(each, kinds)]

    def _model(self, name: str) -> str:
        if self._models.settings is not self._core.settings:
            self._models = _Models(self._core.settings, self._model_labels)
        return self._models[name]

    def timed(self, timing: Timing) -> None:
        outcome, upstream = _outcome(timing), self._upstreams[timing.upstream]
        self._calls.values[self._teams[timing.team], self._model(timing.model), outcome] += 1
        if outcome in ("rejected", "unavailable"):
            self._refusals.values[timing.reason,] += 1
        self._overhead.observe(upstream, timing.overhead)
        if timing.latency is not None:
            self._latency.observe(upstream, timing.latency)
        if timing.first_chunk is not None:
            self._first_chunk.observe(upstream, timing.first_chunk)

    def charged(self, charge: Charge) -> None:
        call, replaced = charge
        if call.state == "void" and replaced is None:
            return
        team, model = self._teams[call.team], self._model(call.model)
        added = call.usd - (replaced.usd if replaced else 0)
        self._spend.values[team, model] += max(added, 0)
        self._corrections.values[team, model] += max(-added, 0)
        if call.state == "settled":
            fresh = max(call.input_tokens - call.cache_read_tokens - call.cache_write_tokens, 0)
            tokens = self._tokens.values
            tokens[team, model, "input"] += fresh
            tokens[team, model, "cache_read"] += call.cache_read_tokens
            tokens[team, model, "cache_write"] += call.cache_write_tokens
            tokens[team, model, "output"] += call.output_tokens
        if replaced is None and call.estimated:
            self._estimated.values["family_price" if call.state == "settled" else "no_usage",] += 1
        if replaced is None and call.unpriced:
            self._unpriced.values[()] += 1

    def event(self, event: Event) -> None:
        if event.kind == "gate":
            self._gates.values[event.reason, "passed" if event.data["passed"] else "failed"] += 1
        elif event.session_id and event.kind != "estimate":
            self._interventions.values[event.kind, event.reason] += 1
            if detector := event.data.get("detector"):
                action = event.kind if event.kind in ("note", "observed") else "stop"
                self._loops.values[detector, action] += 1


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily("loopguard_" + name, text, value)


def _activity(connection: sa.Connection, now: float) -> Iterator[Metric]:
    session, call = tables.sessions.c, tables.calls.c

    def count(table: sa.Table, *terms: sa.ColumnElement[bool] | sa.TextClause) -> int:
        return connection.scalar(sa.select(sa.func.count()).select_from(table).where(*terms)) or 0

    lately = session.updated_at > now - _ACTIVE_SECONDS
    active = sa.union(
        sa.select(session.id).where(session.state == "active", lately),
        sa.select(call.session_id).where(spending.HELD),
    )
    yield _gauge(
        "active_sessions",
        "Sessions with a call in flight, or one in the last five minutes.",
        connection.scalar(sa.select(sa.func.count()).select_from(active.subquery())) or 0,
    )
    today = session.updated_at > now - _PAUSED_SECONDS
    yield _gauge(
        "paused_sessions",
        "Sessions that were paused in the last day and still are.",
        count(tables.sessions, session.state == "paused", today),
    )
    yield _gauge("calls_in_flight", "Calls that have a hold.", count(tables.calls, spending.HELD))
    yield _gauge(
        "pending_approvals",
        "Tool calls that wait for a person.",
        count(tables.approvals, tables.approvals.c.state == "pending"),
    )


def _budgets(connection: sa.Connection, spans: list[Span]) -> Iterable[Metric]:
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
        period = history.period(connection, span)
        usd, tokens = accounting.limits(span, period)
        dollars = (
            None if nano is None else nano / NANO for nano in (usd, period.usd, period.held_usd)
        )
        values = (*dollars, tokens, period.tokens, period.held_tokens, span.end)
        for gauge, value in zip(gauges, values, strict=True):
            if value is not None:
                gauge.add_metric([span.budget.name, span.budget.team or ""], value)
    return gauges


async def _shared(core: Core) -> list[Metric]:
    """The ledger's figures, if it is this replica's turn and the database answers."""

    def read() -> list[Metric]:
        now = time.time()
        with core.database.read() as connection:
            return [*_activity(connection, now), *_budgets(connection, core.spans(now))]

    with contextlib.suppress(DatabaseError, TimeoutError):
        async with asyncio.timeout(_LEDGER_PATIENCE_SECONDS):
            if await core.ledger.run(lambda b: replicas.take_lease(b.connection, core.replica)):
                return await asyncio.to_thread(read)
    return []


class _Snapshot(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def routes(core: Core) -> list[BaseRoute]:
    tally = Tally(core)
    core.observers.append(tally)

    async def metrics(request: Request) -> Response:
        shared = await _shared(core)
        up = _gauge("database_up", "Whether this replica can use the ledger.", not core.ledger.down)
        registry = CollectorRegistry()
        registry.register(_Snapshot([*tally.collect(), up, *shared]))
        ProcessCollector(namespace="loopguard", registry=registry)
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        body = await asyncio.to_thread(encode, registry)
        return Response(body, headers={"content-type": content_type})

    return [Route("/metrics", metrics)]

"""Counts what this replica has done since it started."""

import functools
from collections.abc import Iterable
from itertools import product

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics

from loopguard import events
from loopguard.config import Settings
from loopguard.loops.settings import DETECTORS
from loopguard.sinks.labels import Bounded, ModelLabels
from loopguard.spend.caps import CAP_NAMES
from loopguard.units import NANO

_PROVIDER_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600)
_OVERHEAD_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)
_WAIT_BUCKETS = (0, 0.1, 0.5, 1, 2.5, 5, 10, 20, 30, 60)
_OTHER_REFUSALS = ("budget", "loop", "unpriced", "database", "busy", "outage", "rate", "model")
_NO_INTERVENTIONS = (
    events.HoldCharged,
    events.LoopRecovered,
    events.CapsTightened,
    events.RunFinished,
)


def _outcome(call: events.CallFinished) -> str:
    if call.action == "reply":
        return "answered"
    if not call.status:
        return "abandoned"
    if call.action == "reject" and call.status not in (502, 504):  # those are the provider's
        return "unavailable" if call.status == 503 else "rejected"
    return "ok" if call.status < 300 else "provider_error"


class PrometheusSink(events.Sink):
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        # `labels` checks its arguments and takes a lock each time. Label values are bounded.
        self._series = functools.cache(lambda metric, *values: metric.labels(*values))
        self._teams, self._upstreams, self._model_labels = Bounded(), Bounded(), Bounded()
        self._calls = self._counter("calls", "Requests to paid routes.", "team model outcome")
        self._refusals = self._counter(
            "refusals",
            "Requests to paid routes that LoopGuard turned away.",
            "reason",
            product((*CAP_NAMES, *_OTHER_REFUSALS)),
        )
        self._tokens = self._counter(
            "tokens", "Tokens that providers reported. Kinds do not overlap.", "team model kind"
        )
        self._spend = self._counter("spend_usd", "Dollars charged.", "team model")
        self._returned = self._counter(
            "spend_returned_usd",
            "Dollars given back, when reported usage or a person corrected an estimate.",
            "team model",
        )
        self._estimated = self._counter(
            "estimated_calls",
            "Calls charged as estimates.",
            "cause",
            product(("no_usage", "family_price")),
        )
        self._estimated_spend = self._counter(
            "estimated_spend_usd",
            "Dollars first charged as estimates.",
            "cause",
            product(("no_usage", "family_price")),
        )
        self._reloads = self._counter(
            "config_reloads", "Changes of the config file.", "result", product(("ok", "failed"))
        )
        self._config_ok = Gauge(
            "loopguard_config_ok",
            "0 while the config file has an error, so that older settings are in force.",
            registry=self.registry,
        )
        self._config_ok.set(1)
        self._unpriced = self._counter("unpriced_calls", "Calls with no known price.", "")
        self._loops = self._counter(
            "loops",
            "Loops that got a note, were stopped, or were only observed.",
            "detector action",
            product(DETECTORS, ("note", "stop")),
        )
        self._interventions = self._counter(
            "interventions",
            "What LoopGuard or a person did to a session.",
            "action reason",
            [
                *product(("note", "final_answer", "reject"), ("loop", *CAP_NAMES)),
                *product(("lowered",), ("cap",)),
                *product(("cut",), ("loop", "budget", "max_usd", "max_tokens")),
                *product(("pause", "resume", "stop", "steer", "approve", "deny"), ["operator"]),
            ],
        )
        self._gates = self._counter(
            "gates",
            "Results of the gates of loopguard run.",
            "gate result",
            product(("artifact", "check", "goal"), ("passed", "failed")),
        )
        self._latency = self._histogram(
            "provider_latency_seconds", "From sending a call to its last byte.", _PROVIDER_BUCKETS
        )
        self._first_chunk = self._histogram(
            "first_chunk_seconds", "From sending a call to its first chunk.", _PROVIDER_BUCKETS
        )
        self._overhead = self._histogram(
            "overhead_seconds",
            "From having a request to sending or refusing it, less waits for room or a person.",
            _OVERHEAD_BUCKETS,
        )
        self._waits = self._histogram(
            "wait_seconds", "How long each call waited for room under a cap.", _WAIT_BUCKETS
        )

    def _counter(
        self, name: str, text: str, labels: str, expected: Iterable[tuple[str, ...]] = ()
    ) -> Counter:
        """The `expected` series start at zero, since `increase()` misses a series' first step."""
        counter = Counter(name, text, labels.split(), "loopguard", registry=self.registry)
        for values in expected:
            counter.labels(*values)
        return counter

    def _histogram(self, name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
        registry = self.registry
        return Histogram(name, text, ["upstream"], "loopguard", registry=registry, buckets=buckets)

    def configure(self, settings: Settings) -> None:
        self._models = ModelLabels(settings, self._model_labels)

    def emit(self, event: events.Event) -> None:
        if isinstance(event, events.CallFinished):
            self._finished(event)
        elif isinstance(event, events.CallCharged):
            self._charged(event)
        elif isinstance(event, events.ConfigReloaded):
            self._reloads.labels("ok" if event.ok else "failed").inc()
            self._config_ok.set(event.ok)
        elif isinstance(event, events.GateChecked):
            self._gates.labels(event.gate, "passed" if event.passed else "failed").inc()
        elif isinstance(event, events.TimelineEvent) and event.session:
            self._intervened(event)

    def _finished(self, call: events.CallFinished) -> None:
        outcome, upstream = _outcome(call), self._upstreams[call.upstream]
        team, model = self._teams[call.team], self._models.label(call.model)
        self._series(self._calls, team, model, outcome).inc()
        if outcome in ("rejected", "unavailable"):
            self._series(self._refusals, call.reason).inc()
        self._series(self._overhead, upstream).observe(call.overhead)
        self._series(self._waits, upstream).observe(call.waited)
        if call.latency is not None:
            self._series(self._latency, upstream).observe(call.latency)
        if call.first_chunk is not None:
            self._series(self._first_chunk, upstream).observe(call.first_chunk)

    def _charged(self, charge: events.CallCharged) -> None:
        if not (charge.usd or charge.tokens or charge.estimated or charge.unpriced):
            return
        team, model = self._teams[charge.team], self._models.label(charge.model)
        # Looking a series up makes it exist, at zero.
        spent = self._series(self._spend, team, model)
        returned = self._series(self._returned, team, model)
        (spent if charge.usd > 0 else returned).inc(abs(charge.usd) / NANO)
        for kind, count in charge.tokens.items():
            tokens = self._series(self._tokens, team, model, kind)
            if count:
                tokens.inc(count)
        if charge.estimated:
            self._series(self._estimated, charge.estimated).inc()
            self._series(self._estimated_spend, charge.estimated).inc(max(charge.usd, 0) / NANO)
        if charge.unpriced:
            self._unpriced.inc()

    def _intervened(self, event: events.TimelineEvent) -> None:
        if isinstance(event, _NO_INTERVENTIONS):
            return
        self._interventions.labels(event.kind, event.reason).inc()
        if isinstance(event, events.Intervention) and event.detector:
            action = event.kind if event.kind in ("note", "observed") else "stop"
            self._loops.labels(event.detector, action).inc()

"""Counts what this replica does."""

from itertools import product

from prometheus_client.core import (
    Metric,
)

from loopguard.admin.metrics.labels import Bounded, ModelLabels
from loopguard.admin.metrics.series import Counter, Histogram
from loopguard.guard.observers import Observer, Timing
from loopguard.guard.services import Services
from loopguard.loops.settings import DETECTORS
from loopguard.spend.caps import CAP_NAMES
from loopguard.store.records import EventRow
from loopguard.store.unit_of_work import Charge
from loopguard.units import NANO

_PROVIDER_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600)
_OVERHEAD_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)


def _outcome(timing: Timing) -> str:
    if timing.action == "reply":
        return "answered"
    if not timing.status:
        return "abandoned"
    if timing.action == "reject" and timing.status not in (502, 504):  # those are the provider's
        return "unavailable" if timing.status == 503 else "rejected"
    return "ok" if timing.status < 300 else "provider_error"


class Tally(Observer):
    """What this replica has done since it started."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._teams, self._upstreams, self._model_labels = Bounded(), Bounded(), Bounded()
        self._models = ModelLabels(services.settings, self._model_labels)
        self._calls = Counter("calls", "Requests to paid routes.", "team model outcome")
        self._refusals = Counter(
            "refusals",
            "Requests to paid routes that LoopGuard turned away.",
            "reason",
            ((why,) for why in (*CAP_NAMES, "budget", "loop", "unpriced", "database", "busy")),
        )
        self._tokens = Counter(
            "tokens", "Tokens that providers reported. Kinds do not overlap.", "team model kind"
        )
        self._spend = Counter("spend_usd", "Dollars charged.", "team model", unit=NANO)
        self._corrections = Counter(
            "spend_returned_usd",
            "Dollars given back when reported usage replaced a higher estimate.",
            "team model",
            unit=NANO,
        )
        self._estimated = Counter(
            "estimated_calls",
            "Calls charged as estimates.",
            "cause",
            [("no_usage",), ("family_price",)],
        )
        self._unpriced = Counter("unpriced_calls", "Calls with no known price.", "", [()])
        self._loops = Counter(
            "loops",
            "Loops that got a note, were stopped, or were only observed.",
            "detector action",
            product(DETECTORS, ("note", "stop")),
        )
        self._interventions = Counter(
            "interventions",
            "What LoopGuard or a person did to a session.",
            "action reason",
            [
                *product(("note", "final_answer", "reject"), ("loop", *CAP_NAMES)),
                *product(("pause", "resume", "stop", "steer", "approve", "deny"), ["operator"]),
            ],
        )
        self._gates = Counter(
            "gates",
            "Results of the gates of loopguard run.",
            "gate result",
            product(("artifact", "check", "goal"), ("passed", "failed")),
        )
        self._latency = Histogram(
            "provider_latency_seconds", "From sending a call to its last byte.", _PROVIDER_BUCKETS
        )
        self._first_chunk = Histogram(
            "first_chunk_seconds", "From sending a call to its first chunk.", _PROVIDER_BUCKETS
        )
        self._overhead = Histogram(
            "overhead_seconds",
            "From having a request to sending or refusing it, less waits for room or a person.",
            _OVERHEAD_BUCKETS,
        )

    def collect(self) -> list[Metric]:
        kinds = Counter | Histogram
        return [each.collect() for each in vars(self).values() if isinstance(each, kinds)]

    def _model(self, name: str) -> str:
        if self._models.settings is not self._services.settings:
            self._models = ModelLabels(self._services.settings, self._model_labels)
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

    def event(self, event: EventRow) -> None:
        if event.kind == "gate":
            self._gates.values[event.reason, "passed" if event.data["passed"] else "failed"] += 1
        elif event.session_id and event.kind != "estimate":
            self._interventions.values[event.kind, event.reason] += 1
            if detector := event.data.get("detector"):
                action = event.kind if event.kind in ("note", "observed") else "stop"
                self._loops.values[detector, action] += 1

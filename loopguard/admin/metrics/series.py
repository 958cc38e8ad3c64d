"""Counters and histograms as plain dictionaries, which a call adds to on the event loop.

prometheus-client's own take a lock for each label, and several times as long.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

Labels = tuple[str, ...]


class Counter:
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


class Histogram:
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


def gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily("loopguard_" + name, text, value)

"""`/metrics`, for Prometheus.

Counters tell what this replica did. The ledger's figures are the same for all replicas, so only
one reports them. Either way, a sum over replicas is right.
"""

import asyncio

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from loopguard.admin.metrics.shared import gauge, ledger_figures
from loopguard.guard.services import Services
from loopguard.sinks.prometheus import PrometheusSink


class _Snapshot(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def _outages(services: Services) -> Metric:
    text = "1 while an upstream keeps losing calls, and gets one at a time."
    down = GaugeMetricFamily("loopguard_upstream_down", text, labels=["upstream"])
    for name, upstream in {each.name: each for each in services.upstreams.values()}.items():
        down.add_metric([name], services.outages.is_down(upstream))
    return down


def routes(services: Services) -> list[BaseRoute]:
    counters = PrometheusSink()
    services.add_sink(counters)

    async def metrics(request: Request) -> Response:
        shared = await ledger_figures(services)
        usable = not (services.ledger.down or services.database.file_is_gone)
        up = gauge("database_up", "Whether this replica can use the ledger.", usable)
        registry = CollectorRegistry()
        registry.register(
            _Snapshot([*counters.registry.collect(), up, _outages(services), *shared])
        )
        ProcessCollector(namespace="loopguard", registry=registry)
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        body = await asyncio.to_thread(encode, registry)
        return Response(body, headers={"content-type": content_type})

    return [Route("/metrics", metrics)]

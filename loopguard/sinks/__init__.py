"""Where events go. A sink subclasses `events.Sink`, and is listed in `from_settings`."""

import logging
import os

from loopguard.config import Settings
from loopguard.events import Sink
from loopguard.sinks.log import LogSink

_OTLP_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def from_settings(settings: Settings) -> list[Sink]:
    """The sinks of every front end. The admin port adds Prometheus's."""
    sinks: list[Sink] = [LogSink()]
    return sinks + _tracing()


def _tracing() -> list[Sink]:
    turned_off = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() == "none"
    if turned_off or not any(os.environ.get(name, "").strip() for name in _OTLP_VARIABLES):
        return []
    try:
        from loopguard.sinks.traces import TraceSink

        return [TraceSink()]
    except ImportError as error:
        logging.getLogger("loopguard").warning(
            "No traces are sent (%s). Install LoopGuard as 'loopguard-proxy[otel]', and for gRPC "
            "also opentelemetry-exporter-otlp-proto-grpc.",
            error,
        )
        return []

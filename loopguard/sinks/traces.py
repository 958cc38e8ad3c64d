"""An OpenTelemetry span for each paid call, under the GenAI conventions, with no content."""

import importlib
import os
import threading
import time
from typing import Any
from urllib.parse import urlsplit

from cachetools import LRUCache
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from loopguard import events
from loopguard.spend import tags
from loopguard.text import clean
from loopguard.units import NANO
from loopguard.wire.response import ResponseSummary

_CLOSE_SECONDS = 3
_MAX_OPEN_CALLS = 10_000
# Where the conventions have another name than we do.
_PROVIDERS = {
    "aws": "aws.bedrock",
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gen_ai",
    "google": "gcp.gen_ai",
    "mistral": "mistral_ai",
    "x-ai": "x_ai",
}
# An event's other details can quote a tool call or a person's message.
_EVENT_DETAILS = ("reason", "detector", "count", "limit", "thinking")
_TimedEvents = list[tuple[events.TimelineEvent, int]]  # each with its time in nanoseconds


class TraceSink(events.Sink):
    """Spans are queued, and a thread of the SDK sends them. A full queue drops spans."""

    def __init__(self) -> None:
        resource = Resource.create()
        if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
            resource = resource.merge(Resource({SERVICE_NAME: "loopguard"}))
        # Not the global provider, which belongs to the program that LoopGuard may run inside.
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(_exporter()))
        self._tracer = self._provider.get_tracer("loopguard")
        self._propagator = TraceContextTextMapPropagator()
        self._by_call: LRUCache[str, _TimedEvents] = LRUCache(_MAX_OPEN_CALLS)

    def emit(self, event: events.Event) -> None:
        if isinstance(event, events.CallFinished):
            self._record(event)
        elif isinstance(event, events.TimelineEvent) and event.call_id:
            self._by_call.setdefault(event.call_id, []).append((event, time.time_ns()))

    def close(self) -> None:
        # The SDK would retry a dead collector for longer than a shutdown may take.
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(_CLOSE_SECONDS)

    def _record(self, call: events.CallFinished) -> None:
        parent = self._propagator.extract({"traceparent": call.traceparent}, Context())
        span = self._tracer.start_span(
            f"{_operation(call.api)} {call.model}".strip(),
            parent,
            SpanKind.CLIENT,
            _present(_request_attributes(call) | _reply_attributes(call.summary)),
            start_time=round(call.started_at * 1e9),
        )
        for event, at in self._by_call.pop(call.call_id, []):
            details = {f"loopguard.{name}": getattr(event, name, None) for name in _EVENT_DETAILS}
            span.add_event(f"loopguard.{event.kind}", _present(details), at)
        if error := _error_type(call):
            span.set_attribute("error.type", error)
            span.set_status(StatusCode.ERROR)
        span.end(round(call.ended_at * 1e9))


def _exporter() -> SpanExporter:
    variables = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    protocol = next(filter(None, map(os.environ.get, variables)), "")
    transport = "grpc" if protocol.strip().lower() == "grpc" else "http"
    module = importlib.import_module(
        f"opentelemetry.exporter.otlp.proto.{transport}.trace_exporter"
    )
    exporter: SpanExporter = module.OTLPSpanExporter()
    return exporter


def _operation(api: str) -> str:
    if "embed" in api:
        return "embeddings"
    if any(name in api for name in ("gemini", "code-assist")):
        return "generate_content"
    return "text_completion" if "completion" in api else "chat"


def _provider(call: events.CallFinished) -> str:
    """An upstream that we do not know goes by whose API it speaks, as the conventions allow."""
    name = call.provider if call.provider not in ("", "free") else call.api.partition("-")[0]
    return _PROVIDERS.get(name, name)


def _request_attributes(call: events.CallFinished) -> dict[str, Any]:
    address = urlsplit(call.url)
    return {
        "gen_ai.operation.name": _operation(call.api),
        "gen_ai.provider.name": _provider(call),
        "gen_ai.request.model": call.model,
        "gen_ai.request.max_tokens": call.max_tokens,
        "gen_ai.request.stream": call.stream,
        "gen_ai.response.time_to_first_chunk": call.first_chunk if call.stream else None,
        # The conventions allow only a real id here, and not one that we inferred.
        "gen_ai.conversation.id": call.session if call.session_is_named else None,
        "server.address": address.hostname,
        "server.port": address.port or (443 if address.scheme == "https" else 80),
        "http.response.status_code": call.status or None,
        "loopguard.cost_usd": call.usd / NANO,
        "loopguard.session": call.session,
        "loopguard.call": call.call_id,
        "loopguard.team": call.team,
        "loopguard.key": call.key_id,
        "loopguard.action": call.action,
        "loopguard.reason": call.reason,
        "loopguard.waited_seconds": call.waited or None,
        **{f"loopguard.tag.{name}": value for name, value in tags.decode(call.tags).items()},
    }


def _reply_attributes(summary: ResponseSummary | None) -> dict[str, Any]:
    if summary is None:
        return {}
    attributes: dict[str, Any] = {
        "gen_ai.response.model": clean(summary.model),
        "gen_ai.response.id": clean(summary.id),
    }
    if (usage := summary.usage) is not None:
        attributes |= {
            "gen_ai.usage.input_tokens": usage.input,
            "gen_ai.usage.output_tokens": usage.output,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
            "gen_ai.usage.cache_write.input_tokens": usage.cache_write,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning,
        }
    if summary.ended:
        reason = "length" if summary.hit_limit else "tool_calls" if summary.calls else "stop"
        attributes["gen_ai.response.finish_reasons"] = [reason]
    return attributes


def _error_type(call: events.CallFinished) -> str:
    if call.broke_off:
        return "connection"
    if call.status >= 400:
        return str(call.status)
    return "provider_error" if call.summary and call.summary.refused else ""


def _present(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value not in (None, "")}

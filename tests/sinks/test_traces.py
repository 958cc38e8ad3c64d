"""Spans as they arrive over OTLP, decoded with OpenTelemetry's own protocol classes."""

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.guard.teams.team import Webhook
from tests.support import CHAT, MESSAGES, MODEL, Agent, Raw, Reply, Usage, eventually, stuck

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture
def collector():
    with Webhook() as receiver:
        yield receiver


def traced(launch, collector):
    return launch(
        env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "20"}
    )


def spans(collector):
    batches = (ExportTraceServiceRequest.FromString(body) for _, _, body in collector.attempts)
    scopes = (s for batch in batches for r in batch.resource_spans for s in r.scope_spans)
    return [span for scope in scopes for span in scope.spans]


def attributes(owner):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in owner.attributes}


def test_each_call_is_a_span_under_its_callers_with_no_content(launch, provider, collector):
    proxy = traced(launch, collector)
    provider.script(
        Reply("A private reply.", usage=Usage(1_000, 500, cache_read=20)), Raw(b"{}", 529)
    )
    headers = {"traceparent": f"00-{TRACE}-{PARENT}-01", "x-loopguard-tags": "env=ci"}
    session = Agent(proxy, MESSAGES, stream=True, headers=headers).ask().session
    usd = proxy.settled(session)["usd"]
    Agent(proxy, CHAT, session=None, headers={"traceparent": "junk"}).ask()
    provider.always(stuck)
    answers = Agent(proxy, CHAT).run()
    proxy.stop()

    first, failed, *looping = spans(collector)
    assert (first.trace_id.hex(), first.parent_span_id.hex()) == (TRACE, PARENT)
    assert (first.name, first.kind) == (f"chat {MODEL}", Span.SPAN_KIND_CLIENT)
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": MODEL,
        "gen_ai.request.max_tokens": 1000,
        "gen_ai.request.stream": True,
        "gen_ai.usage.input_tokens": 1_020,
        "gen_ai.usage.output_tokens": 500,
        "gen_ai.usage.cache_read.input_tokens": 20,
        "gen_ai.conversation.id": session,
        "server.address": "127.0.0.1",
        "loopguard.cost_usd": usd,
        "loopguard.tag.env": "ci",
    }
    assert {name: attributes(first).get(name) for name in expected} == expected
    assert (failed.status.code, attributes(failed)["error.type"]) == (
        Status.STATUS_CODE_ERROR,
        "529",
    )
    assert not failed.parent_span_id and "gen_ai.conversation.id" not in attributes(failed)
    events = [event for span in looping for event in span.events]
    assert len(looping) == len(answers)
    assert [events[0].name, events[-1].name] == ["loopguard.note", "loopguard.final_answer"]
    assert attributes(events[0])["loopguard.detector"] == "repeat"
    sent = b"".join(body for _, _, body in collector.attempts)
    assert not [word for word in (b"private", b"needle", b"grep", b"made-up") if word in sent]


def test_a_collector_that_hangs_delays_no_call_and_no_shutdown(launch, provider, collector):
    collector.answering.clear()
    proxy = traced(launch, collector)
    Agent(proxy, CHAT).ask()
    eventually(lambda: collector.attempts, "the first export")
    assert [Agent(proxy, CHAT).ask().status for _ in range(5)] == [200] * 5
    assert proxy.stop() == 0 and not collector.answering.is_set()
    collector.answering.set()

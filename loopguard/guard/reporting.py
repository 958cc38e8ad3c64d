"""Builds the event that tells the sinks of a finished call."""

import time

from loopguard.events import CallFinished
from loopguard.guard.flow import Flow
from loopguard.guard.responses import Refusal
from loopguard.guard.writer import Admission
from loopguard.policy.call import PreparedCall


def call_finished(
    flow: Flow,
    call: PreparedCall,
    admission: Admission | None,
    refusal: Refusal | None,
    wants_content: bool,
) -> CallFinished:
    """With neither an admission nor a refusal, the agent left before its call was decided."""
    result, row = flow.result, admission.row if admission else call.row
    action, reason = (row.action, row.reason) if admission else ("reject", "gone")
    if refusal is not None:
        action, reason, result.status = "reject", refusal.reason, refusal.status
    return CallFinished(
        call_id=row.id,
        session=row.session_id or call.lineage.session,
        thread=row.thread,
        client=call.client,
        side=admission.side if admission else call.client.side,
        upstream=row.upstream,
        model=row.model,
        team=row.team,
        action=action,
        reason=reason,
        status=result.status,
        started_at=row.started_at,
        ended_at=time.time(),
        traceparent=flow.http.named.get("traceparent", ""),
        overhead=result.overhead,
        waited=result.waited,
        first_chunk=result.first_chunk,
        latency=result.latency,
        usd=result.usd,
        headers=result.headers,
        error=result.error,
        broke_off=result.broke_off,
        denied=result.denied,
        summary=result.summary,
        session_is_named=bool(flow.session_name or call.client.session),
        provider=flow.upstream.provider,
        url=flow.upstream.url,
        api=row.api,
        key_id=row.key_id,
        tags=row.tags,
        stream=call.request is not None and call.request.options.stream,
        max_tokens=call.request.options.limit if call.request else None,
        request=call.request if wants_content else None,
    )

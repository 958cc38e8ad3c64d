"""Sends an admitted call to the provider, and copies its response to the agent."""

import asyncio
import contextlib
import logging

from loopguard.guard import refused_edits
from loopguard.guard.approvals import HeldResponse
from loopguard.guard.edits import edited_body, edits_in
from loopguard.guard.hangup import HangupWatch
from loopguard.guard.interfaces import UpstreamError, UpstreamResponse
from loopguard.guard.refused_edits import REFUSAL_STATUSES, EditRefused
from loopguard.guard.response_copy import ResponseCopy
from loopguard.guard.rolling_hold import RollingHold
from loopguard.guard.settlement import OpenCall
from loopguard.guard.stream_watch import EndEarly, StreamWatch

log = logging.getLogger("loopguard")


async def relay(open_call: OpenCall, earlier: EditRefused | None) -> HeldResponse | None:
    """Relay a call, and return the end of its response if that is still to be sent.

    `earlier` is the refusal of its last try, if this one has fewer edits. Raises `EditRefused`, or
    a `Refusal` if the provider gave no answer.
    """
    flow, admission = open_call.flow, open_call.admission
    interrupt = asyncio.timeout(None)  # the watchers make it expire, to stop waiting for bytes
    watch = StreamWatch(open_call, interrupt)
    reply = ResponseCopy(open_call, watch)
    try:
        async with interrupt:
            hangup, hold = HangupWatch(open_call, interrupt), None
            if admission.call.rolls and admission.stored:
                hold = RollingHold(open_call, watch, on_risk=reply.hold_tool_calls)
            try:
                response, asked_usage = await _send(open_call, earlier)
                with contextlib.closing(response):
                    return await reply.copy(response, hides_usage=asked_usage)
            finally:
                hangup.close()
                if hold is not None:
                    hold.close()
    except (TimeoutError, EndEarly):
        if watch.stop is not None:
            await open_call.settle(whole=False)
            await watch.record(watch.stop)
            await reply.end_early(watch.stop)
    except UpstreamError as error:
        open_call.sent, flow.result.broke_off = error.sent, True
        if not reply.started:
            raise flow.unreachable(error, admission.session.id) from None
        log.warning("A reply from %s was cut: %s.", flow.upstream.host, error)
        flow.client.abort()
    return None


async def _send(open_call: OpenCall, earlier: EditRefused | None) -> tuple[UpstreamResponse, bool]:
    """Send the request with its edits. Returns the response, and whether we asked for usage."""
    flow, call, decision = open_call.flow, open_call.admission.call, open_call.decision
    request, provider = call.request, flow.upstream.host_info.name
    if request is None:
        open_call.sent = True
        return await flow.send(), False
    body, asked_usage = edited_body(request, call, decision, provider), False
    if request.options.stream and "usage" not in call.refused:
        asked_usage = request.api.ask_usage(body, provider)

    if earlier is not None and earlier.edits == edits_in(request, decision, asked_usage):
        response: UpstreamResponse = earlier.response.again()  # the caps let none of them go
    else:
        open_call.sent = True
        response = await flow.send(body)
    flow.result.status = response.status

    if response.status in REFUSAL_STATUSES:
        edits = edits_in(request, decision, asked_usage)
        if edits.kinds or earlier:
            response = await refused_edits.check(call, edits, response, earlier)
    elif earlier is not None and response.status < 300:
        kept = [note for _, note in decision.placed]
        await refused_edits.learn(open_call.services, flow, open_call.admission, earlier, kept)
    return response, asked_usage

"""Carries out the ruling on one paid call: relay it, answer it ourselves, or refuse it."""

import contextlib
import time

from msgspec.structs import replace

from loopguard.guard import billing
from loopguard.guard.approvals import Approvals
from loopguard.guard.channel import Channel
from loopguard.guard.interfaces import UpstreamError
from loopguard.guard.observers import Timing
from loopguard.guard.petition import Petition
from loopguard.guard.relay import Relay
from loopguard.guard.responses import Refusal, respond, verdict_headers
from loopguard.guard.ruling import Ask, Ruling
from loopguard.guard.services import Services
from loopguard.sessions.turn_cache import Turn, link_key
from loopguard.store.accounting import Settlement
from loopguard.store.ledger import LedgerDown
from loopguard.store.records import Link, new_id
from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.request import Request


class ModelCall:
    def __init__(
        self, services: Services, approvals: Approvals, channel: Channel, ask: Ask
    ) -> None:
        self._services, self._approvals, self._channel, self._ask = (
            services,
            approvals,
            channel,
            ask,
        )

    async def run(self, began: float) -> None:
        """`began`: when the request was in hand, on the monotonic clock."""
        ask, channel, request = self._ask, self._channel, self._ask.request
        gated = ask.settings.approvals and not ask.settings.observe
        if gated and request and request.options.background and request.has_tools:
            text = "A background call's tool calls cannot be held for approval. Send it without."
            raise Refusal(400, "approval", text, ask.lineage.session)
        if held := self._approvals.retried(ask):
            return await self._approvals.release(held, channel, again=True)
        action, reason, status, overhead = "reject", "", 0, 0.0
        petition, relay = Petition(self._services, channel, ask), None
        try:
            ruling = await petition.ruling()
            overhead = time.monotonic() - began - petition.waited
            if ruling is None:
                reason = "gone"
            elif ruling.action in ("reject", "reply"):
                action, reason, status = ruling.action, ruling.reason, 200
                await self._answer_ourselves(ruling)
            elif request is None:
                action, status = "allow", await self._pass_unmetered(ruling)
            else:
                action, reason = ruling.action, ruling.reason
                relay = Relay(self._services, self._approvals, channel, ask, ruling)
                await relay.run()
                status = relay.status
        except Refusal as refusal:
            action, reason, status = "reject", refusal.reason, refusal.status
            if not (channel.opened and request):
                raise
            # The headers have gone. Words would end the agent's turn; a cut stream is retried.
            if refusal.status >= 500:
                channel.agent.abort()
            else:
                said = self._say(request, f"[LoopGuard] {refusal}")[1]
                await channel.agent.write(said, last=True)
        finally:
            labels = (ask.call.upstream, ask.call.model, ask.call.team)
            times = (relay.first_chunk, relay.latency) if relay else (None, None)
            overhead = overhead or time.monotonic() - began - petition.waited
            self._services.timed(Timing(*labels, action, reason, status, overhead, *times))
        return None

    def _say(self, request: Request, text: str, reply_id: str = "") -> tuple[str, bytes]:
        api = request.api
        assert isinstance(api, ConversationApi)
        return api.build_reply(
            text, reply_id or api.new_reply_id(new_id()), request.body, self._channel.target
        )

    async def _answer_ourselves(self, ruling: Ruling) -> None:
        request, lineage, reply_id = self._ask.request, self._ask.lineage, ""
        keys = [*lineage.keys, lineage.alone_key] if lineage.alone else list(lineage.keys)
        if request and ruling.action == "reply" and isinstance(request.api, ConversationApi):
            reply_id = request.api.new_reply_id(ruling.call.id)
            keys.append(link_key(lineage.owner, "reply", reply_id))
        if ruling.memo.stopped and (ruling.recorded or not lineage.alone):
            # So that whatever carries on from here is known as the stopped thread.
            turn = (
                lineage.same
                if lineage.same and not ruling.recorded
                else Turn(ruling.call, ruling.memo, ruling.watch)
            )
            self._services.linker.turns.remember(turn, keys)
            links = [Link(scope, key, turn.call.id) for scope, key in keys]
            with contextlib.suppress(LedgerDown):
                await self._services.ledger.run(lambda work: work.add_links(links))
        if request is None or ruling.action == "reject":
            raise Refusal(402, ruling.reason, ruling.message, ruling.session.id)
        kind, body = self._say(request, ruling.message, reply_id)
        if self._channel.opened:
            return await self._channel.agent.write(body, last=True)
        headers = verdict_headers(ruling.session.id, "reply", ruling.reason)
        return await respond(self._channel.agent, 200, headers, kind, body)

    async def _pass_unmetered(self, ruling: Ruling) -> int:
        channel, ask, status = self._channel, self._ask, 0
        try:
            status = await channel.pass_through(
                extra=verdict_headers(ruling.session.id, "allow", "")
            )
        except UpstreamError as error:
            status = 0 if error.sent else 502
            raise channel.unreachable(error, ruling.session.id) from None
        finally:
            call = replace(ruling.call, state="settled", status=status, ended_at=time.time())
            links = [Link(scope, key, call.id) for scope, key in ask.lineage.keys]
            call = billing.void(call) if status >= 300 else call
            await self._services.settle(
                Settlement(call, ask.lineage.session, ask.caller, links), ask.spans
            )
        return status

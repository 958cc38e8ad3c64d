"""Puts one call to the ledger, again and again while it has to wait for room or a person."""

import asyncio
import contextlib
import dataclasses
import time

from msgspec.structs import replace

from loopguard.guard import billing
from loopguard.guard.admission import admit
from loopguard.guard.approvals import KEEP_ALIVE_SECONDS
from loopguard.guard.channel import Channel
from loopguard.guard.interfaces import UpstreamError, read_and_close
from loopguard.guard.responses import Refusal, restarting, verdict_headers
from loopguard.guard.ruling import Ask, Ruling
from loopguard.guard.services import Services
from loopguard.guard.wait_queue import WAIT_SECONDS
from loopguard.store.accounting import Settlement
from loopguard.store.ledger import LedgerDown
from loopguard.store.records import Call, new_id
from loopguard.store.unit_of_work import UnitOfWork
from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.body import loads

_RECOUNT_SECONDS = 5
_PAUSE_POLL_SECONDS = 0.25
# Gemini CLI gives up on a stream that has no headers after a minute.
_SILENT_SECONDS = 15


class Petition:
    def __init__(self, services: Services, channel: Channel, ask: Ask) -> None:
        self._services, self._channel, self._ask = services, channel, ask
        self.waited = 0.0  # seconds

    async def ruling(self) -> Ruling | None:
        """Ask until there is a ruling. None if the agent hung up first: its call is not sent."""
        ask = self._ask
        free = ask.bound is not None and ask.bound.price is not None and ask.bound.price.free
        line = (
            None
            if free
            else self._services.lines.busy(ask.prefetch.sessions + ask.prefetch.periods)
        )
        ruling = None if line else await self._ask_ledger()
        deadline = 0.0
        while ruling is None or ruling.action in ("wait", "pause", "recount"):
            if self._channel.agent.gone:
                return None
            began = time.monotonic()
            if ruling is None or ruling.action == "wait":
                deadline = deadline or asyncio.get_running_loop().time() + WAIT_SECONDS
                ruling = await self._wait_in_line(ruling.reason if ruling else line or "", deadline)
            elif ruling.action == "pause":
                ruling, deadline = await self._wait_for_person(ruling), 0
            else:
                await self._recount()
                ruling = await self._ask_ledger()
            self.waited += time.monotonic() - began
        if self._channel.agent.gone and ruling.recorded and ruling.call.state == "held":
            await self._release(ruling.call)
            return None
        return ruling

    async def _ask_ledger(self) -> Ruling:
        services, ask = self._services, self._ask
        try:
            # A stalled ledger may get to it after the call has been given another id.
            as_asked = dataclasses.replace(ask)
            ruling = await services.ledger.run(lambda work: admit(work, as_asked), ask.prefetch)
        except asyncio.CancelledError:
            await self._release(ask.call)
            raise
        except LedgerDown as down:
            work = UnitOfWork(None)
            if seen := services.last_seen(ask.lineage.session, ask.caller.key_id):
                work.restore(*seen)
            ruling = admit(work, ask)
            ruling.recorded = False
            if down.unsure and (ruling.capped or ruling.action in ("reject", "reply", "pause")):
                await self._release(ask.call)
                ask.call = replace(ask.call, id=new_id())
            if ruling.capped and not ask.settings.observe:
                text = f"{down}. A capped call cannot go without it. Try again."
                raise Refusal(503, "database", text, ruling.session.id) from None
        services.keep(ruling.session, ruling.notes)
        return ruling

    async def _release(self, call: Call) -> None:
        ask = self._ask
        await self._services.settle(
            Settlement(billing.void(call), ask.lineage.session, ask.caller), []
        )

    async def _wait_in_line(self, line: str, deadline: float) -> Ruling | None:
        lines, loop = self._services.lines, asyncio.get_running_loop()
        with contextlib.suppress(TimeoutError):
            async with lines.turn(line, deadline):
                while loop.time() < deadline:
                    if self._channel.agent.gone:
                        return None
                    await self._renew()
                    ruling = await self._ask_ledger()
                    if ruling.action != "wait" or ruling.reason != line:
                        return ruling
                    await lines.until_freed()
        text = f"Other calls have held all that is left of a cap for {WAIT_SECONDS} s. Try again."
        raise Refusal(503, "busy", text, self._ask.lineage.session)

    async def _renew(self) -> None:
        """A call belongs to the period in which it is sent, under the config and keys of then."""
        await self._services.keyring.confirm(self._ask.caller)
        services, ask, now = self._services, self._ask, time.time()
        ask.settings, ask.call = services.settings, replace(ask.call, id=new_id(), started_at=now)
        ask.spans = services.periods_covering(
            ask.caller, self._channel.upstream.provider, ask.call.model, now
        )

    async def _wait_for_person(self, ruling: Ruling) -> Ruling | None:
        channel, ask, request = self._channel, self._ask, self._ask.request
        api = request.api if request and request.options.stream else None
        sign_at = time.monotonic() + _SILENT_SECONDS
        while ruling.action == "pause":
            await asyncio.sleep(_PAUSE_POLL_SECONDS)
            if channel.agent.gone:
                return None
            if self._services.draining:
                raise restarting(ruling.session.id)
            if isinstance(api, ConversationApi) and time.monotonic() > sign_at:
                sign_at = time.monotonic() + KEEP_ALIVE_SECONDS
                if sign := api.keep_alive_bytes(channel.target, ask.client.codex):
                    if not channel.opened:
                        headers = verdict_headers(ruling.session.id, "allow", "")
                        await channel.agent.start(
                            200, [*headers, ("content-type", api.framing.content_type)]
                        )
                        channel.opened = True
                    await channel.agent.write(sign)
            await self._renew()
            ruling = await self._ask_ledger()
        return ruling

    async def _recount(self) -> None:
        """Ask the provider's free counting route, before a call is turned away for its bytes."""
        ask = self._ask
        assert ask.request is not None and ask.bound is not None
        api, body, tokens = ask.request.api, ask.request.body.copy(), 0
        if path := api.count_request(body, self._channel.path):
            with contextlib.suppress(UpstreamError, TimeoutError):
                async with asyncio.timeout(_RECOUNT_SECONDS):
                    reply = await self._channel.send(body, path)
                    data = await read_and_close(reply, 2**16)
                    tokens = api.counted(loads(data)) if reply.status == 200 else 0
        ask.bound = ask.bound.recounted(tokens) if tokens else ask.bound.uncounted()
        ask.recounted = True

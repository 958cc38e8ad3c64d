"""One paid call, from its body to its last byte: read, link, judge, bound, hold, relay."""

import asyncio
import contextlib
import time

from msgspec.structs import replace

from loopguard.guard import billing, replay
from loopguard.guard.admission import admit
from loopguard.guard.approvals import KEEP_ALIVE_SECONDS, Approvals
from loopguard.guard.channel import Channel
from loopguard.guard.core import Core
from loopguard.guard.judging import Judgement, judge
from loopguard.guard.lineage import Lineage
from loopguard.guard.observers import Timing
from loopguard.guard.ports import ProviderError
from loopguard.guard.refusal import Refusal, respond, verdict_headers
from loopguard.guard.relay import Relay
from loopguard.guard.ruling import Ask, Ruling
from loopguard.guard.targets import Wishes
from loopguard.guard.turns import Turn, link_key
from loopguard.guard.waiting import WAIT_SECONDS
from loopguard.loops import Watch
from loopguard.spend.bound import Bound, Earlier, bound
from loopguard.store.accounting import Settlement
from loopguard.store.book import Book
from loopguard.store.ledger import LedgerDown
from loopguard.store.records import Call, Caller, Link, clean, new_id
from loopguard.wire.api import ConversationApi
from loopguard.wire.body import loads
from loopguard.wire.clients import Client
from loopguard.wire.request import Request

_CACHE_SECONDS = 270  # providers keep a prompt for five minutes
_RECOUNT_SECONDS = 5
_PAUSE_POLL_SECONDS = 0.25
# Gemini CLI gives up on a stream that has no headers after a minute.
_SILENT_SECONDS = 15


class ModelCall:
    def __init__(
        self, core: Core, approvals: Approvals, channel: Channel, caller: Caller, client: Client
    ) -> None:
        self._core, self._approvals, self._channel = core, approvals, channel
        self._caller, self._client = caller, client
        self._waited = 0.0

    async def run(
        self, request: Request | None, model: str, lineage: Lineage, wishes: Wishes, began: float
    ) -> None:
        """`request` is None on a route that spends but cannot be metered."""
        ask = await self._prepare(request, model, lineage, wishes)
        gated = ask.settings.approvals and not ask.settings.observe
        if gated and request and request.options.background and request.has_tools:
            text = "A background call's tool calls cannot be held for approval. Send it without."
            raise Refusal(400, "approval", text, lineage.session)
        if held := self._approvals.retried(ask):
            return await self._approvals.release(held, self._channel, again=True)
        action, reason, status, overhead = "reject", "", 0, 0.0
        relay = None
        try:
            ruling = await self._admit(ask)
            overhead = time.monotonic() - began - self._waited
            if ruling is None:
                reason = "gone"
            elif ruling.action in ("reject", "reply"):
                action, reason, status = ruling.action, ruling.reason, 200
                await self._answer_ourselves(ask, ruling)
            elif request is None:
                action, status = "allow", await self._pass_unmetered(ask, ruling)
            else:
                action, reason = ruling.action, ruling.reason
                relay = Relay(self._core, self._approvals, self._channel, ask, ruling)
                await relay.run()
                status = relay.status
        except Refusal as refusal:
            action, reason, status = "reject", refusal.reason, refusal.status
            if not (self._channel.opened and request):
                raise
            # The headers have gone, so the refusal can only be told in words.
            await self._channel.agent.write(
                self._say(request, f"[LoopGuard] {refusal}")[1], last=True
            )
        finally:
            call = ask.call
            times = (relay.first_chunk, relay.latency) if relay else (None, None)
            overhead = overhead or time.monotonic() - began - self._waited
            self._core.timed(
                Timing(
                    call.api,
                    call.upstream,
                    call.model,
                    call.team,
                    action,
                    reason,
                    status,
                    overhead,
                    *times,
                )
            )
        return None

    async def _prepare(
        self, request: Request | None, model: str, lineage: Lineage, wishes: Wishes
    ) -> Ask:
        core, caller, now = self._core, self._caller, time.time()
        settings, rules = core.settings, core.linker.turns.rules
        call = Call(
            new_id(),
            thread=lineage.thread,
            team=caller.team,
            key_id=caller.key_id,
            replica=core.replica,
            upstream=self._channel.upstream.name,
            api=request.api.name if request else "unmetered",
            model=clean(model),
            started_at=now,
            unpriced=1,
        )
        spans = [
            s
            for s in core.spans(now)
            if s.budget.covers(caller.team, caller.key_id, caller.name, model)
        ]
        path = clean(self._channel.path)
        ask = Ask(
            call,
            settings,
            caller,
            self._client,
            wishes,
            lineage,
            Judgement(Watch(rules)),
            spans,
            path,
            request,
            None,
        )
        if request is None:
            return ask
        if isinstance(request.api, ConversationApi):
            ask.judgement = (
                await asyncio.to_thread(judge, request, lineage, rules)
                if request.large
                else judge(request, lineage, rules)
            )
        if not (lineage.parent or lineage.same) and request.reply_starts(1):
            ask.inherited = await replay.inherited(core, request, caller)
        ask.bound = self._bound(request, lineage, now)
        call.unpriced, call.unbounded = int(ask.bound.price is None), ask.bound.unbounded
        return ask

    def _bound(self, request: Request, lineage: Lineage, now: float) -> Bound:
        core, options, parent = self._core, request.options, lineage.parent
        price = core.prices.ceiling(
            self._channel.upstream.provider, options.model, options.tier, now
        )
        if price is None or price.source == "family":
            priced = (
                f"is priced like {price.like}, as an estimate" if price else "is marked unpriced"
            )
            core.warn_once(
                f"The model {clean(options.model, 80)!r} is not in the price list, and {priced}."
            )
        earlier = None
        if parent and lineage.extends:
            call, memo = parent.call, parent.memo
            exact = memo.counted and memo.model == clean(options.model)
            cached = call.cache_read_tokens + call.cache_write_tokens > call.input_tokens // 2
            fresh = exact and cached and now - call.started_at < _CACHE_SECONDS
            if exact or request.stateful:  # a rough size is all that there is of a stored history
                earlier = Earlier(call.tokens, lineage.start, memo.pieces, fresh, exact)
        return bound(request, price, earlier, core.settings.session.unbounded_tokens)

    async def _admit(self, ask: Ask) -> Ruling | None:
        """Ask until there is a ruling. None if the agent hung up first: its call is not sent."""
        free = ask.bound is not None and ask.bound.price is not None and ask.bound.price.free
        line = None if free else self._core.lines.busy(ask.wants.sessions + ask.wants.periods)
        ruling = None if line else await self._ask_ledger(ask)
        deadline = 0.0
        while ruling is None or ruling.action in ("wait", "pause", "recount"):
            if self._channel.agent.gone:
                return None
            began = time.monotonic()
            if ruling is None or ruling.action == "wait":
                deadline = deadline or asyncio.get_running_loop().time() + WAIT_SECONDS
                ruling = await self._wait_in_line(
                    ask, ruling.reason if ruling else line or "", deadline
                )
            elif ruling.action == "pause":
                ruling, deadline = await self._wait_for_person(ask, ruling), 0
            else:
                await self._recount(ask)
                ruling = await self._ask_ledger(ask)
            self._waited += time.monotonic() - began
        if self._channel.agent.gone and ruling.recorded and ruling.call.state == "held":
            await self._release(ask, ruling.call)
            return None
        return ruling

    async def _ask_ledger(self, ask: Ask) -> Ruling:
        core = self._core
        try:
            ruling = await core.ledger.run(lambda book: admit(book, ask), ask.wants)
        except asyncio.CancelledError:
            await self._release(ask, ask.call)
            raise
        except LedgerDown as down:
            book = Book(None)
            if seen := core.last_seen(ask.lineage.session, ask.caller.key_id):
                book.restore(*seen)
            ruling = admit(book, ask)
            ruling.recorded = False
            if down.unsure and (ruling.capped or ruling.action in ("reject", "reply", "pause")):
                await self._release(ask, ask.call)
                ask.call = replace(ask.call, id=new_id())
            if ruling.capped and not ask.settings.observe:
                text = f"{down}. A capped call cannot go without it. Try again."
                raise Refusal(503, "database", text, ruling.session.id) from None
        core.keep(ruling.session, ruling.notes)
        return ruling

    async def _release(self, ask: Ask, call: Call) -> None:
        await self._core.settle(Settlement(billing.void(call), ask.lineage.session, ask.caller), [])

    async def _wait_in_line(self, ask: Ask, line: str, deadline: float) -> Ruling | None:
        lines, loop = self._core.lines, asyncio.get_running_loop()
        with contextlib.suppress(TimeoutError):
            async with lines.turn(line, deadline):
                while loop.time() < deadline:
                    if self._channel.agent.gone:
                        return None
                    self._renew(ask)
                    ruling = await self._ask_ledger(ask)
                    if ruling.action != "wait" or ruling.reason != line:
                        return ruling
                    await lines.until_freed()
        text = f"Other calls have held all that is left of a cap for {WAIT_SECONDS} s. Try again."
        raise Refusal(503, "busy", text, ask.lineage.session)

    def _renew(self, ask: Ask) -> None:
        """A call belongs to the period in which it is sent, under the config in force then."""
        core, caller, now = self._core, ask.caller, time.time()
        ask.settings, ask.call = core.settings, replace(ask.call, id=new_id(), started_at=now)
        ask.spans = [
            s
            for s in core.spans(now)
            if s.budget.covers(caller.team, caller.key_id, caller.name, ask.call.model)
        ]

    async def _wait_for_person(self, ask: Ask, ruling: Ruling) -> Ruling | None:
        channel, request = self._channel, ask.request
        api = request.api if request and request.options.stream else None
        sign_at = time.monotonic() + _SILENT_SECONDS
        while ruling.action == "pause":
            await asyncio.sleep(_PAUSE_POLL_SECONDS)
            if channel.agent.gone:
                return None
            if self._core.draining:
                raise Refusal(
                    503, "shutdown", "LoopGuard is restarting. Try again.", ruling.session.id
                )
            if isinstance(api, ConversationApi) and time.monotonic() > sign_at:
                sign_at = time.monotonic() + KEEP_ALIVE_SECONDS
                if sign := api.sign_of_life(channel.target, self._client.codex):
                    if not channel.opened:
                        headers = verdict_headers(ruling.session.id, "allow", "")
                        await channel.agent.start(
                            200, [*headers, ("content-type", api.framing.content_type)]
                        )
                        channel.opened = True
                    await channel.agent.write(sign)
            self._renew(ask)
            ruling = await self._ask_ledger(ask)
        return ruling

    async def _recount(self, ask: Ask) -> None:
        """Ask the provider's free counting route, before a call is turned away for its bytes."""
        assert ask.request is not None and ask.bound is not None
        api, body, tokens = ask.request.api, ask.request.body.copy(), 0
        if path := api.count_request(body, self._channel.path):
            with contextlib.suppress(ProviderError, TimeoutError):
                async with asyncio.timeout(_RECOUNT_SECONDS):
                    with contextlib.closing(await self._channel.send(body, path)) as reply:
                        data = b""
                        while len(data) < 2**16 and (chunk := await reply.read()):
                            data += chunk
                        tokens = api.counted(loads(data)) if reply.status == 200 else 0
        ask.bound = ask.bound.recounted(tokens) if tokens else ask.bound.uncounted()
        ask.recounted = True

    def _say(self, request: Request, text: str, reply_id: str = "") -> tuple[str, bytes]:
        api = request.api
        assert isinstance(api, ConversationApi)
        return api.say(
            text, reply_id or api.new_reply_id(new_id()), request.body, self._channel.target
        )

    async def _answer_ourselves(self, ask: Ask, ruling: Ruling) -> None:
        request, lineage, reply_id = ask.request, ask.lineage, ""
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
            self._core.linker.turns.remember(turn, keys)
            links = [Link(scope, key, turn.call.id) for scope, key in keys]
            with contextlib.suppress(LedgerDown):
                await self._core.ledger.run(lambda book: book.add_links(links))
        if request is None or ruling.action == "reject":
            raise Refusal(402, ruling.reason, ruling.message, ruling.session.id)
        kind, body = self._say(request, ruling.message, reply_id)
        if self._channel.opened:
            return await self._channel.agent.write(body, last=True)
        headers = verdict_headers(ruling.session.id, "reply", ruling.reason)
        return await respond(self._channel.agent, 200, headers, kind, body)

    async def _pass_unmetered(self, ask: Ask, ruling: Ruling) -> int:
        channel, status = self._channel, 0
        try:
            status = await channel.pass_through(
                extra=verdict_headers(ruling.session.id, "allow", "")
            )
        except ProviderError as error:
            status = 0 if error.sent else 502
            raise channel.unreachable(error, ruling.session.id) from None
        finally:
            call = replace(ruling.call, state="settled", status=status, ended_at=time.time())
            links = [Link(scope, key, call.id) for scope, key in ask.lineage.keys]
            call = billing.void(call) if status >= 300 else call
            await self._core.settle(
                Settlement(call, ask.lineage.session, ask.caller, links), ask.spans
            )
        return status

"""Gathers all that can be known of a call before the ledger is opened."""

import asyncio
import time

from loopguard.guard import replay
from loopguard.guard.channel import Channel
from loopguard.guard.routing import RequestedCaps
from loopguard.guard.ruling import Ask
from loopguard.guard.services import Services
from loopguard.loops import LoopTracker
from loopguard.sessions.lineage import Lineage
from loopguard.sessions.loop_state import Judgement, judge
from loopguard.spend.bound import CostBound, Earlier, bound
from loopguard.store.records import Call, Caller, new_id
from loopguard.text import clean
from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.clients import ClientInfo
from loopguard.wire.request import Request

_CACHE_SECONDS = 270  # providers keep a prompt for five minutes


def new_ask(
    services: Services,
    channel: Channel,
    caller: Caller,
    client: ClientInfo,
    wishes: RequestedCaps,
    lineage: Lineage,
    model: str,
) -> Ask:
    """For a route that spends but cannot be metered, this is all there is to know."""
    now = time.time()
    call = Call(
        new_id(),
        thread=lineage.thread,
        team=caller.team,
        key_id=caller.key_id,
        replica=services.replica,
        upstream=channel.upstream.name,
        api="unmetered",
        model=clean(model),
        started_at=now,
        unpriced=1,
    )
    unjudged = Judgement(LoopTracker(services.linker.turns.rules))
    spans = services.periods_covering(caller, channel.upstream.provider, model, now)
    return Ask(
        call,
        services.settings,
        caller,
        client,
        wishes,
        lineage,
        unjudged,
        spans,
        clean(channel.path),
    )


async def add_request(services: Services, ask: Ask, request: Request, provider: str) -> None:
    """Judge its new steps, find the notes that it inherits, and bound its cost."""
    call, lineage, rules = ask.call, ask.lineage, services.linker.turns.rules
    ask.request, call.api = request, request.api.name
    if isinstance(request.api, ConversationApi):
        if request.large:
            ask.judgement = await asyncio.to_thread(judge, request, lineage, rules)
        else:
            ask.judgement = judge(request, lineage, rules)
    if not (lineage.parent or lineage.same) and request.reply_starts(1):
        ask.inherited = await replay.inherited(services, request, ask.caller)
    ask.bound = _bound(services, provider, request, lineage, call.started_at)
    call.unpriced, call.unbounded = int(ask.bound.price is None), ask.bound.unbounded


def _bound(
    services: Services, provider: str, request: Request, lineage: Lineage, now: float
) -> CostBound:
    options, parent = request.options, lineage.parent
    price = services.prices.ceiling(provider, options.model, options.tier, now)
    if price is None or price.source == "family":
        priced = f"is priced like {price.like}, as an estimate" if price else "is marked unpriced"
        services.warn_once(
            f"The model {clean(options.model, 80)!r} is not in the price list, and {priced}."
        )
    earlier = None
    if parent and lineage.extends:
        call, memo = parent.call, parent.memo
        exact = memo.counted and memo.model == clean(options.model)
        cached = call.cache_read_tokens + call.cache_write_tokens > call.input_tokens // 2
        fresh = exact and cached and now - call.started_at < _CACHE_SECONDS
        if exact or request.stateful:  # a rough size is all that there is of a stored history
            earlier = Earlier(parent.history_tokens, lineage.start, memo.pieces, fresh, exact)
    return bound(request, price, earlier, services.settings.session.unbounded_tokens)

"""Gathers all that can be known of a call before the ledger is opened."""

import asyncio
import time

from loopguard.guard import replay
from loopguard.guard.channel import Channel
from loopguard.guard.core import Core
from loopguard.guard.judging import Judgement, judge
from loopguard.guard.lineage import Lineage
from loopguard.guard.ruling import Ask
from loopguard.guard.targets import Wishes
from loopguard.loops import Watch
from loopguard.spend.bound import Bound, Earlier, bound
from loopguard.store.records import Call, Caller, clean, new_id
from loopguard.wire.api import ConversationApi
from loopguard.wire.clients import Client
from loopguard.wire.request import Request

_CACHE_SECONDS = 270  # providers keep a prompt for five minutes


def new_ask(
    core: Core,
    channel: Channel,
    caller: Caller,
    client: Client,
    wishes: Wishes,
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
        replica=core.replica,
        upstream=channel.upstream.name,
        api="unmetered",
        model=clean(model),
        started_at=now,
        unpriced=1,
    )
    unjudged = Judgement(Watch(core.linker.turns.rules))
    spans = core.spans_covering(caller, channel.upstream.provider, model, now)
    return Ask(
        call, core.settings, caller, client, wishes, lineage, unjudged, spans, clean(channel.path)
    )


async def add_request(core: Core, ask: Ask, request: Request, provider: str) -> None:
    """Judge its new steps, find the notes that it inherits, and bound its cost."""
    call, lineage, rules = ask.call, ask.lineage, core.linker.turns.rules
    ask.request, call.api = request, request.api.name
    if isinstance(request.api, ConversationApi):
        if request.large:
            ask.judgement = await asyncio.to_thread(judge, request, lineage, rules)
        else:
            ask.judgement = judge(request, lineage, rules)
    if not (lineage.parent or lineage.same) and request.reply_starts(1):
        ask.inherited = await replay.inherited(core, request, ask.caller)
    ask.bound = _bound(core, provider, request, lineage, call.started_at)
    call.unpriced, call.unbounded = int(ask.bound.price is None), ask.bound.unbounded


def _bound(core: Core, provider: str, request: Request, lineage: Lineage, now: float) -> Bound:
    options, parent = request.options, lineage.parent
    price = core.prices.ceiling(provider, options.model, options.tier, now)
    if price is None or price.source == "family":
        priced = f"is priced like {price.like}, as an estimate" if price else "is marked unpriced"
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
            earlier = Earlier(parent.history_tokens, lineage.start, memo.pieces, fresh, exact)
    return bound(request, price, earlier, core.settings.session.unbounded_tokens)

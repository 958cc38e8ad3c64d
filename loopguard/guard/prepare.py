"""Gathers all that can be known of a call before the ledger is opened."""

import contextlib
import math
import time

from loopguard.guard import routing
from loopguard.guard.flow import Flow
from loopguard.guard.responses import Refusal
from loopguard.guard.services import Services
from loopguard.loops import LoopTracker
from loopguard.policy.call import PreparedCall
from loopguard.sessions.lineage import Lineage
from loopguard.sessions.loop_state import LoopState, judge
from loopguard.spend import tags
from loopguard.spend.bound import CostBound, EarlierTurn, bound
from loopguard.store.ledger import LedgerDown
from loopguard.store.records import Call, Caller, NoteRow, new_id
from loopguard.store.unit_of_work import UnitOfWork, decode_note
from loopguard.text import clean
from loopguard.wire import clients, notes
from loopguard.wire.apis.base import CONTINUED_REPLY, SERVER_TOOLS, Api, ConversationApi
from loopguard.wire.notes import Note
from loopguard.wire.request import Request
from loopguard.wire.response import Usage


async def parse(services: Services, flow: Flow, api: Api) -> Request:
    """Parse the request's body. A large one is parsed in a thread, so that streams go on."""
    data = await flow.upload.decompressed()
    parser, path = services.parser, flow.route.path
    request = parser.read_if_small(api, path, data)
    return request or await flow.upload.in_thread(parser.read, api, path, data)


async def prepare(
    services: Services, flow: Flow, request: Request | None, model: str
) -> PreparedCall:
    """Find a call's session and thread, judge its new steps, and bound its cost."""
    headers, caller, provider = flow.http.named, flow.caller, flow.upstream.provider
    client, requested = clients.identify(headers, request), routing.requested_caps(headers)
    call_tags = _tags(services, flow)
    lineage = await services.resolver.link(
        request, client, flow.session_name, caller, flow.credentials.digest
    )
    now = time.time()
    cost_bound, inherited = None, []
    if request is not None:
        cost_bound = _bound(services, provider, request, lineage, now)
        if not (lineage.parent or lineage.same) and request.reply_starts(1):
            inherited = await _inherited_notes(services, request, caller)
    loop_state = await _judge(services, flow, request, lineage)
    row = Call(
        new_id(),
        thread=lineage.thread,
        team=caller.team,
        key_id=caller.key_id,
        replica=services.replica,
        upstream=flow.upstream.name,
        api=request.api.name if request else "unmetered",
        model=clean(model),
        started_at=now,
        unpriced=0 if cost_bound and cost_bound.price else 1,
        unbounded=cost_bound.unbounded if cost_bound else "",
        tags=call_tags,
    )
    return PreparedCall(
        row=row,
        settings=services.settings,
        caller=caller,
        client=client,
        requested=requested,
        lineage=lineage,
        loop_state=loop_state,
        periods=services.periods_covering(caller, provider, models_named(model, request), now),
        limits=services.limits_of(caller),
        path=clean(flow.path),
        request=request,
        bound=cost_bound,
        inherited=inherited,
        rolls=_can_roll(services, flow, request),
        top_rate=flow.upstream.host_info.top_output_rate,
        refused=services.refused_edits.get((flow.upstream.url, row.model), frozenset()),
    )


def models_named(model: str, request: Request | None) -> list[str]:
    """Return a call's model, and the fallbacks and advisors that it names."""
    return [model, *filter(None, request.other_models())] if request else [model]


def _tags(services: Services, flow: Flow) -> str:
    key = services.keyring.key_of(flow.caller)
    header, of_key = flow.http.named.get("x-loopguard-tags", ""), key.tags if key else ""
    try:
        return tags.of_call(header, of_key) if header else of_key
    except ValueError as error:
        raise Refusal(400, "bad_request", f"In x-loopguard-tags, {error}.") from None


def _can_roll(services: Services, flow: Flow, request: Request | None) -> bool:
    """Whether closing this call's stream would stop its bill, so that its hold can start small."""
    if request is None or not request.options.stream or request.options.background:
        return False
    closes = request.api.can_end_early and not flow.upstream.host_info.writes_after_close
    if services.outages.timed_out_recently(flow.upstream):
        return False
    return closes and services.settings.session.holds == "rolling"


async def _judge(
    services: Services, flow: Flow, request: Request | None, lineage: Lineage
) -> LoopState:
    turns = services.resolver.turns
    if request is None or not isinstance(request.api, ConversationApi):
        return LoopState(LoopTracker(turns.rules))
    if request.large:
        return await flow.upload.in_thread(
            judge, request, lineage, turns.rules, turns.session_loops
        )
    return judge(request, lineage, turns.rules, turns.session_loops)


def _bound(
    services: Services, provider: str, request: Request, lineage: Lineage, now: float
) -> CostBound:
    options, parent = request.options, lineage.parent
    price = services.prices.for_request(provider, options, now)
    if price is None or price.source == "family":
        priced = f"is priced like {price.like}, as an estimate" if price else "is marked unpriced"
        services.warn_once(
            f"The model {clean(options.model, 80)!r} is not in the price list, and {priced}."
        )
    if options.stored_settings and parent and parent.call.unbounded == SERVER_TOOLS:
        options.unbounded = SERVER_TOOLS  # the provider holds the tools that the thread began with
    earlier = None
    if parent and lineage.extends:
        call, record = parent.call, parent.record
        same_model = record.model == clean(options.model)
        earlier = EarlierTurn(
            tokens=parent.history_tokens,
            items=lineage.start,
            pieces=record.pieces,
            exact=record.counted and same_model,
            usage=Usage(call.input_tokens, 0, call.cache_read_tokens, call.cache_write_tokens),
            age=now - call.started_at if same_model else math.inf,
            first=not record.parent,
        )
    cost_bound = bound(request, price, earlier, services.settings.session.unbounded_tokens)
    if options.unbounded == CONTINUED_REPLY and (hop := lineage.same or lineage.twin):
        return cost_bound.plus_tokens(hop.call.tokens)  # it reads what the last hop wrote
    return cost_bound


async def _inherited_notes(
    services: Services, request: Request, caller: Caller, answered_only: bool = True
) -> list[Note]:
    """The notes that the model saw in this history, from the one session that had the most."""
    keys = notes.lookup_keys(request)
    rows: list[NoteRow] = []
    with contextlib.suppress(LedgerDown):
        rows = await services.ledger.run(lambda work: work.notes_for(keys, caller.key_id))
    by_session: dict[str, list[Note]] = {}
    for row in sorted(rows, key=lambda row: row.number):
        note = decode_note(row.body)
        index = notes.locate_foreign(request, note)
        if index is not None and (not answered_only or notes.was_answered(request, index)):
            by_session.setdefault(row.session_id, []).append(note)
    return max(by_session.values(), key=len, default=[])


async def notes_for_count(
    services: Services, flow: Flow, request: Request
) -> list[tuple[int, Note]]:
    """The notes that belong in an agent's own request for a token count."""
    name = flow.session_name or clients.identify(flow.http.named, request).session

    def own_notes(work: UnitOfWork) -> list[Note] | None:
        session = work.find_session(name, flow.caller)
        return work.notes(session) if session else None

    known = None
    with contextlib.suppress(LedgerDown):
        known = await services.ledger.run(own_notes) if name else None
    if known is None:
        known = await _inherited_notes(services, request, flow.caller, answered_only=False)
    return notes.place(request, known, thread="")

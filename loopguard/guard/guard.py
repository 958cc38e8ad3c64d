"""The entrance. Every front end calls `Guard.handle`, once for each request."""

import asyncio
import time

from loopguard.config import Settings
from loopguard.guard import asking, callers, fetching, own_session, replay, targets
from loopguard.guard.approvals import Approvals
from loopguard.guard.channel import Channel
from loopguard.guard.core import Core
from loopguard.guard.model_call import ModelCall
from loopguard.guard.ports import Agent, Incoming, Provider, ProviderError
from loopguard.guard.refusal import Refusal, refuse, respond_json
from loopguard.guard.targets import Target
from loopguard.guard.upkeep import Upkeep
from loopguard.store.database import Database
from loopguard.store.records import Caller
from loopguard.wire import clients, codings, notes, routes
from loopguard.wire.api import Api
from loopguard.wire.body import BadRequest
from loopguard.wire.request import Request
from loopguard.wire.routes import Kind, Route


class Guard:
    """Make one inside the event loop that will use it, and `start` it."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self.core = Core(settings, database)
        self._approvals = Approvals(self.core)
        self._upkeep = Upkeep(self.core)

    async def start(self) -> None:
        await self._upkeep.start()

    async def close(self) -> None:
        await self._upkeep.close()

    async def handle(self, incoming: Incoming, agent: Agent, provider: Provider) -> None:
        began = time.monotonic()
        route = None
        try:
            target = targets.find(incoming, self.core.upstreams)
            route = routes.classify(incoming.method, target.path, incoming.body)
            await self._dispatch(incoming, agent, provider, target, route, began)
        except BadRequest as error:
            await self.refuse(
                incoming, agent, Refusal(error.status, "bad_request", str(error)), route
            )
        except Refusal as refusal:
            await self.refuse(incoming, agent, refusal, route)

    async def refuse(
        self, incoming: Incoming, agent: Agent, refusal: Refusal, route: Route | None = None
    ) -> None:
        api = routes.envelope_api(route, incoming.path, incoming.named)
        await refuse(agent, api, refusal, clients.identify(incoming.named, None).codex)

    async def _dispatch(
        self,
        incoming: Incoming,
        agent: Agent,
        provider: Provider,
        target: Target,
        route: Route,
        began: float,
    ) -> None:
        core, named = self.core, incoming.named
        if "websocket" in named.get("upgrade", "").lower():
            raise Refusal(426, "websocket", "WebSockets cannot be guarded. Use HTTP.")
        given = callers.credentials(incoming)
        caller = await core.keyring.caller(given.ours) if given.ours else callers.ANONYMOUS
        own = target.in_url and incoming.path.count("/") == target.path.count("/") + 2
        if own and route.path in own_session.PATHS:
            self._require_key(caller, core.keys_for_all or core.keys_for_spending)
            state = await own_session.answer(
                core, caller, target.session, incoming.method, route.path, incoming.body
            )
            return await respond_json(agent, 200, [], state)
        self._require_key(caller, core.keys_for_all or target.upstream.needs_key(named))
        slot = routes.key_header(route, target.upstream.provider, named) if given.ours else ""
        headers, query = callers.for_provider(
            targets.request_headers(incoming), incoming.query, given, target.upstream, slot
        )
        channel = Channel(
            agent,
            provider,
            target.upstream,
            incoming.method,
            target.path,
            query,
            headers,
            incoming.body,
        )
        channel.locate(incoming)

        request, model, spends = None, "", route.kind is Kind.MODEL
        if route.kind is Kind.MODEL and route.api is not None:
            request = await self._read(route.api, route.path, incoming)
            model = request.options.model
        elif route.kind in (Kind.UNMETERED, Kind.UNKNOWN) and target.upstream.provider != "free":
            model = await asyncio.to_thread(_named_model, incoming)
            spends = route.kind is Kind.UNMETERED or bool(model)
        if not spends:
            return await self._forward_free(incoming, channel, target, route, caller)
        self._require_key(caller, core.keys_for_spending)
        client, wishes = clients.identify(named, request), targets.wishes(named)
        lineage = await core.linker.link(request, client, target.session, caller, given.digest)
        incoming.body = b""  # the channel has it, and lets go of it once it is sent
        ask = asking.new_ask(core, channel, caller, client, wishes, lineage, model)
        if request is not None:
            await asking.add_request(core, ask, request, channel.upstream.provider)
        return await ModelCall(core, self._approvals, channel, ask).run(began)

    def _require_key(self, caller: Caller, required: bool) -> None:
        if required and not caller.key_id:
            raise Refusal(
                401,
                "key",
                "A LoopGuard key is needed. Send it as the API key, or in x-loopguard-key beside "
                "your own login. An admin makes one with: loopguard keys create --team TEAM",
            )

    async def _read(self, api: Api, path: str, incoming: Incoming) -> Request:
        data, encoding = incoming.body, incoming.named.get("content-encoding", "")
        if encoding:
            data = await asyncio.to_thread(codings.decode_request, data, encoding)
        reader = self.core.reader
        request = reader.read_if_small(api, path, data)
        return request or await asyncio.to_thread(reader.read, api, path, data)

    async def _forward_free(
        self, incoming: Incoming, channel: Channel, target: Target, route: Route, caller: Caller
    ) -> None:
        try:
            if route.kind is Kind.FETCH and route.api is not None:
                return await fetching.fetch(self.core, channel, route.api, caller, route.path)
            body = None
            if route.kind is Kind.COUNT and route.api is not None:
                request = await self._read(route.api, route.path, incoming)
                session = target.session or clients.identify(incoming.named, request).session
                body = request.body
                notes.insert(
                    request, body, await replay.for_count(self.core, request, caller, session)
                )
            await channel.pass_through(body)
        except ProviderError as error:
            raise channel.unreachable(error) from None
        return None


def _named_model(incoming: Incoming) -> str:
    return routes.named_model(
        codings.decode_request(incoming.body, incoming.named.get("content-encoding", ""))
    )

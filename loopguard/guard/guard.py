"""The entrance. Every front end calls `Guard.handle`, once for each request."""

import asyncio
import time

from loopguard.config import Settings
from loopguard.guard import asking, auth, fetching, replay, routing, session_api
from loopguard.guard.approvals import Approvals
from loopguard.guard.channel import Channel
from loopguard.guard.interfaces import ClientConnection, HttpRequest, UpstreamClient, UpstreamError
from loopguard.guard.maintenance import Maintenance
from loopguard.guard.model_call import ModelCall
from loopguard.guard.responses import Refusal, refuse, respond_json
from loopguard.guard.routing import Target
from loopguard.guard.services import Services
from loopguard.store.database import Database
from loopguard.store.records import Caller
from loopguard.wire import clients, compression, notes, routes
from loopguard.wire.apis.base import Api
from loopguard.wire.body import BadRequest
from loopguard.wire.request import Request
from loopguard.wire.routes import Route, RouteKind


class Guard:
    """Make one inside the event loop that will use it, and `start` it."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self.services = Services(settings, database)
        self._approvals = Approvals(self.services)
        self._upkeep = Maintenance(self.services)

    async def start(self) -> None:
        await self._upkeep.start()

    async def close(self) -> None:
        await self._upkeep.close()

    async def handle(
        self, incoming: HttpRequest, agent: ClientConnection, provider: UpstreamClient
    ) -> None:
        began = time.monotonic()
        route = None
        try:
            target = routing.find(incoming, self.services.upstreams)
            route = routes.classify(incoming.method, target.path, incoming.body)
            await self._dispatch(incoming, agent, provider, target, route, began)
        except BadRequest as error:
            await self.refuse(
                incoming, agent, Refusal(error.status, "bad_request", str(error)), route
            )
        except Refusal as refusal:
            await self.refuse(incoming, agent, refusal, route)

    async def refuse(
        self,
        incoming: HttpRequest,
        agent: ClientConnection,
        refusal: Refusal,
        route: Route | None = None,
    ) -> None:
        api = routes.envelope_api(route, incoming.path, incoming.named)
        await refuse(agent, api, refusal, clients.identify(incoming.named, None).codex)

    async def _dispatch(
        self,
        incoming: HttpRequest,
        agent: ClientConnection,
        provider: UpstreamClient,
        target: Target,
        route: Route,
        began: float,
    ) -> None:
        services, named = self.services, incoming.named
        if "websocket" in named.get("upgrade", "").lower():
            raise Refusal(426, "websocket", "WebSockets cannot be guarded. Use HTTP.")
        given = auth.credentials(incoming)
        caller = await services.keyring.caller(given.ours) if given.ours else auth.ANONYMOUS
        own = target.in_url and incoming.path.count("/") == target.path.count("/") + 2
        if own and route.path in session_api.PATHS:
            self._require_key(caller, services.keys_for_all or services.keys_for_spending)
            state = await session_api.answer(
                services, caller, target.session, incoming.method, route.path, incoming.body
            )
            return await respond_json(agent, 200, [], state)
        self._require_key(caller, services.keys_for_all or target.upstream.needs_key(named))
        slot = routes.key_header(route, target.upstream.provider, named) if given.ours else ""
        headers, query = auth.for_provider(
            routing.request_headers(incoming), incoming.query, given, target.upstream, slot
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

        request, model, spends = None, "", route.kind is RouteKind.MODEL
        if route.kind is RouteKind.MODEL and route.api is not None:
            request = await self._read(route.api, route.path, incoming)
            model = request.options.model
        elif (
            route.kind in (RouteKind.UNMETERED, RouteKind.UNKNOWN)
            and target.upstream.provider != "free"
        ):
            model = await asyncio.to_thread(_named_model, incoming)
            spends = route.kind is RouteKind.UNMETERED or bool(model)
        if not spends:
            return await self._forward_free(incoming, channel, target, route, caller)
        self._require_key(caller, services.keys_for_spending)
        client, wishes = clients.identify(named, request), routing.wishes(named)
        lineage = await services.linker.link(request, client, target.session, caller, given.digest)
        incoming.body = b""  # the channel has it, and lets go of it once it is sent
        ask = asking.new_ask(services, channel, caller, client, wishes, lineage, model)
        if request is not None:
            await asking.add_request(services, ask, request, channel.upstream.provider)
        return await ModelCall(services, self._approvals, channel, ask).run(began)

    def _require_key(self, caller: Caller, required: bool) -> None:
        if required and not caller.key_id:
            raise Refusal(
                401,
                "key",
                "A LoopGuard key is needed. Send it as the API key, or in x-loopguard-key beside "
                "your own login. An admin makes one with: loopguard keys create --team TEAM",
            )

    async def _read(self, api: Api, path: str, incoming: HttpRequest) -> Request:
        data, encoding = incoming.body, incoming.named.get("content-encoding", "")
        if encoding:
            data = await asyncio.to_thread(compression.decode_request, data, encoding)
        reader = self.services.reader
        request = reader.read_if_small(api, path, data)
        return request or await asyncio.to_thread(reader.read, api, path, data)

    async def _forward_free(
        self, incoming: HttpRequest, channel: Channel, target: Target, route: Route, caller: Caller
    ) -> None:
        try:
            if route.kind is RouteKind.FETCH and route.api is not None:
                return await fetching.fetch(self.services, channel, route.api, caller, route.path)
            body = None
            if route.kind is RouteKind.COUNT and route.api is not None:
                request = await self._read(route.api, route.path, incoming)
                session = target.session or clients.identify(incoming.named, request).session
                body = request.body
                notes.insert(
                    request, body, await replay.for_count(self.services, request, caller, session)
                )
            await channel.pass_through(body)
        except UpstreamError as error:
            raise channel.unreachable(error) from None
        return None


def _named_model(incoming: HttpRequest) -> str:
    return routes.named_model(
        compression.decode_request(incoming.body, incoming.named.get("content-encoding", ""))
    )

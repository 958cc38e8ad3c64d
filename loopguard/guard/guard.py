"""The request path. Every front end calls `Guard.handle`, once for each request."""

from loopguard.config import Settings
from loopguard.guard import auth, free_routes, own_reply, routing, session_api, websites
from loopguard.guard.admission import HungUp, admit
from loopguard.guard.allowance import MIB, MemoryAllowance
from loopguard.guard.approvals import Approvals
from loopguard.guard.flow import Flow
from loopguard.guard.interfaces import ClientConnection, HttpRequest, UpstreamClient
from loopguard.guard.maintenance import Maintenance
from loopguard.guard.prepare import parse, prepare
from loopguard.guard.refused_edits import EditRefused
from loopguard.guard.relay import relay
from loopguard.guard.reporting import call_finished
from loopguard.guard.responses import Refusal, refuse, respond_json
from loopguard.guard.second_opinion import SecondOpinions
from loopguard.guard.services import Services
from loopguard.guard.settlement import OpenCall
from loopguard.guard.uploads import Upload
from loopguard.policy.decision import Forward, Reject, Resend, Respond
from loopguard.store.database import Database
from loopguard.store.records import Caller
from loopguard.wire import clients, routes
from loopguard.wire.body import BadRequest
from loopguard.wire.request import Request
from loopguard.wire.routes import Route, RouteKind


class Guard:
    """Make one inside the event loop that will use it, and `start` it."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self.services = Services(settings, database)
        self._approvals = Approvals(self.services)
        self._maintenance = Maintenance(self.services)
        self._opinions = SecondOpinions(self.services, self.handle)
        self._allowance = MemoryAllowance(settings.request_memory_mib * MIB)

    async def start(self) -> None:
        await self._maintenance.start()

    async def close(self) -> None:
        """Deliver the alerts that are due, and finish writing to the ledger."""
        await self._opinions.close()
        await self._maintenance.close()

    async def handle(
        self, http: HttpRequest, client: ClientConnection, upstream: UpstreamClient
    ) -> None:
        """Route a request, check its key, read its body, and forward it as a paid or free call."""
        services, route = self.services, None
        self._allowance.limit = services.settings.request_memory_mib * MIB
        upload = Upload(http, self._allowance, services.settings.upload_timeout)
        try:
            target = routing.find(http, services.upstreams)
            route = routes.classify(http.method, target.path, b"", http.named)
            if "websocket" in http.named.get("upgrade", "").lower():
                raise Refusal(426, "websocket", "WebSockets cannot be guarded. Use HTTP.")
            credentials = auth.credentials(http)
            caller = await services.keyring.caller(credentials.ours)
            self._check_access(http, target, route, caller)
            await upload.receive(route.kind)
            if _is_for_session_api(http, target, route):
                await upload.receive_rest()
                view = await session_api.answer(
                    services, caller, target.session, http.method, route.path, http.body
                )
                return await respond_json(client, 200, [], view)
            if route.kind is not RouteKind.MODEL:  # the body may tell otherwise
                route = routes.classify(http.method, target.path, http.body, http.named)
            flow = Flow(http, upload, client, upstream, target, route, caller, credentials)
            request, model = await self._parse(flow)
            if model is None:
                return await free_routes.forward(services, flow)
            auth.require_key(caller, services.keys_for_spending)
            await self._paid_call(flow, request, model)
        except BadRequest as error:
            await self.refuse(http, client, Refusal(error.status, "bad_request", str(error)), route)
        except Refusal as refusal:
            await self.refuse(http, client, refusal, route)
        finally:
            upload.release()
        return None

    def _check_access(
        self, http: HttpRequest, target: routing.Target, route: Route, caller: Caller
    ) -> None:
        """Raise `Refusal` if the headers alone show that this caller may not make the request."""
        if caller.key_id:
            return
        services = self.services
        if _is_for_session_api(http, target, route):
            needs_key = services.keys_for_spending
        else:
            spends = route.kind is RouteKind.MODEL and services.keys_for_spending
            needs_key = spends or target.upstream.needs_key(http.named)
        auth.require_key(caller, services.keys_for_all or needs_key)
        if http.upstream is None:  # else the client chose the provider's own host, and not us
            websites.check_origin(http.named, services.settings.allowed_origins)

    async def _paid_call(self, flow: Flow, request: Request | None, model: str) -> None:
        """The life of a paid call. `request` is None on a route that cannot be metered."""
        services = self.services
        call = await prepare(services, flow, request, model)  # session, loop state, cost bound
        call = self._opinions.consult(flow, call)  # only with [loops] judge
        if held := self._approvals.retried(call):  # its first try still waits for approval
            return await self._approvals.release(held, flow, again=True)
        admission, refusal, refused = None, None, None
        try:
            while True:
                admission = await admit(services, flow, call)  # the policies decide; money is held
                match admission.decision:
                    case Reject() | Respond() as decision:
                        await own_reply.answer(services, flow, admission, decision, refused)
                    case Resend():
                        await own_reply.ask_to_resend(flow, admission)
                    case Forward() as decision:
                        try:
                            async with OpenCall(services, flow, admission, decision) as open_call:
                                held = await relay(open_call, refused)
                        except EditRefused as error:  # decide again, without that edit
                            call, refused = error.retry(admission.call), error
                            continue
                        if held is not None:  # its end is still to be sent, and may need approval
                            await self._approvals.release(held, flow)
                break
        except HungUp:
            pass
        except Refusal as error:
            refusal = error
            if not flow.opened or request is None:
                raise
            await own_reply.refuse_in_stream(flow, request, refusal)
        finally:
            services.emit(call_finished(flow, call, admission, refusal, services.wants_content))
        return None

    async def refuse(
        self,
        http: HttpRequest,
        client: ClientConnection,
        refusal: Refusal,
        route: Route | None = None,
    ) -> None:
        api = routes.envelope_api(route, http.path, http.named)
        await refuse(client, api, refusal, clients.identify(http.named, None).codex)

    async def _parse(self, flow: Flow) -> tuple[Request | None, str | None]:
        """Return the request if it can be metered, and its model's name unless it is free."""
        kind, api = flow.route.kind, flow.route.api
        if kind is RouteKind.MODEL and api is not None:
            request = await parse(self.services, flow, api)
            return request, request.options.model
        if kind in (RouteKind.UNMETERED, RouteKind.UNKNOWN) and flow.upstream.provider != "free":
            if flow.http.source is not None:  # it is streamed because it is not JSON
                return None, None
            content = await flow.upload.decompressed()
            model = await flow.upload.in_thread(routes.named_model, content)
            if model or kind is RouteKind.UNMETERED:
                return None, model
        return None, None


def _is_for_session_api(http: HttpRequest, target: routing.Target, route: Route) -> bool:
    """Whether the path is /s/ID/loopguard, with no upstream's name in between."""
    directly_below = target.in_url and http.path.count("/") == target.path.count("/") + 2
    return directly_below and route.path in session_api.PATHS

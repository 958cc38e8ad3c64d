"""One request: its two ends, where it goes, and what became of it."""

import asyncio
import time
from dataclasses import replace

from loopguard.config.upstreams import Upstream
from loopguard.guard import auth, routing, sigv4
from loopguard.guard.call_result import CallResult
from loopguard.guard.interfaces import (
    ClientConnection,
    HttpRequest,
    UpstreamClient,
    UpstreamError,
    UpstreamResponse,
)
from loopguard.guard.responses import Refusal
from loopguard.guard.uploads import Upload
from loopguard.store.records import Caller
from loopguard.wire import routes
from loopguard.wire.body import Body
from loopguard.wire.routes import Route


class Flow:
    """A request on its way. Raises `Refusal` or `BadRequest` if it cannot reach its upstream."""

    def __init__(
        self,
        http: HttpRequest,
        upload: Upload,
        client: ClientConnection,
        upstream_client: UpstreamClient,
        target: routing.Target,
        route: Route,
        caller: Caller,
        credentials: auth.Credentials,
    ) -> None:
        self.http, self.client, self.route, self.caller = http, client, route, caller
        self.upload, self.upstream_client, self.credentials = upload, upstream_client, credentials
        self.result = CallResult(began=time.monotonic())
        self.path, self.session_name = target.path, target.session
        self.opened = False  # the agent was sent a stream's headers while it waited
        self.kept_alive_at = 0.0
        self.status_line = ""  # what the agent's terminal was last told to show
        slot = ""
        if credentials.ours:
            slot = routes.key_header(route, target.upstream.provider, http.named)
        # As the provider is to get them.
        self.headers, self.query = auth.for_provider(
            routing.request_headers(http), http.query, credentials, target.upstream, slot
        )
        self.signed_by_client = False  # with its own AWS signature, which an edit would break
        self._locate(target.upstream)

    def _locate(self, upstream: Upstream) -> None:
        """Work out a cloud's host, and refuse at once a signature that cannot hold there."""
        named = self.http.named
        signature = sigv4.signature_in(named.get("authorization", ""))
        if signature is None and upstream.signing is None:
            self.upstream = upstream.located(self.path, "")
            return
        # The caller's own Bedrock API key, or the one that its LoopGuard key was swapped for.
        bearer = dict(self.headers).get("authorization", "")[:7].lower() == "bearer "
        if bearer and upstream.signing:
            upstream = replace(upstream, signing=None)
        self.upstream = upstream = upstream.located(
            self.path, signature.region if signature else ""
        )
        if bearer or upstream.signing or not (signature and "bedrock" in signature.service):
            return
        signed = set(signature.headers.split(";")) - {"host", "content-length", "connection"}
        if self.http.upstream is None and named.get("host") != upstream.host:
            why = f"is for LoopGuard's address and not for {upstream.host}"
        elif not signed | {"authorization"} <= dict(self.headers).keys():
            why = "covers a header that is not forwarded"
        else:
            self.signed_by_client = True
            return
        raise self.unreachable(sigv4.broken(upstream, why))

    @property
    def path_and_query(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    async def send(self, edited: Body | None = None, own_path: str = "") -> UpstreamResponse:
        """Send the agent's bytes, unless `edited` differs. `own_path` makes it a call of ours."""
        if self.upstream.signing and self.http.source is not None:
            await self.upload.receive_rest()  # a signature covers the whole body
        headers, body, query = self.headers, self.http.body, self.query
        if edited is not None and (edited.edited or own_path):
            if self.signed_by_client:
                raise sigv4.broken(self.upstream, "covers a body that LoopGuard has to edit")
            stale = ("content-encoding", "content-md5", "content-digest")
            headers, body = routing.without(headers, *stale), edited.encode()
        if own_path:
            headers = routing.without(headers, "accept-encoding", "accept", "idempotency-key")
            query = query.replace("alt=sse", "").strip("&")
        url = self.upstream.address(own_path or self.path) + (f"?{query}" if query else "")
        if self.upstream.signing:
            headers = await sigv4.sign(self.upstream, self.http.method, url, headers, body)
        payload = body if self.http.source is None else self.upload
        return await self.upstream_client.send(self.http.method, url, headers, payload)

    def unreachable(self, error: UpstreamError, session: str = "") -> Refusal:
        """Return the refusal that tells the agent of a provider which gave no answer."""
        if isinstance(error, sigv4.Unsigned):
            return Refusal(error.status, "signature", str(error), session)
        what = "broke off before it answered" if error.sent else "cannot be reached"
        text = f"The upstream {self.upstream.name} at {self.upstream.host} {what}: {error}"
        return Refusal(502, "upstream", text, session)

    def expire_on_hangup(self, timeout: asyncio.Timeout, grace: float) -> None:
        """Make `timeout` expire `grace` seconds after the agent hangs up.

        Undo it with `client.when_gone(None)` as soon as the timeout's block ends.
        """

        def hung_up() -> None:
            if timeout.when() is None:
                timeout.reschedule(asyncio.get_running_loop().time() + grace)

        self.client.when_gone(hung_up)

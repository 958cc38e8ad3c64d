"""One request's two ends: where it goes, and the way back to the agent."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from loopguard.config.upstreams import Upstream
from loopguard.guard import routing, sigv4
from loopguard.guard.interfaces import (
    ClientConnection,
    Headers,
    HttpRequest,
    UpstreamClient,
    UpstreamError,
    UpstreamResponse,
)
from loopguard.guard.responses import Refusal
from loopguard.wire.body import Body


@dataclass(slots=True)
class Channel:
    agent: ClientConnection
    provider: UpstreamClient
    upstream: Upstream
    method: str
    path: str
    query: str
    headers: Headers  # as the provider is to get them
    body: bytes  # as it came, still encoded
    opened: bool = False  # the agent has had a stream's headers from us, while it waited
    sealed: bool = False  # it carries the client's own AWS signature, which an edit would break

    def locate(self, incoming: HttpRequest) -> None:
        """Settle a cloud's host, and refuse at once a signature that cannot hold there."""
        signature = sigv4.signature_in(incoming.named.get("authorization", ""))
        # The caller's own Bedrock API key, or the one that its LoopGuard key was swapped for.
        bearer = dict(self.headers).get("authorization", "")[:7].lower() == "bearer "
        upstream = self.upstream
        if bearer and upstream.signing:
            upstream = replace(upstream, signing=None)
        self.upstream = upstream = upstream.located(
            self.path, signature.region if signature else ""
        )
        if bearer or upstream.signing or not (signature and "bedrock" in signature.service):
            return
        signed = set(signature.headers.split(";")) - {"host", "content-length", "connection"}
        if incoming.upstream is None and incoming.named.get("host") != upstream.host:
            why = f"is for LoopGuard's address and not for {upstream.host}"
        elif not signed | {"authorization"} <= dict(self.headers).keys():
            why = "covers a header that is not forwarded"
        else:
            self.sealed = True
            return
        raise self.unreachable(sigv4.broken(upstream, why))

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    async def send(self, edited: Body | None = None, path: str = "") -> UpstreamResponse:
        headers, body = self.headers, self.body
        if edited is not None and (edited.edited or path):
            if self.sealed:
                raise sigv4.broken(self.upstream, "covers a body that LoopGuard has to edit")
            stale = ("content-encoding", "content-md5", "content-digest")
            headers, body = routing.without(headers, *stale), edited.encode()
        if path:  # a call of our own, whose answer we read ourselves
            headers = routing.without(headers, "accept-encoding", "accept", "idempotency-key")
        query = self.query.replace("alt=sse", "").strip("&") if path else self.query
        url = self.upstream.address(path or self.path) + (f"?{query}" if query else "")
        if self.upstream.signing:
            headers = await sigv4.sign(self.upstream, self.method, url, headers, body)
        return await self.provider.send(self.method, url, headers, body)

    def unreachable(self, error: UpstreamError, session: str = "") -> Refusal:
        if isinstance(error, sigv4.Unsigned):
            return Refusal(error.status, "signature", str(error), session)
        what = "broke off before it answered" if error.sent else "cannot be reached"
        text = f"The upstream {self.upstream.name} at {self.upstream.host} {what}: {error}"
        return Refusal(502, "upstream", text, session)

    @contextlib.contextmanager
    def ending_if_gone(
        self, timeout: asyncio.Timeout, grace: Callable[[], float]
    ) -> Iterator[None]:
        """Make `timeout` expire some seconds after the agent hangs up."""
        loop = asyncio.get_running_loop()
        self.agent.when_gone(lambda: timeout.reschedule(loop.time() + grace()))
        try:
            yield
        finally:
            self.agent.when_gone(None)

    async def pass_through(self, edited: Body | None = None, extra: Headers | None = None) -> int:
        """Forward a request whose reply we have no need to read. Gives its status."""
        status = 0
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                with self.ending_if_gone(timeout, lambda: 0):
                    reply = await self.send(edited)
                    status = reply.status
                    await self._pipe(reply, extra or [])
        return status

    async def _pipe(self, reply: UpstreamResponse, extra: Headers) -> None:
        try:
            connection = dict(reply.headers).get("connection")
            await self.agent.start(
                reply.status, routing.reply_headers(reply.headers, connection) + extra
            )
            while chunk := await reply.read():
                await self.agent.write(chunk)
            await self.agent.write(b"", last=True)
        except UpstreamError:
            self.agent.abort()
        finally:
            reply.close()

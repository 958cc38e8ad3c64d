"""The mitmproxy addon: decrypts LLM hosts, and tunnels all others untouched.

mitmproxy cannot stream a reply that an addon makes. So a decrypted request is passed to a private
port on loopback, which the guard serves, and streams both ways as any other would.
"""

import asyncio
import base64
import contextlib
import logging
import weakref

from mitmproxy import connection, http, tls
from mitmproxy.net.tls import starts_like_tls_record
from mitmproxy.proxy import layer, layers
from mitmproxy.proxy.layers.http import HTTPMode

from loopguard.config.settings import is_loopback
from loopguard.frontends.intercept.trust import SESSION_USER
from loopguard.frontends.origins import ORIGIN_HEADER, Origin, upstream_at
from loopguard.guard.services import Services

log = logging.getLogger("loopguard")

_FLUSH_SECONDS = 2
_ONLY_LOCAL = (
    "[LoopGuard] This proxy serves only its own machine. To serve others, set require_key = true."
)


class Interception:
    def __init__(self, services: Services, guard_port: int) -> None:
        self._services, self._guard = services, ("127.0.0.1", guard_port)
        self._sessions: dict[str, str] = {}  # by client connection
        self._origins: dict[str, Origin] = {}  # likewise, for those that we read
        self._flows: weakref.WeakSet[http.HTTPFlow] = weakref.WeakSet()

    def _guarded(self, scheme: str, host: str | None, port: int) -> Origin | None:
        origin = Origin.at(scheme, host or "", port)
        return origin if upstream_at(self._services, origin) else None

    def http_connect(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        self._sessions[flow.client_conn.id] = _session(request)
        guarded = any(self._guarded(s, request.host, request.port) for s in ("https", "http"))
        if guarded and flow.response is None:
            # Answered here, or mitmproxy would first open a connection that nothing would use.
            flow.response = http.Response.make(200)
            flow.response.headers.clear()

    def next_layer(self, choice: layer.NextLayer) -> None:
        context = choice.context
        if context.server.address is None:  # the client is still talking to the proxy itself
            return
        (host, port), data = context.server.address[:2], choice.data_client()
        if context.client.id in self._origins:  # now decrypted
            choice.layer = layers.HttpLayer(context, HTTPMode.transparent)
            return
        secure = self._guarded("https", host, port)
        origin = secure or self._guarded("http", host, port)
        if origin is None:
            choice.layer = layers.TCPLayer(context, ignore=True)
            return
        self._origins[context.client.id] = origin
        if secure or starts_like_tls_record(data):
            choice.layer = layers.ClientTLSLayer(context)
        else:
            choice.layer = layers.HttpLayer(context, HTTPMode.transparent)

    def tls_clienthello(self, hello: tls.ClientHelloData) -> None:
        # Under HTTP/2, mitmproxy would let only five calls of one connection through at a time.
        if hello.context.client.id in self._origins:
            hello.context.client.alpn = b"http/1.1"

    def tls_failed_client(self, data: tls.TlsData) -> None:
        if origin := self._origins.get(data.context.client.id):
            self._services.warn_once(
                f"A client gave up its TLS handshake for {origin.host}. "
                "It may not trust the proxy's CA certificate."
            )

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request, client = flow.request, flow.client_conn.id
        if flow.response is not None:  # another addon has answered, as proxyauth does
            return
        origin = self._origins.get(client) or self._guarded(
            request.scheme, request.host, request.port
        )
        if origin is not None and self._must_be_refused(flow.client_conn):
            flow.response = http.Response.make(403, _ONLY_LOCAL, {"content-type": "text/plain"})
            return
        request.stream = True
        if origin is None:
            return
        if session := self._sessions.get(client) or _session(request):
            request.headers["x-loopguard-session"] = session
        request.headers[ORIGIN_HEADER] = str(origin)
        flow.metadata[ORIGIN_HEADER] = origin
        request.authority = ""
        _set_origin(request, Origin("http", *self._guard))
        flow.server_conn = connection.Server(address=self._guard)  # and so by no upstream proxy
        self._flows.add(flow)

    def _must_be_refused(self, client: connection.Client) -> bool:
        """Whether a remote client has reached, through mitmdump, a guard that asks for no key."""
        remote = not is_loopback(client.peername[0].removeprefix("::ffff:"))
        return remote and self._services.settings.local and not self._services.keys_for_all

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response is not None and flow.request.stream:
            flow.response.stream = True
        if origin := flow.metadata.pop(ORIGIN_HEADER, None):
            _set_origin(flow.request, origin)  # for mitmproxy's own display

    def client_disconnected(self, client: connection.Client) -> None:
        self._sessions.pop(client.id, None)
        self._origins.pop(client.id, None)

    async def flush(self) -> None:
        """Let the last bytes that the guard has written reach their agents."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_SECONDS):
                while any(flow.live for flow in self._flows):
                    await asyncio.sleep(0.01)


def _set_origin(request: http.Request, origin: Origin) -> None:
    request.scheme = origin.scheme
    request.data.host, request.data.port = origin.host, origin.port


def _session(request: http.Request) -> str:
    """Return the ID in a proxy URL such as http://session:ID@127.0.0.1:4749, unchecked."""
    try:
        login = base64.b64decode(request.headers.get("proxy-authorization", "").rpartition(" ")[2])
    except ValueError:
        return ""
    user, _, name = login.decode("latin-1").partition(":")
    printable = "".join(c if c.isascii() and c.isprintable() else "?" for c in name)
    return printable if user == SESSION_USER else ""

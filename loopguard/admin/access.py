"""Who may use the admin port, and how a browser signs in and out."""

import ipaddress
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loopguard.admin import tokens
from loopguard.admin.errors import ApiError, as_api_errors
from loopguard.admin.reading import read
from loopguard.admin.users import ADMIN
from loopguard.config.settings import is_loopback
from loopguard.guard.services import Services
from loopguard.store import keys, users
from loopguard.store.records import User
from loopguard.text import clean

_SIGN_IN = "/api/sign-in"
_SIGN_OUT = "/api/sign-out"
_SEND_THE_TOKEN = "Send the admin token: Authorization: Bearer $LOOPGUARD_ADMIN_TOKEN"
_SEND_THE_METRICS_TOKEN = "Send the metrics token: Authorization: Bearer $LOOPGUARD_METRICS_TOKEN"
_HEADERS = {
    # With Trusted Types and no policy, the browser refuses to parse any string as HTML.
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class AccessTokens(NamedTuple):
    admin: str
    local: str  # counts as the admin token; for commands on this machine, until the server exits
    metrics: str  # opens only `/metrics`; if empty, that is open to all


def error_response(error: ApiError) -> JSONResponse:
    headers = {"www-authenticate": "Bearer"} if error.status == 401 else None
    details = {"message": str(error)} | ({"fields": error.fields} if error.fields else {})
    return JSONResponse({"error": details}, error.status, headers)


class Access:
    """ASGI middleware that asks for a token on `/api/`, and sets the request's `user`.

    It sets no cookie, so no other site's page can borrow a login.
    """

    def __init__(self, app: ASGIApp, services: Services, own_tokens: AccessTokens) -> None:
        self._app = app
        self._services = services
        self._tokens = own_tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            with as_api_errors():
                respond = await self._admit(scope)
        except ApiError as error:
            respond = error_response(error)
        await respond(scope, receive, send_with_headers)

    async def _admit(self, scope: Scope) -> ASGIApp:
        """Return what answers the request. Raises `ApiError` to refuse it."""
        path, headers = scope["path"], Headers(scope=scope)
        proxied = self._is_from_trusted_proxy(scope)
        self._check_origin(headers, proxied)
        given = _bearer_token(headers)
        if tokens.same(given, self._tokens.local):
            given = self._tokens.admin
        if path == "/metrics":
            self._check_metrics_token(given)
        if not path.startswith("/api"):
            return self._app

        user = await self._user_of(given, signing_in=path == _SIGN_IN) if given else None
        if user is None and proxied and path not in (_SIGN_IN, _SIGN_OUT):
            user = await self._named_by_proxy(headers)
        if user is None:
            raise ApiError(401, _SEND_THE_TOKEN)
        scope["user"] = user

        if (scope["method"], path) == ("POST", _SIGN_IN):
            page_token = tokens.for_page(self._tokens.admin, None if user is ADMIN else user)
            return JSONResponse({"token": page_token})
        if (scope["method"], path) == ("POST", _SIGN_OUT):
            return JSONResponse({"signed_out": await self._sign_out(given)})
        return self._app

    def _check_metrics_token(self, given: str) -> None:
        """No user's token will do, so that a scrape works while the database is down."""
        metrics, admin = self._tokens.metrics, self._tokens.admin
        if metrics and not (tokens.same(given, metrics) or tokens.same(given, admin)):
            raise ApiError(401, _SEND_THE_METRICS_TOKEN)

    async def _user_of(self, given: str, *, signing_in: bool) -> User | None:
        """Whose token this is, or None. Raises `ApiError` for a browser's that was signed out."""
        admin = self._tokens.admin
        if tokens.same(given, admin):
            return ADMIN
        if given.startswith(users.PREFIX):
            return await read(self._services, lambda c: users.with_hash(c, keys.digest(given)))
        # What is left is a link's or a browser's token, which we signed for the admin or a user.
        hashed = tokens.claimed_user(given)
        user = await read(self._services, lambda c: users.with_hash(c, hashed)) if hashed else None
        if hashed and user is None:
            return None
        if not tokens.accepts(admin, given, signing_in=signing_in, user=user):
            return None
        if not signing_in and await read(self._services, lambda c: users.is_signed_out(c, given)):
            raise ApiError(401, "This browser has been signed out.")
        return user or ADMIN

    async def _sign_out(self, given: str) -> bool:
        """End a browser's token. Returns False for the admin's or a user's own, which stay."""
        if tokens.same(given, self._tokens.admin) or given.startswith(users.PREFIX):
            return False
        expires_at = tokens.expires_at(given)
        await self._services.ledger.run(
            lambda work: users.sign_out(work.connection, given, expires_at)
        )
        return True

    def _is_from_trusted_proxy(self, scope: Scope) -> bool:
        networks = self._services.settings.sign_in.trusted_proxies
        if not networks or not scope.get("client"):
            return False
        peer = ipaddress.ip_address(scope["client"][0])
        peer = getattr(peer, "ipv4_mapped", None) or peer
        return any(peer in network for network in networks)

    async def _named_by_proxy(self, headers: Headers) -> User:
        settings = self._services.settings.sign_in
        # With two, one is the client's own, and the proxy has not removed it.
        names = [clean(_utf8(value)).strip() for value in headers.getlist(settings.header)]
        if len(names) != 1 or not names[0]:
            raise ApiError(401, _SEND_THE_TOKEN)
        if user := await read(self._services, lambda c: users.named(c, names[0])):
            return user
        if settings.default_role is None:
            raise ApiError(403, f"{names[0]} is not among LoopGuard's users. An admin can add you.")
        return User("", names[0], settings.default_role)

    def _check_origin(self, headers: Headers, proxied: bool) -> None:
        host, origin = headers.get("host", ""), headers.get("origin")
        try:
            name = urlsplit("//" + host).hostname or ""
            foreign = origin is not None and urlsplit(origin).netloc.lower() != host.lower()
        except ValueError:
            raise ApiError(400, "The Host or Origin header cannot be read.") from None
        # A hostile page can point a name of its own at 127.0.0.1.
        is_our_name = is_loopback(name) or self._is_public_name(name, proxied)
        if self._services.settings.admin_local and not is_our_name:
            raise ApiError(403, "This port answers only as localhost. To change that: --admin-host")
        if foreign:
            raise ApiError(403, "Another site's page may not use this port.")

    def _is_public_name(self, name: str, proxied: bool) -> bool:
        """A proxy on this machine passes on the host that the browser asked for."""
        return proxied and name == urlsplit(self._services.settings.public_url or "").hostname


def _utf8(header: str) -> str:
    # Starlette reads headers as Latin-1, and a token or a name may be UTF-8.
    return header.encode("latin-1").decode(errors="replace")


def _bearer_token(headers: Headers) -> str:
    scheme, _, token = _utf8(headers.get("authorization", "")).partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""

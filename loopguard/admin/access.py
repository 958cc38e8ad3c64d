"""Who may use the admin port, and how a browser signs in and out."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loopguard.admin import tokens
from loopguard.admin.errors import ApiError, as_api_errors
from loopguard.admin.reading import read
from loopguard.config.settings import is_loopback
from loopguard.guard.services import Services
from loopguard.store import revoked_tokens

_SIGN_IN = "/api/sign-in"
_SIGN_OUT = "/api/sign-out"
_SEND_THE_TOKEN = "Send the admin token: Authorization: Bearer $LOOPGUARD_ADMIN_TOKEN"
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


def error_response(error: ApiError) -> JSONResponse:
    headers = {"www-authenticate": "Bearer"} if error.status == 401 else None
    details = {"message": str(error)} | ({"fields": error.fields} if error.fields else {})
    return JSONResponse({"error": details}, error.status, headers)


class Access:
    """The token guards `/api/`. No cookie is used, so no other site's page can borrow a login."""

    def __init__(self, app: ASGIApp, services: Services, token: str) -> None:
        self._app = app
        self._services = services
        self._token = token
        self._local = services.settings.admin_local

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            with as_api_errors():
                respond = await self._admit(scope["path"], scope["method"], Headers(scope=scope))
        except ApiError as error:
            respond = error_response(error)
        await respond(scope, receive, send_with_headers)

    async def _admit(self, path: str, method: str, headers: Headers) -> ASGIApp:
        """Return what answers the request. Raises `ApiError` if it is refused."""
        self._check_origin(headers)
        if not path.startswith("/api"):
            return self._app
        given = _bearer_token(headers)
        if not given or not tokens.accepts(self._token, given, signing_in=path == _SIGN_IN):
            raise ApiError(401, _SEND_THE_TOKEN)
        if (method, path) == ("POST", _SIGN_IN):
            return JSONResponse({"token": tokens.for_page(self._token)})
        is_a_browser = not tokens.same(given, self._token)
        if is_a_browser and await read(self._services, lambda c: revoked_tokens.contains(c, given)):
            raise ApiError(401, "This browser has been signed out.")
        if (method, path) != ("POST", _SIGN_OUT):
            return self._app
        if is_a_browser:
            await self._services.ledger.run(
                lambda work: revoked_tokens.add(work.connection, given, tokens.expires_at(given))
            )
        return JSONResponse({"signed_out": is_a_browser})

    def _check_origin(self, headers: Headers) -> None:
        host, origin = headers.get("host", ""), headers.get("origin")
        try:
            name = urlsplit("//" + host).hostname or ""
            foreign = origin is not None and urlsplit(origin).netloc.lower() != host.lower()
        except ValueError:
            raise ApiError(400, "The Host or Origin header cannot be read.") from None
        # A hostile page can point a name of its own at 127.0.0.1.
        if self._local and not is_loopback(name):
            raise ApiError(403, "This port answers only as localhost. To change that: --admin-host")
        if foreign:
            raise ApiError(403, "Another site's page may not use this port.")


def _bearer_token(headers: Headers) -> str:
    # Starlette reads headers as Latin-1, and a token may be UTF-8.
    sent = headers.get("authorization", "").encode("latin-1").decode(errors="replace")
    scheme, _, token = sent.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""

"""Who may use the admin port."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loopguard.admin import tokens
from loopguard.admin.errors import ApiError
from loopguard.config.settings import is_loopback

SIGN_IN = "/api/sign-in"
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

    def __init__(self, app: ASGIApp, token: str, local: bool) -> None:
        self._app, self._token, self._local = app, token, local

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._check(scope["path"], Headers(scope=scope))
        await (error_response(refusal) if refusal else self._app)(scope, receive, send_guarded)

    def _check(self, path: str, headers: Headers) -> ApiError | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        try:
            name = urlsplit("//" + host).hostname or ""
            foreign = origin is not None and urlsplit(origin).netloc.lower() != host.lower()
        except ValueError:
            return ApiError(400, "The Host or Origin header cannot be read.")
        # A hostile page can point a name of its own at 127.0.0.1.
        if self._local and not is_loopback(name):
            return ApiError(
                403, "This port answers only as localhost. To change that: --admin-host"
            )
        if foreign:
            return ApiError(403, "Another site's page may not use this port.")
        if path.startswith("/api") and not self._signed_in(path, headers):
            return ApiError(
                401, "Send the admin token: Authorization: Bearer $LOOPGUARD_ADMIN_TOKEN"
            )
        return None

    def _signed_in(self, path: str, headers: Headers) -> bool:
        # Starlette reads headers as Latin-1, and a token may be UTF-8.
        sent = headers.get("authorization", "").encode("latin-1").decode(errors="replace")
        scheme, _, given = sent.partition(" ")
        return scheme.lower() == "bearer" and tokens.accepts(
            self._token, given.strip(), signing_in=path == SIGN_IN
        )

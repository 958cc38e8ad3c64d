"""Who may use the admin port."""

import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from loopguard.config.settings import is_loopback


def problem(status: int, message: str) -> JSONResponse:
    headers = {"www-authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"error": {"message": message}}, status, headers)


class Access:
    """The token guards `/api/`. No cookie is used, so no other site's page can borrow a login."""

    def __init__(self, app: ASGIApp, token: str, local: bool) -> None:
        self._app, self._token, self._local = app, token.encode(), local

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._check(scope["path"], Headers(scope=scope)) or self._app)(scope, receive, send)

    def _check(self, path: str, headers: Headers) -> JSONResponse | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        try:
            name = urlsplit("//" + host).hostname or ""
            foreign = origin is not None and urlsplit(origin).netloc.lower() != host.lower()
        except ValueError:
            return problem(400, "The Host or Origin header cannot be read.")
        # A hostile page can point a name of its own at 127.0.0.1.
        if self._local and not is_loopback(name):
            return problem(403, "This port answers only as localhost. To change that: --admin-host")
        if foreign:
            return problem(403, "Another site's page may not use this port.")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        signed_in = scheme.lower() == "bearer" and hmac.compare_digest(
            token.strip().encode(), self._token
        )
        if path.startswith("/api") and not signed_in:
            return problem(
                401, "Send the admin token: Authorization: Bearer $LOOPGUARD_ADMIN_TOKEN"
            )
        return None

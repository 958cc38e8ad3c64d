"""The admin port's ASGI application: health checks, the API, metrics and the page."""

import contextlib
import functools
from pathlib import Path

from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from loopguard import text
from loopguard.admin import metrics, routes
from loopguard.admin.access import Access, AccessTokens, error_response
from loopguard.admin.context import Deployment, NoParams
from loopguard.admin.errors import ApiError, as_api_errors
from loopguard.admin.reading import SlowQueryCache, read
from loopguard.errors import DatabaseError
from loopguard.guard.services import Services

_MAX_BODY_BYTES = 2**16
_METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]
_STATIC = Path(__file__).with_name("static")
# Not guessed: some systems call a script text/plain, which a browser will not run as a module.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def admin_app(services: Services, tokens: AccessTokens, agent_url: str) -> ASGIApp:
    """`agent_url` is what the page tells a new user to point an agent at."""
    cache_of = functools.cache(functools.partial(SlowQueryCache, services.database))  # by team
    files = {path.name: path for path in _STATIC.iterdir() if path.suffix in _MEDIA_TYPES}

    async def page(request: Request) -> Response:
        path = files.get(request.path_params.get("name", "index.html"))
        if path is None:
            raise HTTPException(404)
        return FileResponse(path, media_type=_MEDIA_TYPES[path.suffix])

    async def healthz(_request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def readyz(_request: Request) -> Response:
        if services.draining:
            return JSONResponse({"status": "draining"}, 503)
        if services.ledger.down:
            return JSONResponse({"status": "the database is down"}, 503)
        if services.database.file_is_gone:
            return JSONResponse({"status": "the ledger's file was deleted or replaced"}, 503)
        return JSONResponse({"status": "ready"})

    async def api(request: Request) -> Response:
        method = "GET" if request.method == "HEAD" else request.method
        route, variables = routes.find(method, request.scope["path"])
        user = request.scope["user"]
        routes.require_role(route, user)
        keys_required = services.keys_for_all or services.keys_for_spending
        deployment = Deployment(services.settings, cache_of(user.team), agent_url, keys_required)
        with as_api_errors():
            params = await _params(route, request)
            call = routes.RouteCall(route, deployment, user, params, variables)
            if method == "GET":
                result = await read(services, call.read, user.team)
            else:
                result = await services.ledger.run(call.write)
                with contextlib.suppress(DatabaseError):  # the change is saved all the same
                    await services.refresh()
        if isinstance(result, str):
            return Response(result, media_type="text/csv")
        return JSONResponse(result)

    served = [
        Route("/healthz", healthz),
        Route("/readyz", readyz),
        Route("/api/{path:path}", api, methods=_METHODS),
        metrics.route(services),
        Route("/", page),
        Route("/static/{name}", page),
    ]
    app = Starlette(routes=served, exception_handlers={ApiError: _explain, HTTPException: _explain})
    return Access(app, services, tokens)


async def _params(route: routes.AdminRoute, request: Request) -> BaseModel:
    """Validate a request's query or body. Raises `ValidationError` or `ApiError`."""
    if route.params is NoParams:
        return NoParams()
    if route.method == "GET":
        asks_for_csv = request.headers.get("accept", "").startswith("text/csv")
        defaults = {"format": "csv"} if asks_for_csv else {}
        return route.params.model_validate(defaults | dict(request.query_params))
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_BODY_BYTES:
            raise ApiError(413, "The body is larger than the limit of 64 KiB.")
    try:
        return route.params.model_validate_json(text.decode(body).strip() or "{}")
    except UnicodeDecodeError:
        raise ApiError(400, "body: it is not UTF-8") from None


def _explain(_request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, error.detail)
    assert isinstance(error, ApiError)
    return error_response(error)

"""Puts the admin port together."""

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp

from loopguard.admin import metrics, page, tokens
from loopguard.admin.access import SIGN_IN, Access, problem
from loopguard.admin.api import AdminApi
from loopguard.admin.overview import Overview
from loopguard.guard.services import Services
from loopguard.sessions.controls import NotFound, NotPossible
from loopguard.store.database import DatabaseError

_STATUSES = {NotFound: 404, NotPossible: 409, DatabaseError: 503}


def _explain(_request: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError):
        found = ((e["loc"], e["msg"].removeprefix("Value error, ")) for e in error.errors())
        problems = (f"{'.'.join(map(str, place)) or 'body'}: {why}" for place, why in found)
        # Escaped, since a field's name is the sender's and may not be valid Unicode.
        return problem(400, ascii("; ".join(problems))[1:-1][:500])
    if isinstance(error, HTTPException):
        return problem(error.status_code, error.detail)
    return problem(next(s for kind, s in _STATUSES.items() if isinstance(error, kind)), str(error))


def admin_app(services: Services, token: str, agent_url: str = "") -> ASGIApp:
    """`agent_url` is what the page tells a new user to point an agent at."""

    async def healthz(_request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def readyz(_request: Request) -> Response:
        if services.draining:
            return JSONResponse({"status": "draining"}, 503)
        if services.ledger.down:
            return JSONResponse({"status": "the database is down"}, 503)
        return JSONResponse({"status": "ready"})

    async def sign_in(_request: Request) -> Response:
        return JSONResponse({"token": tokens.for_page(token)})

    routes: list[BaseRoute] = [
        Route("/healthz", healthz),
        Route("/readyz", readyz),
        *AdminApi(services).routes,
        Route(SIGN_IN, sign_in, methods=["POST"]),
        *Overview(services, agent_url).routes,
        *metrics.routes(services),
        *page.routes(),
    ]
    handlers = dict.fromkeys((*_STATUSES, ValidationError, HTTPException), _explain)
    app = Starlette(routes=routes, exception_handlers=handlers)
    return Access(app, token, local=services.settings.admin_local)

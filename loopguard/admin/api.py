"""`/api/`: sessions, budgets and approvals, and what a person can do to them."""

import codecs
import time
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field, StringConstraints
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from loopguard.admin.forecast import Forecasts
from loopguard.admin.reading import read
from loopguard.guard.services import Services
from loopguard.sessions import controls, views
from loopguard.sessions.controls import NotFound
from loopguard.spend.caps import CapSettings
from loopguard.store import approvals, queries
from loopguard.store.records import Session
from loopguard.store.unit_of_work import Prefetch, UnitOfWork
from loopguard.text import clean
from loopguard.units import Count, Dollars, nanodollars

M = TypeVar("M", bound=BaseModel)
_MAX_BODY_BYTES = 2**16


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class SessionsQuery(BaseModel):
    limit: int = Field(100, ge=1, le=1000)
    cursor: str = Field("", pattern=r"^([0-9]{1,12}(\.[0-9]+)?_.+)?$")
    state: Literal["", "active", "paused", "stopped"] = ""
    team: str = ""
    q: str = ""


class TimelineQuery(BaseModel):
    limit: int = Field(1000, ge=1, le=100_000)


class Resume(CapSettings):
    phase: str = ""


class Steer(_Body):
    text: Annotated[
        str,
        StringConstraints(
            strip_whitespace=True, min_length=1, max_length=controls.MAX_STEER_CHARACTERS
        ),
    ]


class Approve(_Body):
    next: Count = Field(0, le=10**6)


class Deny(_Body):
    reason: str = ""


class Grant(_Body):
    usd: Dollars | None = None
    tokens: Count = 0


async def parse(model: type[M], request: Request) -> M:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_BODY_BYTES:
            raise HTTPException(413, "The body is larger than the limit of 64 KiB.")
    return model.model_validate_json(body.removeprefix(codecs.BOM_UTF8).strip() or b"{}")


def existing(connection: sa.Connection, session_id: str) -> Session:
    session = queries.session(connection, session_id)
    if session is None:
        raise NotFound("There is no such session.")
    return session


class AdminApi:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._forecasts = Forecasts(services)
        self.routes = [
            Route("/api/sessions", self.sessions),
            Route("/api/sessions/{id}", self.session),
            Route("/api/sessions/{id}/timeline", self.timeline),
            Route("/api/sessions/{id}/{action}", self.control, methods=["POST"]),
            Route("/api/budgets", self.budgets),
            Route("/api/budgets/{name:path}/grant", self.grant, methods=["POST"]),
            Route("/api/approvals", self.approvals),
            Route("/api/approvals/{id}", self.approval),
            Route("/api/approvals/{id}/{action}", self.decide, methods=["POST"]),
        ]

    async def sessions(self, request: Request) -> JSONResponse:
        page = SessionsQuery.model_validate(dict(request.query_params))
        found, cursor = await read(
            self._services,
            lambda c: queries.sessions(
                c,
                page.limit,
                page.cursor,
                state=page.state,
                team=page.team,
                containing=page.q.strip(),
            ),
        )
        return JSONResponse(
            {"sessions": [views.session(s, self._services.settings) for s in found], "next": cursor}
        )

    async def session(self, request: Request) -> JSONResponse:
        session = await read(self._services, lambda c: existing(c, request.path_params["id"]))
        return JSONResponse(views.session(session, self._services.settings))

    async def timeline(self, request: Request) -> JSONResponse:
        most = TimelineQuery.model_validate(dict(request.query_params)).limit

        def query(connection: sa.Connection) -> views.View:
            session = existing(connection, request.path_params["id"])
            return views.timeline(connection, session, self._services.settings, most)

        return JSONResponse(await read(self._services, query))

    async def control(self, request: Request) -> JSONResponse:
        session_id, action = request.path_params["id"], request.path_params["action"]
        arguments: tuple[Any, ...] = ()
        operation: Callable[..., Session]
        if action == "resume":
            body = await parse(Resume, request)
            operation, arguments = controls.resume, (body.caps(), body.phase)
        elif action == "steer":
            operation, arguments = controls.steer, ((await parse(Steer, request)).text,)
        elif action in ("pause", "stop"):
            operation = controls.pause if action == "pause" else controls.stop
        else:
            raise NotFound("The actions are pause, resume, stop and steer.")

        def act(work: UnitOfWork) -> views.View:
            return views.session(operation(work, session_id, *arguments), self._services.settings)

        return JSONResponse(await self._services.ledger.run(act))

    async def budgets(self, request: Request) -> JSONResponse:
        spans = self._services.spans(time.time())
        budgets = await read(
            self._services, lambda c: [views.budget(s, queries.period(c, s)) for s in spans]
        )
        return JSONResponse(
            [b | await self._forecasts.of(s, b) for s, b in zip(spans, budgets, strict=True)]
        )

    async def grant(self, request: Request) -> JSONResponse:
        body = await parse(Grant, request)
        span = controls.named_period(self._services.spans(time.time()), request.path_params["name"])

        def grant(work: UnitOfWork) -> views.View:
            controls.grant(work, span, nanodollars(body.usd) if body.usd else 0, body.tokens)
            return views.budget(span, work.open_period(span))

        return JSONResponse(await self._services.ledger.run(grant, Prefetch(periods=(span.id,))))

    async def approvals(self, request: Request) -> JSONResponse:
        pending = await read(self._services, approvals.pending)
        return JSONResponse([views.approval(approval) for approval in pending])

    async def approval(self, request: Request) -> JSONResponse:
        found = await read(
            self._services, lambda c: approvals.find(c, clean(request.path_params["id"]))
        )
        if found is None:
            raise NotFound("There is no such approval.")
        return JSONResponse(views.approval(found))

    async def decide(self, request: Request) -> JSONResponse:
        approval_id, action = request.path_params["id"], request.path_params["action"]
        if action == "approve":
            following = (await parse(Approve, request)).next
            decided = self._services.ledger.run(
                lambda work: controls.approve(work, approval_id, following)
            )
        elif action == "deny":
            reason = (await parse(Deny, request)).reason
            decided = self._services.ledger.run(
                lambda work: controls.deny(work, approval_id, reason)
            )
        else:
            raise NotFound("The actions are approve and deny.")
        return JSONResponse(views.approval(await decided))

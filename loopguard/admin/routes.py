"""The table of admin routes, and how to run one straight on a ledger, with no server.

A handler is a plain function of a context, its validated parameters and the path's variables. It
returns JSON values, or a string for CSV. A GET handler reads; any other runs in a transaction.
"""

import functools
import getpass
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

import sqlalchemy as sa
from pydantic import BaseModel
from starlette.routing import compile_path

from loopguard.admin import (
    adjustments,
    approvals,
    budgets,
    keys,
    loop_report,
    overview,
    report,
    sessions,
)
from loopguard.admin.context import Context, Deployment, NoParams, WriteContext
from loopguard.admin.errors import ApiError, as_api_errors
from loopguard.admin.reading import SlowQueryCache
from loopguard.config import Settings
from loopguard.store import queries
from loopguard.store.database import Database
from loopguard.store.transaction import transact
from loopguard.store.unit_of_work import UnitOfWork


class AdminRoute(NamedTuple):
    method: str
    path: str
    handler: Callable[..., Any]
    params: type[BaseModel] = NoParams  # the query of a GET, or else the body


ROUTES = (
    AdminRoute("GET", "/api/overview", overview.overview, overview.OverviewQuery),
    AdminRoute("GET", "/api/spend", overview.spend, overview.SpendQuery),
    AdminRoute("GET", "/api/report", report.report, report.ReportQuery),
    AdminRoute("GET", "/api/report/loops", loop_report.loop_report, report.TableQuery),
    AdminRoute("GET", "/api/facets", sessions.facets),
    AdminRoute("GET", "/api/sessions", sessions.list_sessions, sessions.SessionsQuery),
    AdminRoute("GET", "/api/sessions/{id}", sessions.get_session),
    AdminRoute("GET", "/api/sessions/{id}/timeline", sessions.timeline, sessions.TimelineQuery),
    AdminRoute("POST", "/api/sessions/{id}/pause", sessions.pause),
    AdminRoute("POST", "/api/sessions/{id}/resume", sessions.resume, sessions.Resume),
    AdminRoute("POST", "/api/sessions/{id}/stop", sessions.stop),
    AdminRoute("POST", "/api/sessions/{id}/steer", sessions.steer, sessions.Steer),
    AdminRoute("POST", "/api/sessions/{id}/rename", sessions.rename, sessions.Rename),
    AdminRoute("POST", "/api/sessions/{id}/revoke-passes", sessions.revoke_passes),
    AdminRoute("POST", "/api/sessions/{id}/adjust", adjustments.adjust, adjustments.Adjustment),
    AdminRoute("POST", "/api/estimates/write-off", adjustments.write_off, adjustments.Estimates),
    AdminRoute("GET", "/api/budgets", budgets.list_budgets),
    AdminRoute("POST", "/api/budgets/{name:path}/grant", budgets.grant, budgets.Grant),
    AdminRoute("GET", "/api/approvals", approvals.list_approvals),
    AdminRoute("GET", "/api/approvals/{id}", approvals.get_approval),
    AdminRoute("POST", "/api/approvals/{id}/approve", approvals.approve, approvals.Approve),
    AdminRoute("POST", "/api/approvals/{id}/deny", approvals.deny, approvals.Deny),
    AdminRoute("GET", "/api/keys", keys.list_keys),
    AdminRoute("POST", "/api/keys", keys.create, keys.NewKey),
    AdminRoute("DELETE", "/api/keys/{id}", keys.revoke),
)


class RouteCall(NamedTuple):
    """One request to a route, ready to run."""

    route: AdminRoute
    deployment: Deployment
    params: BaseModel
    variables: dict[str, str]

    def read(self, connection: sa.Connection) -> Any:
        context = Context(self.deployment, connection)
        return self.route.handler(context, self.params, **self.variables)

    def write(self, work: UnitOfWork, actor: str) -> Any:
        context = WriteContext(self.deployment, work.connection, work, actor)
        return self.route.handler(context, self.params, **self.variables)


def find(method: str, path: str) -> tuple[AdminRoute, dict[str, str]]:
    """The route for a decoded path, and the path's variables. Raises `ApiError` if none fits."""
    matches = [(route, match) for route in ROUTES if (match := _pattern(route.path).match(path))]
    for route, match in matches:
        if route.method == method:
            return route, match.groupdict()
    if matches:
        raise ApiError(405, f"This route takes {' or '.join(r.method for r, _ in matches)}.")
    parent = path.rpartition("/")[0]
    endings = [
        ending
        for route in ROUTES
        for start, _, ending in [route.path.rpartition("/")]
        if _pattern(start).match(parent) and "{" not in ending
    ]
    hint = f" It could end in: {', '.join(dict.fromkeys(endings))}." if endings else ""
    raise ApiError(404, f"There is no such route.{hint}")


@functools.cache
def _pattern(path: str) -> re.Pattern[str]:
    return compile_path(path)[0]


def call(
    database: Database,
    settings: Settings,
    method: str,
    path: str,
    data: Mapping[str, Any] | None = None,
) -> Any:
    """Return what the server would answer. `data` is the query or the body. Raises `ApiError`."""
    route, variables = find(method, unquote(path))
    with as_api_errors():
        params = route.params.model_validate(data or {})
        with database.read() as connection:
            # This config may not be the server's, so add the budgets that servers enforce.
            enforced = queries.enforced_budgets(connection, settings.all_budgets)
            settings = settings.replacing(budgets=enforced, daily_usd=None)
            deployment = Deployment(settings, SlowQueryCache(database))
            request = RouteCall(route, deployment, params, variables)
            if method == "GET":
                return request.read(connection)
        # Likewise, whether there is anywhere to send alerts is for the server to say.
        write = functools.partial(request.write, actor=_local_user())
        return transact(database, write, announces=True)


def _local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "A local user"

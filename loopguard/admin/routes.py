"""The table of admin routes, and how to run one straight on a ledger, with no server.

A handler is a plain function of a context, its validated parameters and the path's variables. It
returns JSON values, or a string for CSV. A GET handler reads; any other runs in a transaction,
and leaves an entry in the audit log.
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
    audit,
    budgets,
    keys,
    loop_report,
    overview,
    report,
    sessions,
    teams,
    users,
)
from loopguard.admin.context import Context, Deployment, NoParams, WriteContext
from loopguard.admin.errors import ApiError, as_api_errors
from loopguard.admin.reading import SlowQueryCache
from loopguard.config import Settings
from loopguard.spend.limits import LimitSettings
from loopguard.store import approvals as stored_approvals
from loopguard.store import queries
from loopguard.store.database import Database
from loopguard.store.records import User
from loopguard.store.transaction import transact
from loopguard.store.unit_of_work import UnitOfWork
from loopguard.text import clean

# Each may do all that those before it may.
_ROLES = ("viewer", "approver", "admin")


class AdminRoute(NamedTuple):
    method: str
    path: str
    handler: Callable[..., Any]
    params: type[BaseModel] = NoParams  # the query of a GET, or else the body
    role: str = "admin"  # the least that may use it

    @property
    def action(self) -> str:
        """Its name in the audit log, such as `key.create`."""
        subject = self.path.split("/")[2].removesuffix("s")
        return f"{subject}.{self.handler.__name__}"


def _read(path: str, handler: Callable[..., Any], params: type[BaseModel] = NoParams) -> AdminRoute:
    return AdminRoute("GET", path, handler, params, "viewer")


ROUTES = (
    _read("/api/me", users.me),
    _read("/api/overview", overview.overview, overview.OverviewQuery),
    _read("/api/spend", overview.spend, overview.SpendQuery),
    _read("/api/report", report.report, report.ReportQuery),
    _read("/api/report/loops", loop_report.loop_report, report.TableQuery),
    _read("/api/facets", sessions.facets),
    _read("/api/sessions", sessions.list_sessions, sessions.SessionsQuery),
    _read("/api/sessions/{id}", sessions.get_session),
    _read("/api/sessions/{id}/timeline", sessions.timeline, sessions.TimelineQuery),
    AdminRoute("DELETE", "/api/sessions/{id}", sessions.forget),
    AdminRoute("POST", "/api/sessions/{id}/pause", sessions.pause),
    AdminRoute("POST", "/api/sessions/{id}/resume", sessions.resume, sessions.Resume),
    AdminRoute("POST", "/api/sessions/{id}/stop", sessions.stop),
    AdminRoute("POST", "/api/sessions/{id}/steer", sessions.steer, sessions.Steer),
    AdminRoute("POST", "/api/sessions/{id}/rename", sessions.rename, sessions.Rename),
    AdminRoute("POST", "/api/sessions/{id}/revoke-passes", sessions.revoke_passes, role="approver"),
    AdminRoute("POST", "/api/sessions/{id}/adjust", adjustments.adjust, adjustments.Adjustment),
    AdminRoute("POST", "/api/estimates/write-off", adjustments.write_off, adjustments.Estimates),
    _read("/api/budgets", budgets.list_budgets, budgets.BudgetsQuery),
    AdminRoute("POST", "/api/budgets/{name:path}/grant", budgets.grant, budgets.Grant),
    AdminRoute("PUT", "/api/budgets/{name:path}", budgets.put, budgets.BudgetFields),
    AdminRoute("DELETE", "/api/budgets/{name:path}", budgets.delete),
    _read("/api/approvals", approvals.list_approvals),
    _read("/api/approvals/{id}", approvals.get_approval),
    AdminRoute(
        "POST", "/api/approvals/{id}/approve", approvals.approve, approvals.Approve, "approver"
    ),
    AdminRoute("POST", "/api/approvals/{id}/deny", approvals.deny, approvals.Deny, "approver"),
    _read("/api/keys", keys.list_keys),
    AdminRoute("POST", "/api/keys", keys.create, keys.NewKey),
    AdminRoute("PATCH", "/api/keys/{id}", keys.change, keys.KeyChange),
    AdminRoute("POST", "/api/keys/{id}/rotate", keys.rotate),
    AdminRoute("DELETE", "/api/keys/{id}", keys.revoke),
    _read("/api/teams", teams.list_teams),
    AdminRoute("PUT", "/api/teams/{name:path}", teams.set_limits, LimitSettings),
    AdminRoute("GET", "/api/users", users.list_users),
    AdminRoute("POST", "/api/users", users.create, users.NewUser),
    AdminRoute("DELETE", "/api/users/{name:path}", users.remove),
    AdminRoute("GET", "/api/audit", audit.list_entries, audit.AuditQuery),
)


def require_role(route: AdminRoute, user: User) -> None:
    if _ROLES.index(user.role) < _ROLES.index(route.role):
        raise ApiError(403, f"This needs the role {route.role}, and yours is {user.role}.")


class RouteCall(NamedTuple):
    """One request to a route, ready to run."""

    route: AdminRoute
    deployment: Deployment
    user: User
    params: BaseModel
    variables: dict[str, str]

    def read(self, connection: sa.Connection) -> Any:
        """`connection` must come from `team_view`, if the user has a team."""
        context = Context(self.deployment, connection, self.user)
        return self.route.handler(context, self.params, **self.variables)

    def write(self, work: UnitOfWork) -> Any:
        context = WriteContext(self.deployment, work.connection, self.user, work)
        target = next(iter(self.variables.values()), "")
        _declare_team_of_session(context, self.route.path, clean(target))
        reply = self.route.handler(context, self.params, **self.variables)
        if self.user.team and not context.changed_teams:
            raise context.outside_team()  # which rolls the change back
        audit.record(context, self.route.action, target, self.params, reply)
        return reply


def _declare_team_of_session(context: WriteContext, path: str, target: str) -> None:
    """For the routes of sessions and approvals. Another team's look as if they did not exist."""
    if path.startswith("/api/approvals/"):
        approval = stored_approvals.find(context.connection, target)
        session_id, missing = approval.session_id if approval else "", "There is no such approval."
    elif path.startswith("/api/sessions/"):
        session_id, missing = target, "There is no such session."
    else:
        return
    session = context.work.session(session_id)
    context.changes(session.caller.team if session else "", missing)


def find(method: str, path: str) -> tuple[AdminRoute, dict[str, str]]:
    """The route for a decoded path, and the path's variables. Raises `ApiError` if none fits."""
    matches = [(route, match) for route in ROUTES if (match := _pattern(route.path).match(path))]
    for route, match in matches:
        if route.method == method:
            return route, match.groupdict()
    if matches:
        raise ApiError(405, f"This route takes {' or '.join(r.method for r, _ in matches)}.")
    parent = path.rpartition("/")[0]
    split = (route.path.rpartition("/") for route in ROUTES)
    endings = [end for start, _, end in split if _pattern(start).match(parent) and "{" not in end]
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
            user = User("", _local_user(), "admin")
            request = RouteCall(route, deployment, user, params, variables)
            if method == "GET":
                return request.read(connection)
        # Likewise, whether there is anywhere to send alerts is for the server to say.
        return transact(database, request.write, announces=True)


def _local_user() -> str:
    try:
        return clean(getpass.getuser())
    except (KeyError, OSError):  # a container's user may have no name
        return "A local user"

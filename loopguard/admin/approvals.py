"""Routes for tool calls that wait for a person."""

from pydantic import Field

from loopguard.admin.context import Context, NoParams, RequestBody, WriteContext
from loopguard.errors import NotFound
from loopguard.policy import call_display
from loopguard.sessions import controls, views
from loopguard.sessions.views import View
from loopguard.store import approvals, queries
from loopguard.store.records import Approval
from loopguard.text import clean
from loopguard.units import Count

_AFTER_APPROVAL = {
    "waiting": "",
    "hung_up": ", but its agent has hung up. It runs only if the agent retries within two minutes",
    "restarted": ", but the reply was lost when LoopGuard restarted, so nothing runs now",
}


class Approve(RequestBody):
    next: Count = Field(0, le=10**6)


class Deny(RequestBody):
    reason: str = ""


def list_approvals(context: Context, _: NoParams) -> list[View]:
    replicas = queries.replica_ids(context.connection)
    return [_view(approval, replicas) for approval in approvals.pending(context.connection)]


def get_approval(context: Context, _: NoParams, id: str) -> View:
    approval = approvals.find(context.connection, clean(id))
    if approval is None:
        raise NotFound("There is no such approval.")
    return _view(approval, queries.replica_ids(context.connection))


def approve(context: WriteContext, body: Approve, id: str) -> View:
    approval = controls.approve(context.work, id, body.next)
    view = _view(approval, queries.replica_ids(context.connection))
    more = f", and the next {body.next:,}" if body.next else ""
    caveat = _AFTER_APPROVAL[view["agent"]]
    return view | {"outcome": f"Approved {approval.preview}{more}{caveat}."}


def deny(context: WriteContext, body: Deny, id: str) -> View:
    approval = controls.deny(context.work, id, body.reason)
    view = _view(approval, queries.replica_ids(context.connection))
    return view | {"outcome": f"Denied {approval.preview}."}


def _view(approval: Approval, replicas: set[str]) -> View:
    """An approval, with each call's arguments also as pairs, so that a repeated name shows."""
    view = views.approval(approval, replicas)
    calls = [call | {"fields": call_display.fields(call["arguments"])} for call in view["calls"]]
    return view | {"calls": calls}

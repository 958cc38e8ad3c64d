"""Routes for tool calls that wait for a person."""

from pydantic import Field

from loopguard.admin.context import Body, Context, NoParams, WriteContext
from loopguard.sessions import controls, views
from loopguard.sessions.controls import NotFound
from loopguard.sessions.views import View
from loopguard.store import approvals
from loopguard.text import clean
from loopguard.units import Count


class Approve(Body):
    next: Count = Field(0, le=10**6)


class Deny(Body):
    reason: str = ""


def list_approvals(context: Context, _: NoParams) -> list[View]:
    return [views.approval(approval) for approval in approvals.pending(context.connection)]


def get_approval(context: Context, _: NoParams, id: str) -> View:
    approval = approvals.find(context.connection, clean(id))
    if approval is None:
        raise NotFound("There is no such approval.")
    return views.approval(approval)


def approve(context: WriteContext, body: Approve, id: str) -> View:
    approval = controls.approve(context.work, id, body.next)
    return views.approval(approval) | {"outcome": f"Approved {approval.preview}."}


def deny(context: WriteContext, body: Deny, id: str) -> View:
    approval = controls.deny(context.work, id, body.reason)
    return views.approval(approval) | {"outcome": f"Denied {approval.preview}."}

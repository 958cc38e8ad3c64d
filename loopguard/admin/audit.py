"""The audit log: what goes into it, and the route that reads it."""

from typing import Any

import msgspec
from pydantic import BaseModel, Field

from loopguard.admin.context import Context, Params, WriteContext
from loopguard.masking import mask_secrets
from loopguard.sessions import views
from loopguard.sessions.views import View
from loopguard.store import audit
from loopguard.store.records import AuditEntry, new_id
from loopguard.text import clean

_MAX_TEXT = 500
# A steer's text and a session's title must go when the session is forgotten, and entries never do.
_LEFT_OUT = {"text", "title"}


class AuditQuery(Params):
    limit: int = Field(100, ge=1, le=1000)
    cursor: str = Field("", pattern=r"^[0-9a-f]{0,24}$")


def list_entries(context: Context, query: AuditQuery) -> View:
    found = audit.latest(context.connection, query.limit + 1, query.cursor)
    page = found[: query.limit]
    return {
        "entries": [_view(entry) for entry in page],
        "next": page[-1].id if len(found) > len(page) else None,
    }


def record(context: WriteContext, action: str, target: str, params: BaseModel, reply: View) -> None:
    """Add an entry in the change's own transaction. Only names are taken from the reply."""
    details = params.model_dump(mode="json", exclude_unset=True, exclude=_LEFT_OUT)
    if action.startswith("approval."):
        details |= {"session": reply["session"], "tool": reply["tool"]}
    elif action.startswith("key."):
        details |= {"name": reply["name"]}
    target = target or reply.get("id") or reply.get("name") or ""
    team = next(iter(context.changed_teams), "")
    text = msgspec.json.encode(_masked(details)).decode()
    entry = AuditEntry(
        new_id(), context.work.now, context.actor, action, _masked(target), team, text
    )
    audit.add(context.connection, entry)


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _masked(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_masked(each) for each in value]
    return clean(mask_secrets(value), _MAX_TEXT) if isinstance(value, str) else value


def _view(entry: AuditEntry) -> View:
    return msgspec.structs.asdict(entry) | {
        "at": views.moment(entry.at),
        "details": msgspec.json.decode(entry.details),
    }

"""Routes for LoopGuard keys: make one, list them, revoke one."""

import time
from typing import Annotated

from pydantic import AfterValidator

from loopguard.admin.context import Body, Context, NoParams, WriteContext
from loopguard.admin.errors import bad_input
from loopguard.sessions import views
from loopguard.sessions.controls import NotFound
from loopguard.sessions.views import View
from loopguard.store import keys
from loopguard.store.records import Key
from loopguard.units import parse_moment

_MAX_NAME = 100


def _label(text: str) -> str:
    text = text.strip()
    if len(text) > _MAX_NAME or not text.isprintable():
        raise ValueError(f"must be 1 to {_MAX_NAME} printable characters")
    return text


class NewKey(Body):
    team: Annotated[str, AfterValidator(_label)]
    name: Annotated[str, AfterValidator(_label)] = ""
    expires: str = ""


def list_keys(context: Context, _: NoParams) -> list[View]:
    return [_view(key) for key in keys.stored(context.connection)]


def create(context: WriteContext, body: NewKey) -> View:
    """The only reply that holds the key itself. `warning` is set if no budget names its team."""
    if not body.team:
        raise bad_input({"team": "must not be empty"})
    settings = context.settings
    configured = [*settings.teams, *(budget.team for budget in settings.budgets if budget.team)]
    # One spelling for each team, so that reports do not split it.
    spellings = [*(key.team for key in keys.stored(context.connection)), *configured]
    team = next((t for t in spellings if t.casefold() == body.team.casefold()), body.team)
    key, secret = keys.add(context.connection, team, body.name, _expiry(body.expires))
    warning = None
    if configured and team.casefold() not in map(str.casefold, configured):
        warning = f"no budget names this team. The config has: {', '.join(sorted({*configured}))}."
    return _view(key) | {"key": secret, "warning": warning}


def revoke(context: WriteContext, _: NoParams, id: str) -> View:
    key = next((key for key in keys.stored(context.connection) if key.id == id.lower()), None)
    if key is None:
        raise NotFound("There is no such key. See: loopguard keys list")
    keys.revoke(context.connection, key)
    return _view(key) | {"outcome": f"Revoked key {key.id} of team {key.team}."}


def _expiry(text: str) -> float:
    if not text:
        return 0
    try:
        moment = parse_moment(text, time.time(), future=True)
    except ValueError as error:
        raise bad_input({"expires": str(error)}) from None
    if moment <= time.time():
        raise bad_input({"expires": f"{text!r} is in the past"})
    return moment


def _view(key: Key) -> View:
    return {
        "id": key.id,
        "team": key.team,
        "name": key.name,
        "status": keys.status(key, time.time()),
        "created_at": views.moment(key.created_at),
        "expires_at": views.moment(key.expires_at),
    }

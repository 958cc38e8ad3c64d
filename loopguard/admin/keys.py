"""Routes for LoopGuard keys: make, list, change, rotate and revoke them."""

import time
from typing import Annotated, Any

from pydantic import BeforeValidator, field_validator

from loopguard.admin.context import Context, Label, NoParams, Params, WriteContext
from loopguard.admin.errors import bad_input
from loopguard.admin.teams import limits_view
from loopguard.errors import NotFound, NotPossible
from loopguard.sessions import views
from loopguard.sessions.views import View
from loopguard.spend import tags
from loopguard.spend.budgets import Budget
from loopguard.spend.limits import LimitSettings
from loopguard.spend.periods import Period
from loopguard.store import keys
from loopguard.store import settings as stored_settings
from loopguard.store.records import Key
from loopguard.units import Dollars, parse_moment

_NO_SUCH_KEY = "There is no such key. See: loopguard keys list"


def _stored_tags(given: object) -> str:
    """Read tags given as an object, a list, or in the header's form."""
    if isinstance(given, dict):
        given = [f"{name}={value}" for name, value in given.items()]
    text = ";".join(map(str, given)) if isinstance(given, list) else str(given or "")
    return tags.encode(tags.parse(text))


class KeyChange(LimitSettings, Params):
    """What can be changed on a key. A field that is left out stays, and null or "" clears one."""

    expires: str | None = None
    tags: Annotated[str, BeforeValidator(_stored_tags)] = ""
    max_usd: Dollars | None = None
    period: Period | None = None

    @field_validator("max_usd", "period", "models", "rpm", "max_parallel", mode="before")
    @classmethod
    def _empty_is_none(cls, value: object) -> object:
        return None if value == "" else value

    def columns(self) -> dict[str, Any]:
        """The fields that were given, as the table of keys stores them."""
        stored = {
            "tags": self.tags,
            "models": "\n".join(self.models),
            "rpm": self.rpm or 0,
            "max_parallel": self.max_parallel or 0,
        }
        columns = {name: value for name, value in stored.items() if name in self.model_fields_set}
        if "expires" in self.model_fields_set:
            columns["expires_at"] = _expiry(self.expires) if self.expires else 0
        return columns


class NewKey(KeyChange):
    team: Label | None = None
    name: Label | None = None


def list_keys(context: Context, _: NoParams) -> list[View]:
    own = _own_budgets(context)
    return [_view(key, own.get(key.id)) for key in context.keys]


def create(context: WriteContext, body: NewKey) -> View:
    """The reply holds the key itself, which cannot be read again."""
    team = context.team_named(body.team)
    if not team:
        raise bad_input({"team": "must not be empty"})
    warning = _warning_about_team(context, team)
    key, secret = keys.add(context.connection, team, body.name or "", **body.columns())
    budget = _set_budget(context, key, body, None)
    outcome = f"Made the key {key.id} for the team {team}."
    return _view(key, budget) | {"key": secret, "warning": warning, "outcome": outcome}


def change(context: WriteContext, body: KeyChange, id: str) -> View:
    key = _unrevoked(context, id)
    keys.update(context.connection, key, **body.columns())
    budget = _set_budget(context, key, body, _own_budgets(context).get(key.id))
    return _view(key, budget) | {"outcome": f"Changed the key {key.id}."}


def rotate(context: WriteContext, _: NoParams, id: str) -> View:
    key = _unrevoked(context, id)
    secret = keys.rotate(context.connection, key)
    outcome = f"The key {key.id} has a new secret, and the old one no longer works."
    return _view(key, _own_budgets(context).get(key.id)) | {"key": secret, "outcome": outcome}


def revoke(context: WriteContext, _: NoParams, id: str) -> View:
    key = _existing(context, id)
    keys.revoke(context.connection, key)  # its budget stays, as replicas take a moment to notice
    return _view(key, None) | {"outcome": f"Revoked key {key.id} of team {key.team}."}


def _warning_about_team(context: Context, team: str) -> str | None:
    """Warn if other teams have caps and this one has none, as when its name is misspelt."""
    shared = (b for b in context.budgets.all if b.name not in context.stored.key_budgets)
    named = {*filter(context.may_see, context.settings.teams), *(b.team for b in shared if b.team)}
    if not named or team.casefold() in map(str.casefold, named):
        return None
    return f"no budget names this team. The config has: {', '.join(sorted(named))}."


def _existing(context: WriteContext, key_id: str) -> Key:
    key = next((key for key in context.keys if key.id == key_id.lower()), None)
    if key is None:
        raise NotFound(_NO_SUCH_KEY)
    context.changes(key.team, _NO_SUCH_KEY)
    return key


def _unrevoked(context: WriteContext, key_id: str) -> Key:
    key = _existing(context, key_id)
    if key.revoked_at:
        raise NotPossible(f"The key {key.id} is revoked. Make a new one.")
    return key


def _own_budgets(context: Context) -> dict[str | None, Budget]:
    """The budgets that were made with a key, by its id."""
    stored = context.stored
    return {budget.key: budget for budget in stored.budgets if budget.name in stored.key_budgets}


def _set_budget(
    context: WriteContext, key: Key, body: KeyChange, before: Budget | None
) -> Budget | None:
    """Make, change or remove a key's own budget, as the body asks. Returns what it has now."""
    given = body.model_fields_set
    if not {"max_usd", "period"} & given:
        return before
    max_usd = before.max_usd if before and "max_usd" not in given else body.max_usd
    if max_usd is None and body.period:
        raise bad_input({"period": "is for the key's budget, which needs an amount in dollars"})
    stored_settings.delete_for_key(context.connection, key.id)
    if max_usd is None:
        return None
    budget = Budget(
        name=f"{key.name[:80] or 'key'}-{key.id}",
        team=key.team,
        key=key.id,
        max_usd=max_usd,
        period=body.period or (before.period if before else "month"),
        timezone=before.timezone if before else "UTC",
    )
    stored_settings.put(context.connection, "budget", budget.name, budget, key.id)
    return budget


def _expiry(text: str) -> float:
    try:
        moment = parse_moment(text, time.time(), future=True)
    except ValueError as error:
        raise bad_input({"expires": str(error)}) from None
    if moment <= time.time():
        raise bad_input({"expires": f"{text!r} is in the past"})
    return moment


def _view(key: Key, budget: Budget | None) -> View:
    return {
        "id": key.id,
        "team": key.team,
        "name": key.name,
        "status": keys.status(key, time.time()),
        "created_at": views.moment(key.created_at),
        "expires_at": views.moment(key.expires_at),
        "budget": budget and budget.name,
        "max_usd": views.dollars(budget.usd_cap if budget else None),
        "period": budget and budget.period,
        "tags": tags.decode(key.tags),
        **limits_view(key.limits),
    }

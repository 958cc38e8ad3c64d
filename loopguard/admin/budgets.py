"""Routes for budgets: their use, when each runs out at its recent pace, changes and grants."""

import time
from collections import defaultdict
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict

from loopguard.admin.context import Context, Label, NoParams, RequestBody, WriteContext
from loopguard.admin.errors import bad_input
from loopguard.sessions import controls, views
from loopguard.sessions.controls import NotFound, NotPossible
from loopguard.sessions.views import View
from loopguard.spend.budgets import Budget, BudgetIndex, BudgetPeriod, PersonalBudget
from loopguard.store import activity, keys, spending
from loopguard.store import settings as stored_settings
from loopguard.store.records import PeriodTally
from loopguard.text import clean
from loopguard.units import NANO, Count, Dollars, nanodollars

# What counts as recent, in seconds. The longer periods take in a whole day, with its night.
_WINDOWS = {"hour": 600, "day": 3600}
_DAY = 86400
_MIN_WINDOW = 60
_SOON_SECONDS = 900
_HORIZON = 3650 * _DAY
_MAX_USED_UP = 20
_MAX_NAMES_SHOWN = 20


class BudgetsQuery(BaseModel):
    # Which of the budgets that belong to one person or key. There can be thousands.
    personal: Literal["all", "used_up"] = "all"


class BudgetFields(BaseModel):
    """The fields of `[[budgets]]`. They are validated once the path has given the name."""

    model_config = ConfigDict(extra="allow")


class Grant(RequestBody):
    usd: Dollars | None = None
    tokens: Count = 0
    key: Label = ""  # for a budget `per` key: the name or id of the person's key


def list_budgets(context: Context, query: BudgetsQuery) -> list[View]:
    """Each budget `per` key comes with one entry for every person who has an active key."""
    now, holders = time.time(), _holders(context)
    periods = [budget.period_at(now) for budget in context.budgets.expanded(holders)]
    tallies = spending.tallies(context.connection, periods)
    if query.personal == "used_up":
        opened = (p for p in periods if _is_personal(context, p.budget) and p.id in tallies)
        used_up = [period for period in opened if views.is_used_up(period, tallies[period.id])]
        shown = [p for p in periods if not _is_personal(context, p.budget)] + used_up[:_MAX_USED_UP]
    else:
        shown = periods
    tallies |= _unopened(context, [period for period in shown if period.id not in tallies])
    paces = _paces(context, shown)
    listed = [_with_forecast(period, tallies[period.id], paces[period.id]) for period in shown]
    templates = [_for_everyone(b, periods, tallies) for b in context.budgets.all if b.per]
    warnings = context.budgets.for_nobody(holders)
    in_file = {budget.name for budget in context.settings.all_budgets}
    return [
        view
        | {
            "personal": bool(view["of"]) or view["name"] in context.stored.key_budgets,
            "read_only": bool(view["of"]) or view["name"] in in_file,
            "warning": warnings.get(view["name"]),
        }
        for view in (*templates, *listed)
        if not (view["name"] in context.stored.key_budgets and view["name"] in warnings)  # revoked
    ]


def put(context: WriteContext, body: BudgetFields, name: str) -> View:
    fields: dict[str, Any] = {"name": name} | body.model_dump()
    budget = Budget.model_validate(fields)
    if budget.name.casefold() != name.strip().casefold():
        raise bad_input({"name": "must be the same as in the path, or be left out"})
    if "/" in budget.name and not _stored(context, budget.name):
        raise bad_input({"name": "must have no /, which stands before a person's name"})
    before = _changeable(context, budget.name)
    budget = Budget.model_validate(fields | {"team": context.team_named(budget.team) or None})
    is_keys_own = before and before.name in context.stored.key_budgets and before.key == budget.key
    key_id = (budget.key or "") if is_keys_own else ""
    stored_settings.put(context.connection, "budget", budget.name, budget, key_id)
    period = budget.period_at(time.time())
    tally = PeriodTally(period.id) if budget.per else context.work.open_period(period)
    warning = BudgetIndex([budget]).for_nobody(_holders(context)).get(budget.name)
    outcome = f"Saved the budget {budget.name}. {warning or ''}".strip()
    return views.budget(period, tally) | {
        "read_only": False,
        "warning": warning,
        "outcome": outcome,
    }


def delete(context: WriteContext, _: NoParams, name: str) -> View:
    budget = _stored(context, name)
    if budget is None or not context.may_see(budget.team):
        _changeable(context, _named(context, name).name)  # raises, and says why
        raise NotPossible(f"{clean(name)} is one person's share. Change the budget that it is of.")
    context.changes(budget.team)
    stored_settings.delete(context.connection, "budget", budget.name)
    view = views.budget(period := budget.period_at(time.time()), PeriodTally(period.id))
    return view | {"outcome": f"Removed the budget {budget.name}."}


def grant(context: WriteContext, body: Grant, name: str) -> View:
    if body.key:
        person = next((key.name or key.id for key in context.keys if key.id == body.key), body.key)
        name = f"{name.strip()}/{person}"
    rule = _named(context, name)
    context.changes(rule.team)
    if rule.per and not isinstance(rule, PersonalBudget):
        raise NotPossible(f"Each person has their own {rule.name}. Name one: {rule.name}/PERSON")
    period = rule.period_at(time.time())
    usd = nanodollars(body.usd) if body.usd else 0
    granted = controls.grant(context.work, period, usd, body.tokens)
    budget = views.budget(period, context.work.open_period(period))
    still = " It is still used up." if budget["state"] == "used_up" else ""
    return budget | {"outcome": f"Granted the budget {budget['name']} {granted} more.{still}"}


def _holders(context: Context) -> list[tuple[str, str, str]]:
    now = time.time()
    active = (key for key in context.keys if keys.status(key, now) == "active")
    return [key.holder for key in active if context.may_see(key.team)]


def _is_personal(context: Context, budget: Budget) -> bool:
    return isinstance(budget, PersonalBudget) or budget.name in context.stored.key_budgets


def _named(context: Context, name: str) -> Budget:
    index, wanted = context.budgets, name.strip().casefold()
    for budget in (*index.all, *index.expanded(_holders(context))):
        if budget.name.casefold() == wanted:
            return budget
    known = ", ".join(budget.name for budget in index.all[:_MAX_NAMES_SHOWN]) or "none"
    raise NotFound(f"There is no budget {clean(name)!r}. The budgets are: {known}.")


def _stored(context: Context, name: str) -> Budget | None:
    wanted = name.strip().casefold()
    return next((b for b in context.stored.budgets if b.name.casefold() == wanted), None)


def _changeable(context: WriteContext, name: str) -> Budget | None:
    """The ledger's budget of this name, if any. Raises if it is another team's or the file's."""
    for budget in context.settings.all_budgets:
        if budget.name.casefold() == name.casefold():
            context.changes(budget.team)
            raise NotPossible(f"The budget {budget.name} is in the config file: edit it there.")
    if before := _stored(context, name):
        context.changes(before.team)
    return before


def _unopened(context: Context, periods: list[BudgetPeriod]) -> dict[str, PeriodTally]:
    """Tallies for the periods that no call has opened yet, from what the ledger has for them."""
    if not periods:
        return {}
    sums = context.deployment.cache.get(
        ("unopened", _digest(periods)),
        context.connection,
        lambda c: spending.in_periods(c, periods),
    )
    return {period.id: PeriodTally(period.id, *sums.get(period.id, (0, 0))) for period in periods}


def _digest(periods: list[BudgetPeriod]) -> int:
    return hash(tuple(period.id for period in periods))


def _for_everyone(
    budget: Budget, periods: list[BudgetPeriod], tallies: dict[str, PeriodTally]
) -> View:
    """A budget `per` key: each person's cap, with what all of them have spent and hold."""
    shares = [
        p for p in periods if isinstance(p.budget, PersonalBudget) and p.budget.of == budget.name
    ]
    period = budget.period_at(time.time())
    total = PeriodTally(period.id)
    for tally in (tallies[share.id] for share in shares if share.id in tallies):
        for name in ("usd", "tokens", "held_usd", "held_tokens"):
            setattr(total, name, getattr(total, name) + getattr(tally, name))
    view = _with_forecast(period, total, (0, 0))
    return view | {"state": "ok", "left_usd": None, "left_tokens": None, "people": len(shares)}


def _with_forecast(period: BudgetPeriod, tally: PeriodTally, pace: tuple[float, float]) -> View:
    """`runs_out_at` is None if the budget lasts until it resets."""
    budget, (usd, tokens) = views.budget(period, tally), pace
    lasts = [
        max(budget["max_" + unit] - budget[unit], 0) / speed
        for unit, speed in (("usd", usd), ("tokens", tokens))
        if speed and budget["max_" + unit] is not None
    ]
    now = time.time()
    end = now + min(lasts) if lasts else None
    if end and end >= (period.end or now + _HORIZON):
        end = None
    runs_out_soon = budget["state"] == "ok" and end and end - now < _SOON_SECONDS
    return budget | {
        "state": "low" if runs_out_soon else budget["state"],
        "usd_per_hour": usd * 3600,
        "tokens_per_hour": round(tokens * 3600),
        "runs_out_at": views.moment(end and int(end)),
    }


def _paces(context: Context, periods: list[BudgetPeriod]) -> dict[str, tuple[float, float]]:
    """Dollars and tokens a second, by the period's id."""
    by_window = defaultdict(list)
    for period in periods:
        by_window[_WINDOWS.get(period.budget.period, _DAY)].append(period)

    def query(connection: sa.Connection) -> dict[str, tuple[float, float]]:
        now, paces = time.time(), {}
        for window, alike in by_window.items():
            sums = spending.by_budget(connection, alike, now - window, None)
            # A ledger younger than the window would otherwise seem slower than it is.
            seconds = max(min(window, now - activity.first_call_at(connection)), _MIN_WINDOW)
            for period in alike:
                usd, tokens = sums.get(period.id, (0, 0))
                paces[period.id] = (usd / NANO / seconds, tokens / seconds)
        return paces

    return context.deployment.cache.get(("pace", _digest(periods)), context.connection, query)

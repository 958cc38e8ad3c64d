"""Routes for budgets: their use, when each runs out at its recent pace, changes and grants."""

import math
import time
from collections import defaultdict
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa
from pydantic import ConfigDict

from loopguard.admin.context import Context, Label, NoParams, Params, RequestBody, WriteContext
from loopguard.admin.errors import bad_input
from loopguard.errors import NotFound, NotPossible
from loopguard.sessions import controls, views
from loopguard.sessions.views import View
from loopguard.spend.budgets import Budget, BudgetIndex, BudgetPeriod, PersonalBudget
from loopguard.store import activity, keys, spending
from loopguard.store import settings as stored_settings
from loopguard.store.records import PeriodTally
from loopguard.text import clean
from loopguard.units import NANO, Count, Dollars, nanodollars

_DAY = 86400
# Over how many seconds a budget's pace is measured. Longer periods take a whole day and its night.
_PACE_WINDOWS = {"hour": 600, "day": 3600}
_MIN_PACE_WINDOW = 60
_SOON_SECONDS = 900  # a budget that runs out within this is "low"
_MAX_FORECAST_SECONDS = 3650 * _DAY
_MAX_USED_UP = 20
_MAX_NAMES_SHOWN = 20


class _Pace(NamedTuple):
    """Dollars and tokens a second."""

    usd: float = 0
    tokens: float = 0


class BudgetsQuery(Params):
    # Which of the budgets that belong to one person or key. There can be thousands.
    personal: Literal["all", "used_up"] = "all"


class BudgetFields(Params):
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
    shown = periods if query.personal == "all" else _shared_or_used_up(context, periods, tallies)
    tallies |= _unopened(context, [period for period in shown if period.id not in tallies])
    paces = _paces(context, shown)
    listed = [
        *(_sum_of_shares(budget, periods, tallies) for budget in context.budgets.all if budget.per),
        *(_with_forecast(period, tallies[period.id], paces[period.id]) for period in shown),
    ]
    warnings = context.budgets.for_nobody(holders)
    of_keys = context.stored.key_budgets
    of_ended_keys = of_keys & warnings.keys()
    in_file = {budget.name for budget in context.settings.all_budgets}
    locked = {budget.name for budget in context.budgets.all if not context.may_loosen(budget)}
    for view in listed:
        is_share = bool(view["of"])
        view["personal"] = is_share or view["name"] in of_keys
        view["read_only"] = is_share or view["name"] in in_file
        view["may_grant"] = view["name"] not in locked
        view["warning"] = warnings.get(view["name"])
    return [view for view in listed if view["name"] not in of_ended_keys]


def put(context: WriteContext, body: BudgetFields, name: str) -> View:
    fields: dict[str, Any] = {"name": name} | body.model_dump()
    budget = Budget.model_validate(fields)
    if budget.name.casefold() != name.strip().casefold():
        raise bad_input({"name": "must be the same as in the path, or be left out"})
    if "/" in budget.name and not _stored(context, budget.name):
        raise bad_input({"name": "must have no /, which stands before a person's name"})
    before = _changeable(context, budget.name)
    budget = Budget.model_validate(fields | {"team": context.team_named(budget.team) or None})
    # A budget that was made with a key stays that key's own, unless it now names another.
    is_keys_own = before and before.name in context.stored.key_budgets and before.key == budget.key
    key_id = (budget.key or "") if is_keys_own else ""
    stored_settings.put(context.connection, "budget", budget.name, budget, key_id)
    period = budget.period_at(time.time())
    tally = PeriodTally(period.id) if budget.per else context.work.open_period(period)
    warning = BudgetIndex([budget]).for_nobody(_holders(context)).get(budget.name)
    outcome = f"Saved the budget {budget.name}. {warning or ''}".strip()
    view = views.budget(period, tally)
    return view | {"read_only": False, "warning": warning, "outcome": outcome}


def delete(context: WriteContext, _: NoParams, name: str) -> View:
    budget = _stored(context, name)  # even one that the file's of the same name hides
    if budget is None or not context.may_see(budget.team):
        found = _named(context, name)
        if isinstance(found, PersonalBudget):
            raise NotPossible(f"{found.name} is one person's share. Change the budget {found.of}.")
        raise _in_file(found)
    context.changes(budget.team)
    stored_settings.delete(context.connection, "budget", budget.name)
    period = budget.period_at(time.time())
    view = views.budget(period, PeriodTally(period.id))
    return view | {"outcome": f"Removed the budget {budget.name}."}


def grant(context: WriteContext, body: Grant, name: str) -> View:
    if body.key:
        person = next((key.name or key.id for key in context.keys if key.id == body.key), body.key)
        name = f"{name.strip()}/{person}"
    budget = _named(context, name)
    context.changes(budget.team)
    context.loosens(budget)
    if budget.per and not isinstance(budget, PersonalBudget):
        raise NotPossible(
            f"Each person has their own {budget.name}. Name one: {budget.name}/PERSON"
        )
    period = budget.period_at(time.time())
    usd = nanodollars(body.usd) if body.usd else 0
    granted = controls.grant(context.work, period, usd, body.tokens)
    view = views.budget(period, context.work.open_period(period))
    still = " It is still used up." if view["state"] == "used_up" else ""
    return view | {"outcome": f"Granted the budget {budget.name} {granted} more.{still}"}


def _holders(context: Context) -> list[tuple[str, str, str]]:
    """The team, id and name of each active key that the user may see."""
    now = time.time()
    active = (key for key in context.keys if keys.status(key, now) == "active")
    return [key.holder for key in active if context.may_see(key.team)]


def _shared_or_used_up(
    context: Context, periods: list[BudgetPeriod], tallies: dict[str, PeriodTally]
) -> list[BudgetPeriod]:
    """The periods of all shared budgets, and of the first few personal ones that are used up."""
    shared, used_up = [], []
    for period in periods:
        budget = period.budget
        if not isinstance(budget, PersonalBudget) and budget.name not in context.stored.key_budgets:
            shared.append(period)
        elif period.id in tallies and views.is_used_up(period, tallies[period.id]):
            used_up.append(period)
    return shared + used_up[:_MAX_USED_UP]


def _named(context: Context, name: str) -> Budget:
    """The budget or person's share of this name that the user may see. Raises `NotFound`."""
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
            raise _in_file(budget)
    if before := _stored(context, name):
        context.changes(before.team)
    return before


def _in_file(budget: Budget) -> NotPossible:
    return NotPossible(f"The budget {budget.name} is in the config file: edit it there.")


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
    """A small cache key for what may be thousands of periods."""
    return hash(tuple(period.id for period in periods))


def _sum_of_shares(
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
    view = _with_forecast(period, total, _Pace())
    return view | {"state": "ok", "left_usd": None, "left_tokens": None, "people": len(shares)}


def _with_forecast(period: BudgetPeriod, tally: PeriodTally, pace: _Pace) -> View:
    """A budget's view, with its pace. `runs_out_at` is None if it lasts until it resets."""
    now, view = time.time(), views.budget(period, tally)
    seconds_left = min(
        (
            max(view[f"max_{unit}"] - view[unit], 0) / speed
            for unit, speed in pace._asdict().items()
            if speed > 0 and view[f"max_{unit}"] is not None
        ),
        default=math.inf,
    )
    runs_out = now + seconds_left < (period.end or now + _MAX_FORECAST_SECONDS)
    if runs_out and seconds_left < _SOON_SECONDS and view["state"] == "ok":
        view["state"] = "low"
    return view | {
        "usd_per_hour": pace.usd * 3600,
        "tokens_per_hour": round(pace.tokens * 3600),
        "runs_out_at": views.moment(int(now + seconds_left)) if runs_out else None,
    }


def _paces(context: Context, periods: list[BudgetPeriod]) -> dict[str, _Pace]:
    """How fast each budget was used lately, by the period's id."""
    by_window = defaultdict(list)
    for period in periods:
        by_window[_PACE_WINDOWS.get(period.budget.period, _DAY)].append(period)

    def query(connection: sa.Connection) -> dict[str, _Pace]:
        now, paces = time.time(), {}
        ledger_age = now - activity.first_call_at(connection)
        for window, alike in by_window.items():
            sums = spending.by_budget(connection, alike, now - window, None)
            # A ledger younger than the window would otherwise seem slower than it is.
            seconds = max(min(window, ledger_age), _MIN_PACE_WINDOW)
            for period in alike:
                usd, tokens = sums.get(period.id, (0, 0))
                paces[period.id] = _Pace(usd / NANO / seconds, tokens / seconds)
        return paces

    return context.deployment.cache.get(("pace", _digest(periods)), context.connection, query)

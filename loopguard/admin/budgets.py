"""Routes for budgets: their use, when each runs out at its recent pace, and grants."""

import time

import sqlalchemy as sa

from loopguard.admin.context import Body, Context, NoParams, WriteContext
from loopguard.sessions import controls, views
from loopguard.sessions.views import View
from loopguard.spend.budgets import BudgetPeriod
from loopguard.store import activity, queries, spending
from loopguard.units import NANO, Count, Dollars, nanodollars

# What counts as recent, in seconds. The longer periods take in a whole day, with its night.
_WINDOWS = {"hour": 600, "day": 3600}
_DAY = 86400
_MIN_WINDOW = 60
_SOON_SECONDS = 900
_HORIZON = 3650 * _DAY


class Grant(Body):
    usd: Dollars | None = None
    tokens: Count = 0


def list_budgets(context: Context, _: NoParams) -> list[View]:
    return [_with_forecast(context, period) for period in context.budget_periods()]


def grant(context: WriteContext, body: Grant, name: str) -> View:
    period = controls.named_period(context.budget_periods(), name)
    usd = nanodollars(body.usd) if body.usd else 0
    granted = controls.grant(context.work, period, usd, body.tokens)
    budget = views.budget(period, context.work.open_period(period))
    still = " It is still used up." if budget["state"] == "used_up" else ""
    return budget | {"outcome": f"Granted the budget {budget['name']} {granted} more.{still}"}


def _with_forecast(context: Context, period: BudgetPeriod) -> View:
    """`runs_out_at` is None if the budget lasts until it resets."""
    budget = views.budget(period, queries.period(context.connection, period))
    usd, tokens = context.deployment.cache.get(
        ("pace", period.id), context.connection, lambda connection: _pace(connection, period)
    )
    lasts = [
        max(budget["max_" + unit] - budget[unit], 0) / pace
        for unit, pace in (("usd", usd), ("tokens", tokens))
        if pace and budget["max_" + unit] is not None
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


def _pace(connection: sa.Connection, period: BudgetPeriod) -> tuple[float, float]:
    """Dollars and tokens a second."""
    now = time.time()
    since = now - _WINDOWS.get(period.budget.period, _DAY)
    usd, tokens = spending.by_budget(connection, [period], since, None).get(period.id, (0, 0))
    # A ledger younger than the window would otherwise seem slower than it is.
    seconds = max(now - max(since, activity.first_call_at(connection)), _MIN_WINDOW)
    return usd / NANO / seconds, tokens / seconds

"""When a budget runs out, if spending goes on at its recent pace."""

import time

import sqlalchemy as sa

from loopguard.admin import activity
from loopguard.admin.reading import Sums
from loopguard.guard.services import Services
from loopguard.sessions import views
from loopguard.spend.budgets import BudgetPeriod
from loopguard.store import spending
from loopguard.units import NANO

# What counts as recent, in seconds. The longer periods take in a whole day, with its night.
_WINDOWS = {"hour": 600, "day": 3600}
_DAY = 86400
_SHORTEST_WINDOW = 60
_HORIZON = 3650 * _DAY


class Forecasts:
    def __init__(self, services: Services) -> None:
        self._paces = Sums[tuple[float, float]](services)

    async def of(self, span: BudgetPeriod, budget: views.View) -> views.View:
        """`runs_out_at` is None if the budget lasts until it resets."""
        usd, tokens = await self._paces.read(span.budget.name, lambda c: _pace(c, span))
        lasts = [
            max(budget["max_" + unit] - budget[unit], 0) / pace
            for unit, pace in (("usd", usd), ("tokens", tokens))
            if pace and budget["max_" + unit] is not None
        ]
        now = time.time()
        end = now + min(lasts) if lasts else None
        if end and end >= (span.end or now + _HORIZON):
            end = None
        return {
            "usd_per_hour": usd * 3600,
            "tokens_per_hour": round(tokens * 3600),
            "runs_out_at": views.moment(end and int(end)),
        }


def _pace(connection: sa.Connection, span: BudgetPeriod) -> tuple[float, float]:
    """Dollars and tokens a second."""
    budget, now = span.budget, time.time()
    since = now - _WINDOWS.get(budget.period, _DAY)
    totals = spending.totals(connection, ("team", "key_id", "model"), since)
    covered = spending.covered(connection, span, totals)
    # A ledger younger than the window would otherwise seem slower than it is.
    seconds = max(now - max(since, activity.first_call_at(connection)), _SHORTEST_WINDOW)
    tokens = sum(row.input_tokens + row.output_tokens for row in covered)
    return sum(row.usd for row in covered) / NANO / seconds, tokens / seconds

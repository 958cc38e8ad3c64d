"""Routes that correct the ledger: one session's spend, or the estimates of a span of time."""

import re
from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, PlainSerializer, StringConstraints

from loopguard.admin.context import RequestBody, TimeRange, WriteContext
from loopguard.sessions import adjustments, controls, views
from loopguard.sessions.views import View
from loopguard.units import NANO, counted, format_usd, parse_usd

_MINUS = re.compile(r"^(\s*\$?\s*)[-\N{MINUS SIGN}]")
_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


def _signed_nanodollars(value: object) -> int:
    """Read 0.4, "-0.40", "-$0.40" or "$-0.40"."""
    unsigned, negative = _MINUS.subn(r"\1", str(value))
    return -parse_usd(unsigned) if negative else parse_usd(unsigned)


class Adjustment(RequestBody):
    usd: Annotated[int, BeforeValidator(_signed_nanodollars), PlainSerializer(lambda n: n / NANO)]
    reason: _Text


class Estimates(TimeRange):
    model_config = ConfigDict(extra="forbid")

    since: _Text
    reason: _Text


def adjust(context: WriteContext, body: Adjustment, id: str) -> View:
    if body.usd < 0:
        caller = controls.find(context.work, id).caller
        for budget in context.all_budgets.of(caller.team, caller.key_id, caller.name):
            context.loosens(budget)
    session = adjustments.adjust_session(
        context.work, id, body.usd, body.reason, context.actor, context.all_budgets
    )
    outcome = f"{session.id} now stands at {format_usd(session.account.usd)}."
    return views.session(session, context.settings) | {"outcome": outcome}


def write_off(context: WriteContext, body: Estimates) -> View:
    since, until = body.bounds(context.settings)
    done = adjustments.write_off_estimates(
        context.work, since, until, body.reason, context.actor, context.all_budgets
    )
    outcome = "No call in that time has an estimate to write off."
    if done.calls:
        outcome = (
            f"Wrote off {format_usd(done.usd)}, the estimates of {counted(done.calls, 'call')}."
        )
    return done._asdict() | {"usd": done.usd / NANO, "outcome": outcome}

"""Routes for sessions: lists, timelines, and what a person can do to one."""

import time
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from loopguard.admin.context import Context, NoParams, Params, RequestBody, TimeRange, WriteContext
from loopguard.errors import NotFound, NotPossible
from loopguard.sessions import controls, status, views
from loopguard.sessions.views import View
from loopguard.spend.caps import CapSettings, CapUsage
from loopguard.store import pruning, queries
from loopguard.store.records import Session

_MAX_FACET_VALUES = 200
_RESTART = "If its agent has exited, start it again in the same session."


class SessionsQuery(TimeRange):
    limit: int = Field(100, ge=1, le=1000)
    cursor: str = Field("", pattern=r"^(-?[0-9]{1,18}(\.[0-9]+)?_.+)?$")
    sort: Literal["updated", "usd"] = "updated"
    state: Literal["", "active", "paused", "stopped"] = ""
    team: str = ""
    client: str = ""
    model: str = ""
    q: str = ""
    prefix: str = ""
    stopped: bool = False
    runs: bool = False


class TimelineQuery(Params):
    limit: int = Field(1000, ge=1, le=100_000)
    thread: str | None = None


class Resume(CapSettings, Params):
    phase: str = ""


class Steer(RequestBody):
    text: Annotated[
        str,
        StringConstraints(
            strip_whitespace=True, min_length=1, max_length=controls.MAX_STEER_CHARACTERS
        ),
    ]


class Rename(RequestBody):
    title: str


def list_sessions(context: Context, query: SessionsQuery) -> View:
    since, until = query.bounds(context.settings)
    matching = queries.SessionFilter(
        **query.model_dump(include={"state", "prefix", *queries.FACETS}),
        containing=query.q.strip(),
        had_stop=query.stopped,
        runs_only=query.runs,
        since=since,
        until=until,
    )
    found, cursor = queries.sessions(
        context.connection,
        query.limit,
        query.cursor,
        matching=matching,
        by_spend=query.sort == "usd",
    )
    return {"sessions": [views.session(each, context.settings) for each in found], "next": cursor}


def facets(context: Context, _: NoParams) -> View:
    """The values that sessions can be filtered by."""
    return context.deployment.cache.get(
        "facets",
        context.connection,
        lambda c: {n: queries.facet_values(c, n, _MAX_FACET_VALUES) for n in queries.FACETS},
    )


def get_session(context: Context, _: NoParams, id: str) -> View:
    return views.session(_existing(context, id), context.settings)


def timeline(context: Context, query: TimelineQuery, id: str) -> View:
    session = _existing(context, id)
    return views.timeline(context.connection, session, context.settings, query.limit, query.thread)


def pause(context: WriteContext, _: NoParams, id: str) -> View:
    session = controls.pause(context.work, id)
    return _after(context, session, f"Paused {session.id}.")


def stop(context: WriteContext, _: NoParams, id: str) -> View:
    session = controls.stop(context.work, id)
    return _after(context, session, f"Stopped {session.id}.")


def resume(context: WriteContext, body: Resume, id: str) -> View:
    before = controls.existing(context.work, id)
    was_stopped = before.state == "stopped" or status.latest_loop(before, stopped=True)
    refused_by = before.reason
    exempt = controls.exemptions(before, body.caps())
    session = controls.resume(context.work, id, body.caps(), body.phase)
    if obstacle := _obstacle(context, session, "" if body.caps() else refused_by):
        outcome = f"{session.id} {obstacle}"
    else:
        done = f"{session.id} has its new caps." if body.caps() else f"Resumed {session.id}."
        outcome = f"{done} {_RESTART}" if was_stopped else done
    return _after(context, session, outcome) | {"blocked": bool(obstacle), "exempt": exempt or []}


def _obstacle(context: WriteContext, session: Session, refused_by: str) -> str:
    """Why a session that was just resumed still cannot go on, or "" if it can."""
    if session.state != "active":
        return f"is still at its cap. {session.message}"
    account, caller, now = session.account, session.caller, context.work.now
    for name, cap in account.caps(session.caps).items():
        usage = CapUsage(name, cap, account.used(name, session.waiting_since or now))
        if usage.used >= cap or name == refused_by:
            return f"is still at its {usage.subject} cap, with {usage.figures} used. Raise it."
    for budget in context.budgets.of(caller.team, caller.key_id, caller.name):
        period = budget.period_at(now)
        covered = budget.covers(caller.team, caller.key_id, caller.name, session.model)
        if covered and views.is_used_up(period, queries.tally(context.connection, period)):
            return f"cannot go on while the budget {budget.name} is used up. Add to it."
    if session.run and session.run.state(now) in ("finished", "dead"):
        return "is a run that has ended. To go on with it: loopguard run --resume"
    return ""


def steer(context: WriteContext, body: Steer, id: str) -> View:
    was_waiting = controls.existing(context.work, id).state == "paused"
    session = controls.steer(context.work, id, body.text)
    current = status.of(session, time.time())
    if current.name in ("stopped", "paused") and session.reason != "loop":
        when = f"once it is resumed: it is {session.state}"
    elif current.name in ("stopped", "done", "failed", "dead"):
        when = "only if its agent is started again: it has stopped"
    elif status.is_idle(session, time.time()) and not was_waiting:
        when = "if it makes another call: it is idle"
    else:
        when = "with its next turn"
    return _after(context, session, f"{session.id} gets the message {when}.")


def rename(context: WriteContext, body: Rename, id: str) -> View:
    session = controls.rename(context.work, id, body.title)
    outcome = f"is now called {session.title}" if session.title else "has no title now"
    return _after(context, session, f"{session.id} {outcome}.")


def revoke_passes(context: WriteContext, _: NoParams, id: str) -> View:
    session = controls.revoke_passes(context.work, id)
    return _after(context, session, f"{session.id} has no passes left, and will ask again.")


def forget(context: WriteContext, _: NoParams, id: str) -> View:
    session = controls.existing(context.work, id)
    if session.account.held_turns or context.work.has_pending_approvals(session):
        raise NotPossible(f"{session.id} has a call under way. Stop it, and forget it after that.")
    pruning.unlink(context.connection, session.id)
    pruning.forget(context.work, [session.id])
    return {"id": session.id, "outcome": f"Forgot {session.id}. Its spend stays in the totals."}


def _existing(context: Context, session_id: str) -> Session:
    session = queries.session(context.connection, session_id)
    if session is None:
        raise NotFound("There is no such session.")
    return session


def _after(context: Context, session: Session, outcome: str) -> View:
    """The session after a change, with a sentence that says what the change did."""
    return views.session(session, context.settings) | {"outcome": outcome}

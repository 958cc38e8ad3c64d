"""Routes for sessions: lists, timelines, and what a person can do to one."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, StringConstraints

from loopguard.admin.context import Body, Context, NoParams, TimeRange, WriteContext
from loopguard.sessions import controls, views
from loopguard.sessions.controls import NotFound
from loopguard.sessions.views import View
from loopguard.spend.caps import CapSettings
from loopguard.store import queries
from loopguard.store.records import Session


class SessionsQuery(TimeRange):
    limit: int = Field(100, ge=1, le=1000)
    cursor: str = Field("", pattern=r"^(-?[0-9]{1,18}(\.[0-9]+)?_.+)?$")
    sort: Literal["updated", "usd"] = "updated"
    state: Literal["", "active", "paused", "stopped"] = ""
    team: str = ""
    q: str = ""
    prefix: str = ""


class TimelineQuery(BaseModel):
    limit: int = Field(1000, ge=1, le=100_000)
    thread: str | None = None


class Resume(CapSettings):
    phase: str = ""


class Steer(Body):
    text: Annotated[
        str,
        StringConstraints(
            strip_whitespace=True, min_length=1, max_length=controls.MAX_STEER_CHARACTERS
        ),
    ]


def list_sessions(context: Context, query: SessionsQuery) -> View:
    since, until = query.bounds(context.settings)
    found, cursor = queries.sessions(
        context.connection,
        query.limit,
        query.cursor,
        by_spend=query.sort == "usd",
        state=query.state,
        team=query.team,
        prefix=query.prefix,
        containing=query.q.strip(),
        since=since,
        until=until,
    )
    return {"sessions": [views.session(each, context.settings) for each in found], "next": cursor}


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
    session = controls.resume(context.work, id, body.caps(), body.phase)
    if session.state != "active":
        return _after(context, session, f"{session.id} is still at its cap. {session.message}")
    restart = "If its agent has exited, start it again in the same session."
    return _after(context, session, f"Resumed {session.id}. {restart}")


def steer(context: WriteContext, body: Steer, id: str) -> View:
    session = controls.steer(context.work, id, body.text)
    halted = session.state == "stopped" or session.ordered == "paused"
    when = f"once it is resumed: it is {session.state}" if halted else "with its next turn"
    return _after(context, session, f"{session.id} gets the message {when}.")


def _existing(context: Context, session_id: str) -> Session:
    session = queries.session(context.connection, session_id)
    if session is None:
        raise NotFound("There is no such session.")
    return session


def _after(context: Context, session: Session, outcome: str) -> View:
    """The session after a change, with a sentence that says what the change did."""
    return views.session(session, context.settings) | {"outcome": outcome}

"""Which sessions a person should look at, and why."""

import heapq
import time
from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from loopguard.admin.context import Context
from loopguard.sessions import status
from loopguard.spend.caps import CapUsage
from loopguard.store import activity, queries
from loopguard.store.records import Session

# The most pressing first.
_KINDS = (
    *("paused", "looping", "failing", "refused", "near_cap"),
    *("stopped", "thread_stopped", "run", "flagged"),
)
_NEAR_CAP = 0.8
# Clients retry a provider's passing errors by themselves.
_PERSISTENT_ERRORS = 3
_MAX_CHANGED = 100
_DAY = 86400


class Concern(NamedTuple):
    kind: str
    text: str
    # Changes when the same thing happens anew, so that one which was dismissed comes back.
    occurrence: int = 0


class _Survey(NamedTuple):
    """What one pass over the ledger found."""

    at: float
    flagged: dict[str, Concern]
    ranks: dict[str, int]  # each session that has a concern, with its place in `_KINDS`


def listing(context: Context, now: float, limit: int) -> tuple[list[tuple[Session, Concern]], int]:
    """The first sessions that have a concern, and how many there are in all."""
    connection = context.connection
    survey = context.deployment.cache.get("attention", connection, _survey, stale_ok=True)
    # On a large ledger the survey is a few seconds old, so what has changed since is judged again.
    matching = queries.SessionFilter(since=survey.at - 1)
    changed = queries.sessions(connection, _MAX_CHANGED, matching=matching)[0]
    changed_ids = {session.id for session in changed}
    ranks = dict.fromkeys(survey.flagged, _KINDS.index("flagged"))
    ranks |= {name: rank for name, rank in survey.ranks.items() if name not in changed_ids}
    ranks |= _ranks(changed, now)
    # Within a kind by id, so that cards keep their places.
    first = heapq.nsmallest(limit, ranks, key=lambda name: (ranks[name], name))
    listed = [
        (session, found)
        for session in activity.sessions_by_id(connection, first)
        if (found := concern(session, now) or survey.flagged.get(session.id))
    ]
    unlisted = len(ranks) - len(first)
    return listed, len(listed) + unlisted


def _survey(connection: sa.Connection) -> _Survey:
    now = time.time()
    sessions = activity.eventful_sessions(
        connection,
        active_since=now - status.IDLE_AFTER_SECONDS,
        ended_since=now - _DAY,
        paused_since=now - 7 * _DAY,
    )
    flagged = {
        name: Concern("flagged", event.text, int(event.at))
        for name, event in activity.flagged_usage(connection, now - _DAY).items()
    }
    return _Survey(now, flagged, _ranks(sessions, now))


def _ranks(sessions: Iterable[Session], now: float) -> dict[str, int]:
    concerns = ((session.id, concern(session, now)) for session in sessions)
    return {name: _KINDS.index(found.kind) for name, found in concerns if found}


def concern(session: Session, now: float) -> Concern | None:
    """Why a person should look at this session, or None if there is no need."""
    current, turns = status.of(session, now), session.account.turns
    match current.name:
        case "paused":
            return Concern("paused", session.message)
        case "stopped" if session.reason != "operator":
            return Concern("stopped", session.message, turns)
        case "thread_stopped" if loop := status.latest_loop(session, stopped=True):
            if now - loop.at < _DAY:
                return Concern("thread_stopped", f"Stopped a loop: {loop.summary}.", int(loop.at))
        case "done" | "failed" | "dead":
            return _about_run(session, current)
        case "looping" if loop := status.latest_loop(session, stopped=False):
            return Concern("looping", f"It is in a loop: {loop.summary}.")
    if status.is_idle(session, now) or session.state != "active":
        return None
    if current.name == "refused":
        return Concern("refused", session.message, turns)
    if current.name == "failing" and (session.provider_errors >= _PERSISTENT_ERRORS or not turns):
        return Concern("failing", status.provider_failure(session), turns)
    return _near_cap(session, now)


def _about_run(session: Session, current: status.Status) -> Concern | None:
    run = session.run
    assert run is not None
    if run.outcome == "person" or (run.outcome == "done" and not run.changed_gate_files):
        return None
    details = {
        "done": f"Check what it changed in: {', '.join(run.changed_gate_files)}",
        "dead": "It stopped reporting, and has no outcome.",
    }
    return Concern("run", details.get(current.name, run.message), int(run.reported_at))


def _near_cap(session: Session, now: float) -> Concern | None:
    account = session.account
    for name, cap in account.caps(session.caps).items():
        used = account.used(name, session.waiting_since or now)
        if cap and used >= _NEAR_CAP * cap:
            subject = CapUsage(name, cap, used).subject
            return Concern(
                "near_cap", f"It has used {min(used / cap, 1):.0%} of its {subject} cap."
            )
    return None

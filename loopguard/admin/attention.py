"""Which sessions a person should look at, and why."""

from typing import NamedTuple

import sqlalchemy as sa

from loopguard.sessions import status
from loopguard.spend.caps import CapUsage
from loopguard.store import activity
from loopguard.store.records import Session

# The most pressing first.
KINDS = ("paused", "looping", "failing", "refused", "near_cap", "stopped", "thread_stopped", "run")
_NEAR_CAP = 0.8
# Clients retry a provider's passing errors by themselves.
_PERSISTENT_ERRORS = 3
_DAY = 86400


class Concern(NamedTuple):
    kind: str
    text: str
    # Changes when the same thing happens anew, so that one which was dismissed comes back.
    occurrence: int = 0


def ranked_session_ids(connection: sa.Connection, now: float) -> list[str]:
    """Every session that has a concern, by kind and then by id, so that they keep their places."""
    candidates = activity.eventful_sessions(
        connection,
        active_since=now - status.IDLE_AFTER_SECONDS,
        ended_since=now - _DAY,
        paused_since=now - 7 * _DAY,
    )
    concerns = ((concern(session, now), session.id) for session in candidates)
    ranked = sorted((KINDS.index(found.kind), name) for found, name in concerns if found)
    return [name for _, name in ranked]


def concern(session: Session, now: float) -> Concern | None:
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

"""`/api/overview` and `/api/spend`: what the live page opens on.

Both come from the ledger, so they cover every replica and `loopguard run`.
"""

import time
from itertools import islice
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel

from loopguard.admin.context import Context, NoParams
from loopguard.sessions import views
from loopguard.sessions.views import View
from loopguard.store import activity, approvals, queries
from loopguard.store.records import Session
from loopguard.units import NANO

_MOST = 50  # of each list
_NEWEST = 10
_DAY = 86400
_NEAR_CAP = 0.8
# Seconds to a bar, and bars.
_RANGES = {"5m": (5, 60), "1h": (60, 60), "24h": (1800, 48), "7d": (10800, 56), "30d": (43200, 60)}


class SpendQuery(BaseModel):
    range: Literal["5m", "1h", "24h", "7d", "30d"] = "1h"


def spend(context: Context, query: SpendQuery) -> View:
    return context.deployment.cache.get(
        query.range, context.connection, lambda c: _spend(c, *_RANGES[query.range])
    )


def overview(context: Context, _: NoParams) -> View:
    now, settings, connection = time.time(), context.settings, context.connection
    burn = context.deployment.cache.get(
        "burn", connection, lambda c: activity.burn_rates(c, time.time()), stale_ok=True
    )
    running, total = activity.running(connection, now, _MOST)
    if total > _MOST:  # the dearest, and the newest, which have had no time to be dear
        running = [*islice(burn, _MOST - _NEWEST), *running[:_NEWEST]]
    listed = [
        views.session(session, settings) | {"usd_per_hour": burn.get(session.id, 0)}
        for session in activity.sessions_by_id(connection, running)
    ]
    waiting = approvals.waiting(connection)
    # By doublings of the burn rate, so that rows do not trade places with every call.
    listed.sort(key=lambda s: (-int(s["usd_per_hour"] * 100).bit_length(), s["id"]))
    return {
        "now": views.moment(now),
        "agent_url": context.deployment.agent_url or f"http://127.0.0.1:{settings.port}",
        "upstream": bool(settings.upstream),
        "observe": settings.observe,
        "empty": not running and not queries.sessions(connection, 1)[0],
        "usd_per_hour": sum(burn.values()),
        "running_count": total,
        "running": listed,
        "approval_count": len(waiting),
        "approvals": [{"id": name, "session": owner} for name, owner in waiting[:_MOST]],
        "attention": _attention(connection, now, listed),
    }


def _attention(connection: sa.Connection, now: float, running: list[View]) -> list[View]:
    """Sessions that a person should look at, the most pressing first."""
    found: dict[str, View] = {}

    def add(concern: str, session: Session | View, text: str) -> None:
        view = session if isinstance(session, dict) else views.session(session)
        found.setdefault(view["id"], view | {"concern": concern, "concern_text": text})

    for session in queries.sessions(connection, _MOST, state="paused", since=now - 7 * _DAY)[0]:
        add("paused", session, session.message)
    loops = {event.session_id: event for event in activity.open_loops(connection, now, _MOST)}
    for session in sorted(activity.sessions_by_id(connection, list(loops)), key=lambda s: s.id):
        if session.state == "active":
            add("looping", session, loops[session.id].text)
    for view in running:
        if view["reason"] and view["reason"] != "denied":
            add("refused", view, view["message"])
        elif cap := _near_cap(view):
            add("near_cap", view, cap)
    for session in queries.sessions(connection, _MOST, state="stopped", since=now - _DAY)[0]:
        if session.reason != "operator":
            add("stopped", session, session.message)
    return list(found.values())


def _near_cap(session: View) -> str:
    for used, cap, name in (
        ("usd", "max_usd", "spending"),
        ("tokens", "max_tokens", "token"),
        ("turns", "max_turns", "turn"),
        ("seconds", "timeout", "time"),
    ):
        if session[cap] and session[used] >= _NEAR_CAP * session[cap]:
            return f"It has used {min(session[used] / session[cap], 1):.0%} of its {name} cap."
    return ""


def _spend(connection: sa.Connection, step: int, count: int) -> View:
    since = (int(time.time()) // step - count + 1) * step
    found = activity.spend_by_time(connection, since, step)
    bars = [found.get(number, (0, 0)) for number in range(count)]
    return {
        "step": step,
        "usd": sum(usd for usd, _ in bars) / NANO,
        "calls": sum(calls for _, calls in bars),
        "points": [
            {"at": views.moment(since + number * step), "usd": usd / NANO, "calls": calls}
            for number, (usd, calls) in enumerate(bars)
        ],
    }

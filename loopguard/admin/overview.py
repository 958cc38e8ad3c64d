"""`/api/overview` and `/api/spend`: what the live page opens on.

Both come from the ledger, so they cover every replica and `loopguard run`.
"""

import time
from itertools import islice
from typing import Literal

import sqlalchemy as sa
from pydantic import Field

from loopguard.admin import attention, users
from loopguard.admin.context import Context, NoParams, Params
from loopguard.sessions import views
from loopguard.sessions.status import IDLE_AFTER_SECONDS
from loopguard.sessions.views import View
from loopguard.store import activity, approvals, queries
from loopguard.units import NANO

_MAX_RUNNING = 50
_NEWEST = 10
# Seconds to a bar, and bars.
_RANGES = {"5m": (5, 60), "1h": (60, 60), "24h": (1800, 48), "7d": (10800, 56), "30d": (43200, 60)}


class OverviewQuery(Params):
    limit: int = Field(50, ge=1, le=1000)  # of approvals, and of sessions that need attention


class SpendQuery(Params):
    range: Literal["5m", "1h", "24h", "7d", "30d"] = "1h"


def overview(context: Context, query: OverviewQuery) -> View:
    now, settings, deployment = time.time(), context.settings, context.deployment
    burn = deployment.cache.get(
        "burn",
        context.connection,
        lambda c: activity.burn_rates(c, now, now - IDLE_AFTER_SECONDS),
        stale_ok=True,
    )
    running = _running(context, now, burn)
    waiting = approvals.waiting(context.connection)
    return {
        "now": views.moment(now),
        "user": users.me(context, NoParams()),
        "agent_url": deployment.agent_url or f"http://127.0.0.1:{settings.port}",
        "upstream": bool(settings.upstream),
        "upstreams": list(settings.upstreams),
        "keys_required": deployment.keys_required,
        "provider_keys": sorted(n for n, each in settings.upstreams.items() if each.api_key_env),
        "observe": settings.observe,
        "timezone": settings.timezone,
        "empty": not running["running"] and not queries.sessions(context.connection, 1)[0],
        **running,
        "approval_count": len(waiting),
        "approvals": views.waiting_approvals(context.connection, waiting[: query.limit]),
        **_attention(context, now, query.limit, burn),
    }


def spend(context: Context, query: SpendQuery) -> View:
    return context.deployment.cache.get(
        query.range, context.connection, lambda c: _spend(c, *_RANGES[query.range])
    )


def _running(context: Context, now: float, burn: dict[str, float]) -> View:
    connection, since = context.connection, now - IDLE_AFTER_SECONDS
    ids, total = activity.running(connection, since, _MAX_RUNNING)
    if total > _MAX_RUNNING:  # the costliest, and the newest, which have not spent much yet
        ids = list(dict.fromkeys([*islice(burn, _MAX_RUNNING - _NEWEST), *ids[:_NEWEST]]))
    listed = [
        views.session(session, context.settings) | {"usd_per_hour": burn.get(session.id, 0)}
        for session in activity.sessions_by_id(connection, ids)
    ]
    # By doublings of the burn rate, so that rows do not trade places with every call.
    listed.sort(key=lambda s: (-int(s["usd_per_hour"] * 100).bit_length(), s["id"]))
    return {"usd_per_hour": sum(burn.values()), "running_count": total, "running": listed}


def _attention(context: Context, now: float, limit: int, burn: dict[str, float]) -> View:
    concerns, total = attention.listing(context, now, limit)
    listed = [
        views.session(session, context.settings)
        | {"concern": found.kind, "concern_text": found.text, "occurrence": found.occurrence}
        | {"usd_per_hour": burn.get(session.id, 0)}
        for session, found in concerns
    ]
    return {"attention_count": total, "attention": listed}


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

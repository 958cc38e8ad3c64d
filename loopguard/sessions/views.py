"""The ledger as JSON, the same for the admin API, the agent's own route and the CLI."""

import time
from datetime import UTC, datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from xxhash import xxh3_64_hexdigest

from loopguard.config import Settings
from loopguard.loops import Fingerprint
from loopguard.sessions.turn_cache import decode_memo
from loopguard.spend.budgets import BudgetPeriod
from loopguard.spend.caps import Account, Caps
from loopguard.store import accounting, approvals, queries
from loopguard.store.records import Approval, Call, EventRow, PeriodTally, Session
from loopguard.units import NANO

View = dict[str, Any]


def moment(seconds: float | None) -> str | None:
    if not seconds:
        return None
    precision = "seconds" if seconds == int(seconds) else "milliseconds"
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec=precision)


def dollars(nano: int | None) -> float | None:
    return None if nano is None else nano / NANO


def _account(account: Account, configured: Caps, now: float) -> View:
    caps = account.caps(configured)
    return {
        "turns": account.turns,
        "usd": account.usd / NANO,
        "tokens": account.tokens,
        "held_usd": account.held_usd / NANO,
        "held_tokens": account.held_tokens,
        "in_flight": account.held_turns,
        "max_usd": dollars(caps.get("max_usd")),
        "max_tokens": caps.get("max_tokens"),
        "max_turns": caps.get("max_turns"),
        "timeout": caps["timeout"] / 1000 if "timeout" in caps else None,
        "seconds": account.used("timeout", now) / 1000,
        "started_at": moment(account.started_at),
    }


def session(session: Session, settings: Settings | None = None) -> View:
    now = session.waiting_since or time.time()  # the clock stands while a person is waited for
    phases = (
        {"name": name, **_account(account, settings.phase_caps(name) if settings else {}, now)}
        for name, account in session.phases.items()
    )
    return {
        "id": session.id,
        "state": session.state,
        "reason": session.reason or None,
        "message": session.message or None,
        **_account(session.account, session.caps, now),
        "input_tokens": session.input_tokens,
        "cache_read_tokens": session.cache_read_tokens,
        "cache_write_tokens": session.cache_write_tokens,
        "output_tokens": session.output_tokens,
        "estimated": session.estimated_usd > 0,
        "estimated_usd": session.estimated_usd / NANO,
        "unpriced": session.unpriced_calls > 0,
        "unpriced_calls": session.unpriced_calls,
        "loop_notes": session.loop_notes,
        "refused_calls": session.refused,
        "team": session.caller.team or None,
        "key": session.caller.name or session.caller.key_id or None,
        "client": session.client or None,
        "model": session.model or None,
        "phase": session.phase or None,
        "phases": list(phases),
        "waiting_since": moment(session.waiting_since),
        "updated_at": moment(session.updated_at),
    }


def call(call: Call) -> View:
    prints = decode_memo(call.memo).prints if call.memo else ()
    return {
        "id": call.id,
        "at": moment(call.started_at),
        "seconds": round(call.ended_at - call.started_at, 3) if call.ended_at else None,
        "thread": call.thread,
        "phase": call.phase or None,
        "api": call.api,
        "model": call.model,
        "state": call.state,
        "status": call.status or None,
        "action": call.action,
        "reason": call.reason or None,
        "usd": call.usd / NANO,
        "input_tokens": call.input_tokens,
        "cache_read_tokens": call.cache_read_tokens,
        "cache_write_tokens": call.cache_write_tokens,
        "output_tokens": call.output_tokens,
        "estimated": bool(call.estimated),
        "unpriced": bool(call.unpriced),
        "unbounded": call.unbounded or None,
        "steps": [seen.preview for seen in prints if seen.preview],
        "fingerprint": _fingerprint(prints),
    }


def _fingerprint(prints: tuple[Fingerprint, ...]) -> str | None:
    """Equal for two calls that follow the same steps with the same results."""
    steps = [(p.digest, [(m.call, m.outline) for m in p.marks]) for p in prints if p.preview]
    return xxh3_64_hexdigest(repr(steps).encode()) if steps else None


def event(event: EventRow) -> View:
    return {
        **event.data,
        "id": event.id,
        "at": moment(event.at),
        "session": event.session_id or None,
        "thread": event.thread or None,
        "call": event.call_id or None,
        "kind": event.kind,
        "reason": event.reason,
        "text": event.text,
    }


def timeline(
    connection: sa.Connection,
    of: Session,
    settings: Settings,
    most: int | None = None,
    thread: str | None = None,
) -> View:
    """A session with its latest calls and events, oldest first."""
    return session(of, settings) | {
        "steers": of.steers,
        "approvals": [{"id": name} for name, _ in approvals.waiting(connection, of.id)],
        "threads": [
            {"id": row.thread, "turns": row.turns, "usd": row.usd / NANO, "tokens": row.tokens}
            for row in queries.threads(connection, of.id)
        ],
        "calls": [call(each) for each in queries.calls(connection, of.id, most, thread)],
        "events": [event(each) for each in queries.events(connection, of.id, most, thread)],
    }


def budget(span: BudgetPeriod, period: PeriodTally) -> View:
    usd, tokens = accounting.limits(span, period)
    rule = span.budget
    return {
        "name": rule.name,
        "team": rule.team,
        "key": rule.key,
        "models": list(rule.models),
        "period": rule.period,
        "timezone": rule.timezone,
        "usd": period.usd / NANO,
        "held_usd": period.held_usd / NANO,
        "max_usd": dollars(usd),
        "granted_usd": period.granted_usd / NANO,
        "left_usd": None if usd is None else max(usd - period.usd - period.held_usd, 0) / NANO,
        "tokens": period.tokens,
        "held_tokens": period.held_tokens,
        "max_tokens": tokens,
        "granted_tokens": period.granted_tokens,
        "left_tokens": None
        if tokens is None
        else max(tokens - period.tokens - period.held_tokens, 0),
        "started_at": moment(span.start),
        "resets_at": moment(span.end),
    }


def approval(approval: Approval) -> View:
    return {
        "id": approval.id,
        "session": approval.session_id,
        "state": approval.state,
        "rule": approval.rule.replace("\n", "; "),
        "tool": approval.tool,
        "preview": approval.preview,
        "calls": msgspec.json.decode(approval.calls),
        "reason": approval.reason or None,
        "created_at": moment(approval.created_at),
        "expires_at": moment(approval.expires_at),
    }

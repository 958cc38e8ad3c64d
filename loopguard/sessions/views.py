"""The ledger as JSON, the same for the admin API, the agent's own route and the CLI."""

import time
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from xxhash import xxh3_64_hexdigest

from loopguard.config import Settings
from loopguard.loops import Fingerprint
from loopguard.sessions import status
from loopguard.sessions.turn_cache import decode_record
from loopguard.spend.budgets import BudgetPeriod, PersonalBudget
from loopguard.spend.caps import Account, Caps
from loopguard.store import accounting, approvals, queries
from loopguard.store.records import Approval, Call, EventRow, PeriodTally, Session
from loopguard.store.runs import RunRecord
from loopguard.units import NANO

View = dict[str, Any]
_LOW_BUDGET_SHARE = 0.9
_FORWARDED = ("allow", "note", "final_answer")
_AGENT_WARNINGS = {
    "hung_up": "Its agent has hung up. An approval reaches it only if it retries.",
    "restarted": "LoopGuard has restarted, and the reply is lost. Approving will not run it.",
}


def moment(seconds: float | None) -> str | None:
    if not seconds:
        return None
    precision = "seconds" if seconds == int(seconds) else "milliseconds"
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec=precision)


def dollars(nano: int | None) -> float | None:
    return None if nano is None else nano / NANO


def _account(account: Account, configured: Caps, now: float, last_call_at: float) -> View:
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
        "worked_seconds": _worked(account, now, last_call_at) / 1000,
        "started_at": moment(account.started_at),
    }


def _worked(account: Account, now: float, last_call_at: float) -> int:
    """Milliseconds up to the end of the latest call. Older versions did not store them."""
    if account.held_turns:
        return account.used("timeout", now)
    return account.worked or account.used("timeout", min(now, last_call_at))


def session(session: Session, settings: Settings | None = None) -> View:
    now, last_call_at = time.time(), status.last_call_at(session)
    clock = session.waiting_since or now  # it stands still while a person is waited for
    workflow_caps = session.run.phase_caps if session.run else {}

    def phase(name: str, account: Account) -> View:
        caps = (settings.phase_caps(name) if settings else {}) | workflow_caps.get(name, {})
        return {"name": name, **_account(account, caps, clock, last_call_at)}

    current = status.of(session, now)
    return {
        "id": session.id,
        "title": session.title or None,
        "project": session.project or None,
        "status": current.name,
        "status_text": current.text,
        "state": session.state,
        "reason": session.reason or None,
        "message": session.message or None,
        **_account(session.account, session.caps, clock, last_call_at),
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
        "phases": [phase(name, account) for name, account in session.phases.items()],
        "stops": session.stops,
        "loops": [
            {"thread": thread, **msgspec.structs.asdict(loop), "at": moment(loop.at)}
            for thread, loop in session.loops.items()
        ],
        "passes": [{"rule": rule, "left": left} for rule, left in session.passes.items() if left],
        "provider_errors": session.provider_errors,
        "provider_message": status.provider_failure(session) or None,
        "run": _run(session.run, now) if session.run else None,
        "last_call_at": moment(last_call_at),
        "waiting_since": moment(session.waiting_since),
        "updated_at": moment(session.updated_at),
    }


def _run(run: RunRecord, now: float) -> View:
    fields: View = msgspec.to_builtins(run)
    del fields["phase_caps"]
    times = {name: moment(fields[name]) for name in ("reported_at", "waiting_until")}
    return fields | times | {"state": run.state(now)}


def calls(calls: list[Call]) -> list[View]:
    """A call has `failed` if the provider gave it an error, or a cut reply that was retried."""
    views: list[View] = []
    cut_short: dict[tuple[str, int], View] = {}  # by thread and history
    for call in calls:
        record = decode_record(call.memo) if call.memo else None
        ended = call.state != "held" and call.action in _FORWARDED
        view = _call(call, record.fingerprints if record else ())
        view["failed"] = ended and (call.status >= 400 or call.state == "void")
        if record and (earlier_try := cut_short.pop((call.thread, record.chain), None)):
            earlier_try["failed"] = True
        if record and call.state == "provisional" and ended and not record.alone:
            cut_short[call.thread, record.chain] = view
        views.append(view)
    return [view | {"fingerprint": None} if view["failed"] else view for view in views]


def _call(call: Call, fingerprints: tuple[Fingerprint, ...]) -> View:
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
        "steps": [seen.preview for seen in fingerprints if seen.preview],
        "fingerprint": _fingerprint(fingerprints),
    }


def _fingerprint(fingerprints: tuple[Fingerprint, ...]) -> str | None:
    """Equal for two calls that follow the same steps with the same results."""
    steps = [(p.digest, [(m.call, m.result) for m in p.marks]) for p in fingerprints if p.preview]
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
    """A session with the latest calls and events of all its threads or of one, oldest first."""
    threads = queries.threads(connection, of.id)
    latest = queries.calls(connection, of.id, most and most + 1, thread)
    shown = latest[-most:] if most else latest
    return session(of, settings) | {
        "steers": of.steers,
        "approvals": waiting_approvals(connection, approvals.waiting(connection, of.id)),
        "threads": [
            {"id": row.thread, "turns": row.turns, "usd": row.usd / NANO, "tokens": row.tokens}
            for row in threads
        ],
        "calls": calls(shown),
        "has_earlier_calls": len(shown) < len(latest),
        "pruned_calls": max(of.account.turns - sum(row.turns for row in threads), 0),
        "retention": settings.retention,
        "events": [event(each) for each in queries.events(connection, of.id, most, thread)],
    }


def is_used_up(period: BudgetPeriod, tally: PeriodTally) -> bool:
    """Whether nothing is left, or less than the call that it last refused would need."""
    spent, needed = (tally.usd, tally.tokens), (tally.needed_usd, tally.needed_tokens)
    units = zip(accounting.limits(period, tally), spent, needed, strict=True)
    return any(cap is not None and cap - used < max(need, 1) for cap, used, need in units)


def budget(period: BudgetPeriod, tally: PeriodTally) -> View:
    usd, tokens = accounting.limits(period, tally)
    rule = period.budget
    shares = (used / cap for used, cap in ((tally.usd, usd), (tally.tokens, tokens)) if cap)
    low = max(shares, default=0) >= _LOW_BUDGET_SHARE
    owners = [f"{kind} {name}" for kind, name in (("team", rule.team), ("key", rule.key)) if name]
    models = f" on {', '.join(rule.models)}" if rule.models else ""
    if rule.per and not rule.key:
        owners = [f"each person in team {rule.team}" if rule.team else "each person"]
    return {
        "name": rule.name,
        "state": "used_up" if is_used_up(period, tally) else "low" if low else "ok",
        "scope": (", ".join(owners) or "everyone") + models,
        "team": rule.team,
        "key": rule.key,
        "per": rule.per,
        "of": rule.of if isinstance(rule, PersonalBudget) else None,
        "models": list(rule.models),
        "period": rule.period,
        "timezone": rule.timezone,
        "usd": tally.usd / NANO,
        "held_usd": tally.held_usd / NANO,
        "max_usd": dollars(usd),
        "needed_usd": tally.needed_usd / NANO,
        "granted_usd": tally.granted_usd / NANO,
        "left_usd": dollars(_left(usd, tally.usd + tally.held_usd)),
        "tokens": tally.tokens,
        "held_tokens": tally.held_tokens,
        "max_tokens": tokens,
        "needed_tokens": tally.needed_tokens,
        "granted_tokens": tally.granted_tokens,
        "left_tokens": _left(tokens, tally.tokens + tally.held_tokens),
        "started_at": moment(period.start),
        "resets_at": moment(period.end),
    }


def _left(cap: int | None, used: int) -> int | None:
    return None if cap is None else max(cap - used, 0)


def _agent(replica: str, hung_up_at: float, replicas: Collection[str]) -> View:
    """Whether anybody still waits for an approval. `replicas` are the ids of those that run."""
    state = "restarted" if replica not in replicas else "hung_up" if hung_up_at else "waiting"
    return {"agent": state, "warning": _AGENT_WARNINGS.get(state)}


def waiting_approvals(connection: sa.Connection, waiting: list[approvals.Waiting]) -> list[View]:
    """Pending approvals without their calls, which can be long and never change."""
    replicas = queries.replica_ids(connection) if waiting else ()
    return [
        {
            "id": each.id,
            "session": each.session_id,
            **_agent(each.replica, each.hung_up_at, replicas),
        }
        for each in waiting
    ]


def approval(approval: Approval, replicas: Collection[str]) -> View:
    return {
        **_agent(approval.replica, approval.hung_up_at, replicas),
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

"""A person's corrections of spend. Each is a ledger operation that only adds entries.

An entry is dated like the calls that it corrects, and counts toward their budgets. So a refund
for yesterday's call corrects yesterday's report, and gives today's budget no room that it lacks.
"""

import os
from typing import NamedTuple

from msgspec.structs import replace

from loopguard.errors import NotPossible
from loopguard.events import SpendAdjusted
from loopguard.sessions import controls, state
from loopguard.sessions.state import State, Trigger
from loopguard.spend.budgets import BudgetIndex
from loopguard.store import accounting, spending
from loopguard.store.records import ADJUSTMENT, Call, Session, id_at
from loopguard.store.spending import QUARTER_HOUR
from loopguard.store.unit_of_work import Prefetch, UnitOfWork
from loopguard.text import clean
from loopguard.units import NANO, format_usd

_MAX_REASON = 500
_CALL_ID_LENGTH = 24


class WriteOff(NamedTuple):
    calls: int
    sessions: int
    usd: int  # nanodollars given back


def adjust_session(
    work: UnitOfWork, session_id: str, nanodollars: int, reason: str, by: str, budgets: BudgetIndex
) -> Session:
    """Add to a session's spend, or with a negative amount take from it."""
    reason = _required(reason)
    session = controls.find(work, session_id)
    if not nanodollars:
        raise NotPossible("An adjustment of $0 would change nothing.")
    if session.account.usd + nanodollars < 0:
        spent = format_usd(session.account.usd)
        raise NotPossible(f"Session {session.id} has spent {spent}, so no more can be taken off.")
    calls = spending.charged_calls(work.connection, session.id)
    for call, amount in _shares(session, calls, nanodollars):
        entry_id = f"{call.id[:_CALL_ID_LENGTH]}a{os.urandom(4).hex()}"
        entry = _entry(work, session, call, entry_id, amount, budgets)
        entry.estimated = call.estimated if amount < 0 else 0
        accounting.add_adjustment(work, session, entry)
    _report(work, session, nanodollars, "adjusted its spend by", reason, by)
    return session


def write_off_estimates(
    work: UnitOfWork, since: float, until: float | None, reason: str, by: str, budgets: BudgetIndex
) -> WriteOff:
    """Give back what was charged without usage for calls that began in this time, once each."""
    reason, found = _required(reason), spending.estimates(work.connection, since, until)
    call_ids = [
        name for _, call_id in found for name in (call_id, accounting.write_off_id(call_id))
    ]
    work.load([Prefetch(tuple({session_id for session_id, _ in found}), tuple(call_ids))])
    count, by_session = 0, dict[str, int]()
    for session_id, call_id in found:
        session, call = work.session(session_id), work.call(call_id)
        entry_id = accounting.write_off_id(call_id)
        if session is None or call is None or call.state != "provisional" or work.call(entry_id):
            continue
        usd = min(call.usd, session.estimated_usd)  # a refund may have taken some off already
        entry = replace(
            _entry(work, session, call, entry_id, -usd, budgets),
            estimated=1,
            input_tokens=-call.input_tokens,
            cache_read_tokens=-call.cache_read_tokens,
            cache_write_tokens=-call.cache_write_tokens,
            output_tokens=-call.output_tokens,
        )
        accounting.add_adjustment(work, session, entry)
        count += 1
        by_session[session_id] = by_session.get(session_id, 0) + usd
    for session_id, usd in by_session.items():
        if session := work.session(session_id):
            _report(work, session, -usd, "wrote off its estimates, a change of", reason, by)
    return WriteOff(count, len(by_session), sum(by_session.values()))


def _required(reason: str) -> str:
    if not reason.strip():
        raise NotPossible("An adjustment needs a reason, for whoever reads the ledger later.")
    return clean(reason.strip(), _MAX_REASON)


def _shares(session: Session, calls: list[Call], nanodollars: int) -> list[tuple[Call, int]]:
    """Spread an amount over calls, so that no budget or day goes below zero.

    A refund comes off estimates before reported usage, and off the latest calls first.
    """
    groups: dict[tuple[object, ...], tuple[Call, int]] = {}
    for call in sorted(calls, key=lambda call: nanodollars < 0 and not call.estimated):
        quarter = call.started_at // QUARTER_HOUR
        key = (call.phase, call.model, call.tags, call.estimated, quarter)
        latest, spent = groups.get(key, (call, 0))
        groups[key] = (latest, spent + call.usd)
    shares = []
    for call, spent in groups.values():
        amount = max(nanodollars, -max(spent, 0))
        if amount:
            shares.append((call, amount))
            nanodollars -= amount
    if nanodollars:  # its calls have been pruned
        at, caller = session.last_call_at or session.updated_at, session.caller
        pruned = Call(id_at(at), session.id, team=caller.team, key_id=caller.key_id, started_at=at)
        shares.append((replace(pruned, model=session.model), nanodollars))
    return shares


def _entry(
    work: UnitOfWork,
    session: Session,
    call: Call,
    entry_id: str,
    nanodollars: int,
    budgets: BudgetIndex,
) -> Call:
    # A budget that was added after the call counts it too.
    caller = (session.caller.team, session.caller.key_id, session.caller.name)
    covering = [
        b.period_at(call.started_at).id
        for b in budgets.of(*caller)
        if b.covers(*caller, call.model)
    ]
    same = ("session_id", "thread", "phase", "team", "key_id", "upstream", "model")
    return Call(
        entry_id,
        **{name: getattr(call, name) for name in same},
        periods="\n".join(dict.fromkeys([*call.period_ids, *covering])),
        tags=call.tags,
        api=ADJUSTMENT,
        action="adjust",
        state="settled",
        started_at=call.started_at,
        ended_at=work.now,
        usd=nanodollars,
    )


def _report(
    work: UnitOfWork, session: Session, nanodollars: int, what: str, reason: str, by: str
) -> None:
    """Record who did it and why. A refund lifts a stop for spend, which the next call rechecks."""
    session.updated_at = work.now
    if nanodollars < 0:
        for account in (session.account, *session.phases.values()):
            if account.ended_by in ("max_usd", "max_tokens"):
                account.ended_at_cap = 0
            account.warned = dict.fromkeys(account.warned, 0)
        for_spend = session.reason in ("max_usd", "max_tokens", "budget")
        if for_spend and state.state_of(session) is State.STOPPED_BY_POLICY:
            state.transition(work, session, Trigger.RESUME)
    amount = ("-" if nanodollars < 0 else "+") + format_usd(abs(nanodollars))
    work.emit(
        SpendAdjusted(
            text=f"{clean(by) or 'A person'} {what} {amount}: {reason}",
            session=session.id,
            reason="operator",
            usd=nanodollars / NANO,
            why=reason,
            by=clean(by),
        )
    )

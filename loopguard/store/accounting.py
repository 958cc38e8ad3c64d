"""Holds and settlements: the only code that moves money between accounts.

Each account's held and spent amounts are the sums of its calls, by their state.
"""

from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from loopguard.events import BudgetReached, CallCharged, HoldCharged, LoopRecovered, UsageFlagged
from loopguard.spend.budgets import BudgetPeriod
from loopguard.spend.caps import Account
from loopguard.store.records import ADJUSTMENT, Call, Caller, Link, PeriodTally, Session
from loopguard.store.unit_of_work import Prefetch, UnitOfWork
from loopguard.units import NANO, format_usd
from loopguard.wire.notes import Note

ALERT_PERCENTAGES = (50, 80, 100)


class Settlement(msgspec.Struct):
    """All that is needed to enter a call, even one that passed while the database was down."""

    call: Call
    session_name: str
    caller: Caller
    links: list[Link] = []
    notes: list[Note] = []  # that could not be stored before the call
    failed: bool = False  # its reply began well, and held only an error
    provider_failed: bool = False  # with an error, or with no whole answer
    answered: bool = False  # the model had tools, and called none
    flagged: str = ""  # why its reported usage was not believed
    # The ids of periods, where the models that ran have other budgets than those it was held for.
    added_periods: list[str] = []
    dropped_periods: list[str] = []

    @property
    def prefetch(self) -> Prefetch:
        periods = (*self.call.period_ids, *self.added_periods)
        return Prefetch((self.session_name,), (self.call.id,), periods)


def accounts(session: Session, phase: str) -> list[Account]:
    """Return the session's own account, and that of the phase if one is named."""
    if not phase:
        return [session.account]
    return [session.account, session.phases.setdefault(phase, Account())]


def _enter(work: UnitOfWork, session: Session, call: Call, sign: int) -> None:
    """Add a call's amounts to its accounts, or with a `sign` of -1 take them out."""
    if call.state == "void":
        return
    usd, tokens = sign * call.usd, sign * call.tokens
    sessions_own = accounts(session, call.phase)
    everyone: list[Account | PeriodTally] = [
        *sessions_own,
        *filter(None, map(work.period, call.period_ids)),
    ]
    if call.state == "held":
        for account in everyone:
            account.held_usd += usd
            account.held_tokens += tokens
        for own in sessions_own:
            own.held_turns += sign
        return
    for account in everyone:
        account.usd += usd
        account.tokens += tokens
    if call.api != ADJUSTMENT:
        for own in sessions_own:
            own.turns += sign
    session.input_tokens += sign * call.input_tokens
    session.cache_read_tokens += sign * call.cache_read_tokens
    session.cache_write_tokens += sign * call.cache_write_tokens
    session.output_tokens += sign * call.output_tokens
    session.estimated_usd += usd * call.estimated
    session.unpriced_calls += sign * call.unpriced


def hold(work: UnitOfWork, session: Session, call: Call) -> None:
    work.put_call(call)
    _enter(work, session, call, +1)


def resize(work: UnitOfWork, session: Session, before: Call, after: Call) -> None:
    _enter(work, session, before, -1)
    hold(work, session, after)


def settle(work: UnitOfWork, settlement: Settlement, periods: list[BudgetPeriod]) -> None:
    """Put a call's cost in place of its hold or estimate. Doing so twice changes nothing."""
    if settlement.added_periods:
        for period in periods:  # before the call is read, as a new tally adopts calls in flight
            work.open_period(period)
    call, before = settlement.call, work.call(settlement.call.id)
    is_final = before.state in ("settled", "void") if before else call.state == "void"
    if is_final:
        return
    session = work.open_session(settlement.session_name, settlement.caller)
    if before is not None:
        if before.state == "provisional":
            before = _with_later_budgets(work, session, before, periods)
        _enter(work, session, before, -1)
        call = replace(call, session_id=session.id, periods=before.periods, phase=before.phase)
        undelivered = call.state == "void" or not call.status or settlement.failed
        if undelivered and before.action == "final_answer" and before.reason != "loop":
            _reopen(session, before)
    else:
        call = replace(call, session_id=session.id)
        session.account.started_at = session.account.started_at or call.started_at
    if settlement.added_periods or settlement.dropped_periods:
        period_ids = dict.fromkeys([*call.period_ids, *settlement.added_periods])
        call.periods = "\n".join(p for p in period_ids if p not in settlement.dropped_periods)
    _enter(work, session, call, +1)
    _update_health(work, session, settlement)
    if settlement.flagged:
        work.emit(UsageFlagged(text=settlement.flagged, session=session.id, call_id=call.id))
    if before is not None and before.state == "provisional":
        _cancel_write_off(work, session, before, periods)
    for note in settlement.notes:
        if note not in work.notes(session):
            work.add_note(session, note)
    work.put_call(call)
    work.add_links(settlement.links)
    work.emit(charge_event(call, before if before and before.state != "held" else None))
    for period in periods:
        if period.id in call.period_ids:
            announce_use(work, period)


def charge_event(call: Call, estimate: Call | None) -> CallCharged:
    """The event for a call's cost. `estimate` is the earlier charge that it replaces."""
    tokens, cause = {}, ""
    if call.state == "settled":
        cached = call.cache_read_tokens + call.cache_write_tokens
        tokens = {
            "input": max(call.input_tokens - cached, 0),
            "cache_read": call.cache_read_tokens,
            "cache_write": call.cache_write_tokens,
            "output": call.output_tokens,
        }
    first = estimate is None and call.state != "void"
    if first and call.estimated:
        cause = "family_price" if call.state == "settled" else "no_usage"
    return CallCharged(
        call_id=call.id,
        team=call.team,
        model=call.model,
        usd=call.usd - (estimate.usd if estimate else 0),
        tokens=tokens,
        estimated=cause,
        unpriced=first and bool(call.unpriced),
    )


def _update_health(work: UnitOfWork, session: Session, settlement: Settlement) -> None:
    """Keep what a call's end shows of the provider, and of its thread's loop."""
    call = settlement.call
    session.updated_at = session.last_call_at = work.now
    for account in accounts(session, call.phase):
        account.worked = account.used("timeout", work.now)
    if settlement.provider_failed:
        session.provider_errors += 1
        session.provider_status = call.status
    elif call.state == "settled":
        session.provider_errors = session.provider_status = 0
    if settlement.answered and session.loops:
        close_loop(work, session, call)


def close_loop(work: UnitOfWork, session: Session, call: Call) -> None:
    """Record that a call's thread has left the loop that it was noted for, if it was."""
    loop = session.loops.get(call.thread)
    if loop is not None and not loop.stopped:
        del session.loops[call.thread]
        work.emit(
            LoopRecovered(
                text="The agent left the loop.",
                session=session.id,
                reason="loop",
                thread=call.thread,
                call_id=call.id,
                detector=loop.detector,
            )
        )


def add_adjustment(work: UnitOfWork, session: Session, entry: Call) -> None:
    """Enter a person's correction, which counts like a call in every sum but that of turns."""
    hold(work, session, entry)
    work.emit(CallCharged(call_id=entry.id, team=entry.team, model=entry.model, usd=entry.usd))


def write_off_id(call_id: str) -> str:
    return call_id + "w"


def _with_later_budgets(
    work: UnitOfWork, session: Session, charged: Call, periods: list[BudgetPeriod]
) -> Call:
    """Return a charge that is about to be taken back, listing every period that has counted it.

    A budget that was added after the charge began from a sum that includes it.
    """
    caller, period_ids = session.caller, list(charged.period_ids)
    for period in periods:
        covers_it = period.budget.covers(caller.team, caller.key_id, caller.name, charged.model)
        if covers_it and period.id not in period_ids:
            work.open_period(period)
            period_ids.append(period.id)
    return replace(charged, periods="\n".join(period_ids))


def _cancel_write_off(
    work: UnitOfWork, session: Session, estimate: Call, periods: list[BudgetPeriod]
) -> None:
    """Void the write-off of an estimate that usage has replaced."""
    entry = work.call(write_off_id(estimate.id))
    if entry is not None and entry.state == "settled":
        _enter(work, session, _with_later_budgets(work, session, entry, periods), -1)
        work.put_call(replace(entry, state="void", usd=0, input_tokens=0, output_tokens=0))
        work.emit(CallCharged(call_id=entry.id, team=entry.team, model=entry.model, usd=-entry.usd))


def _reopen(session: Session, call: Call) -> None:
    """No final answer came, so the client's retry may still have it."""
    for account in accounts(session, call.phase):
        if account.ended_by == call.reason:
            account.ended_by = None


def charge_abandoned(work: UnitOfWork, call_id: str, periods: list[BudgetPeriod]) -> bool:
    """Charge a dead replica's hold, less its margin."""
    call = work.call(call_id)
    session = work.session(call.session_id) if call else None
    if call is None or session is None or call.state != "held":
        return False
    estimate = replace(call, state="provisional", estimated=1, ended_at=work.now)
    estimate.usd -= call.margin_usd
    estimate.input_tokens -= call.margin_tokens
    settle(work, Settlement(estimate, session.name, session.caller), periods)
    text = "A call was in flight when its LoopGuard ended; charged as up to "
    text += f"{format_usd(estimate.usd)}."
    work.emit(
        HoldCharged(
            text=text, session=session.id, reason="crash", thread=call.thread, call_id=call.id
        )
    )
    return True


def limits(period: BudgetPeriod, tally: PeriodTally) -> tuple[int | None, int | None]:
    """A budget's caps for this period, with what was granted: nanodollars and tokens."""
    usd, tokens = period.budget.usd_cap, period.budget.max_tokens
    return (
        None if usd is None else usd + tally.granted_usd,
        None if tokens is None else tokens + tally.granted_tokens,
    )


def announce_use(work: UnitOfWork, period: BudgetPeriod, *, refusing: bool = False) -> None:
    """Announce each percentage once a period. The row's lock makes it once among all replicas."""
    tally = work.open_period(period)
    usd, tokens = limits(period, tally)
    usd_share, token_share = _percent(tally.usd, usd), _percent(tally.tokens, tokens)
    share = max(usd_share, token_share)
    if share < ALERT_PERCENTAGES[0]:
        return
    due = [percent for percent in ALERT_PERCENTAGES if percent <= share]
    # A ceiling is never quite reached. It is used up when it starts to refuse calls.
    if refusing and share < 100:
        due.append(100)
    for percent in due:
        if percent <= tally.alerted:
            continue
        tally.alerted = percent
        figures = f"{tally.tokens:,} of {tokens or 0:,} tokens"
        if usd_share >= token_share:
            figures = f"{format_usd(tally.usd)} of {format_usd(usd or 0)}"
        name = period.budget.name
        text = f"Budget {name} has reached {percent}%: {figures}."
        if share < percent:
            text = f"Budget {name} counts as 100% used, since it now refuses calls: {figures}."
        resets_at = datetime.fromtimestamp(period.end, UTC).isoformat() if period.end else None
        work.emit(
            BudgetReached(
                text=text,
                reason="budget",
                budget=name,
                team=period.budget.team,
                percent=percent,
                usd=tally.usd / NANO,
                max_usd=None if usd is None else usd / NANO,
                tokens=tally.tokens,
                max_tokens=tokens,
                resets_at=resets_at,
            )
        )


def _percent(used: int, cap: int | None) -> int:
    """Return the share of a cap that is used, or -1 if there is no cap."""
    if cap is None:
        return -1
    return used * 100 // cap if cap else 100

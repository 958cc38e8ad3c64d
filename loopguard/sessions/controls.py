"""What a person can do. Each is a ledger operation: recorded, and seen by every replica."""

from loopguard.sessions import messages
from loopguard.spend.budgets import BudgetPeriod
from loopguard.spend.caps import Caps, show
from loopguard.store import approvals
from loopguard.store.records import Approval, Call, Session
from loopguard.store.unit_of_work import UnitOfWork
from loopguard.text import clean
from loopguard.units import NANO

SILENCE = "nobody approved it in time"
STOPPED = "a person stopped the session"
MAX_STEER_CHARACTERS = 4_000
_MAX_STEERS = 20
_KEPT_FOR_PAUSED_SECONDS = 30  # its client may have hung up, and be about to retry


class NotFound(Exception):
    pass


class NotPossible(Exception):
    pass


def _session(work: UnitOfWork, session_id: str) -> Session:
    session = work.session(clean(session_id))
    if session is None:
        raise NotFound(f"There is no session {clean(session_id)!r}. See: loopguard sessions")
    session.updated_at = work.now
    return session


def _stop_waiting(work: UnitOfWork, session: Session) -> None:
    """Time spent waiting for a person does not count toward a timeout."""
    if (
        session.waiting_since
        and session.state != "paused"
        and session.ordered == "active"
        and not approvals.pending(work.connection, session.id)
    ):
        for account in (session.account, *session.phases.values()):
            if account.started_at:
                account.waited += max(work.now - max(session.waiting_since, account.started_at), 0)
        session.waiting_since = 0


def _is_paused_by_a_loop(session: Session) -> bool:
    return session.state == "paused" and session.ordered == "active"


def end_loop_pause(work: UnitOfWork, session: Session) -> None:
    """A loop's pause waits for a person, and their message clears the loop."""
    if _is_paused_by_a_loop(session):
        session.state, session.reason, session.message = "active", "", ""
        _stop_waiting(work, session)


def pause(work: UnitOfWork, session_id: str) -> Session:
    session = _session(work, session_id)
    session.ordered = session.state = "paused"
    session.reason = "operator"
    session.message = (
        f"A person paused this session. To go on: {messages.resume_command(session.id)}"
    )
    session.waiting_since = session.waiting_since or work.now
    work.record("pause", session.id, session.message, "operator")
    return session


def stop(work: UnitOfWork, session_id: str) -> Session:
    session = _session(work, session_id)
    already = session.ordered == "stopped"
    for approval in approvals.pending(work.connection, session.id):
        deny(work, approval.id, STOPPED)
    session.ordered = session.state = "stopped"
    session.reason, session.message = "operator", messages.operator_stopped(session.id)
    session.waiting_since = session.waiting_since or work.now
    work.record("stop", session.id, session.message, "operator")
    if not already:
        text, team = f"Session {session.id}: {session.message}", session.caller.team
        usd = session.account.usd / NANO
        work.announce(
            "session_stopped", text, session=session.id, team=team, reason="operator", usd=usd
        )
    return session


def resume(work: UnitOfWork, session_id: str, caps: Caps | None = None, phase: str = "") -> Session:
    """Lift a stop or pause, take any loop as no loop, and raise caps. Spend stays as it is."""
    session = _session(work, session_id)
    if phase and phase not in session.phases:
        raise NotFound(f"Session {session.id} has no phase {clean(phase)!r}.")
    (session.phases[phase] if phase else session.account).raise_caps(caps or {})
    if caps:
        session.thinking = 0
    session.resumes += 1
    session.ordered = "active"
    ended = session.account.ended_by
    cap = session.account.caps(session.caps).get(ended) if ended else None
    if ended and cap is not None and cap <= session.account.ended_at_cap:
        reached = messages.Reached(ended, cap, session.account.used(ended, work.now))
        session.state, session.reason = "stopped", ended
        session.message = messages.cap_reached(session.id, reached)
    else:
        session.state, session.reason, session.message, session.reported = "active", "", "", ""
    _stop_waiting(work, session)
    raised = ", ".join(f"{name} {show(name, cap)}" for name, cap in (caps or {}).items())
    work.record(
        "resume",
        session.id,
        f"A person resumed it{', with ' + raised if raised else ''}.",
        "operator",
    )
    return session


def steer(work: UnitOfWork, session_id: str, text: str) -> Session:
    """Queue a message for the agent's next turn."""
    session = _session(work, session_id)
    text = text.strip().encode(errors="replace").decode()
    if not text or len(text) > MAX_STEER_CHARACTERS:
        raise NotPossible(f"A message needs 1 to {MAX_STEER_CHARACTERS:,} characters.")
    if len(session.steers) >= _MAX_STEERS:
        raise NotPossible(f"{_MAX_STEERS} messages are waiting for the agent's next turn already.")
    session.steers = [*session.steers, text]
    if _is_paused_by_a_loop(session):
        session.steers_kept_until = work.now + _KEPT_FOR_PAUSED_SECONDS
    end_loop_pause(work, session)
    work.record("steer", session.id, "A person sent a message for the next turn.", "operator")
    return session


def _pending(work: UnitOfWork, approval_id: str) -> tuple[Approval, Session]:
    approval = approvals.find(work.connection, clean(approval_id))
    if approval is None:
        raise NotFound(f"There is no approval {clean(approval_id)!r}. See: loopguard approvals")
    session = _session(work, approval.session_id)
    approval = approvals.find(work.connection, approval.id) or approval  # now under the lock
    if approval.state != "pending":
        raise NotPossible(f"That call has been {approval.state} already.")
    return approval, session


def approve(work: UnitOfWork, approval_id: str, following: int = 0) -> Approval:
    """`following`: how many more calls that match the same rule may pass unasked."""
    approval, session = _pending(work, approval_id)
    if approval.expires_at < work.now:
        raise NotPossible("That call waited too long, and is denied.")
    approval.state = "approved"
    approvals.close(work.connection, approval, work.now)
    for rule in approval.rule.split("\n"):
        session.asked_at_turn[rule] = session.account.turns
        if following:
            session.passes[rule] = following
    _stop_waiting(work, session)
    more = f", and the next {following}" if following else ""
    work.record("approve", session.id, f"A person approved {approval.preview}{more}.", "operator")
    return approval


def deny(work: UnitOfWork, approval_id: str, reason: str = "", by: str = "operator") -> Approval:
    approval, session = _pending(work, approval_id)
    approval.state, approval.reason = "denied", clean(reason.strip(), 1_000)
    approvals.close(work.connection, approval, work.now)
    _stop_waiting(work, session)
    record_denial(work, session, approval.preview, approval.reason, by)
    return approval


def expire(work: UnitOfWork, approval_id: str) -> Approval | None:
    """Silence denies. Gives the approval as it now stands, whoever decided it."""
    try:
        return deny(work, approval_id, SILENCE, "silence")
    except (NotFound, NotPossible):
        return approvals.find(work.connection, approval_id)


def record_denial(
    work: UnitOfWork, session: Session, preview: str, reason: str, by: str, call: Call | None = None
) -> None:
    text = f"Denied {preview}" + (f": {reason}" if reason else ".")
    if session.state == "active":
        session.reason, session.message = "denied", text
    work.record("deny", session.id, text, by, call, denied=preview, why=reason)


def named_period(spans: list[BudgetPeriod], name: str) -> BudgetPeriod:
    for span in spans:
        if span.budget.name.casefold() == name.strip().casefold():
            return span
    known = ", ".join(span.budget.name for span in spans) or "none"
    raise NotFound(f"There is no budget {clean(name)!r}. The budgets are: {known}.")


def grant(work: UnitOfWork, span: BudgetPeriod, usd: int = 0, tokens: int = 0) -> None:
    """Add to a budget for its current period only."""
    budget = span.budget
    if not usd and not tokens:
        raise NotPossible("Say how much to grant, in dollars or tokens.")
    if (usd and budget.max_usd is None) or (tokens and budget.max_tokens is None):
        unit = "dollars" if usd and budget.max_usd is None else "tokens"
        raise NotPossible(f"The budget {budget.name} has no cap in {unit} to add to.")
    period = work.open_period(span)
    period.granted_usd += usd
    period.granted_tokens += tokens
    amounts = [show("max_usd", usd)] * bool(usd) + [show("max_tokens", tokens)] * bool(tokens)
    text = f"A person granted the budget {budget.name} {' and '.join(amounts)} more."
    work.record("grant", "", text, "operator", budget=budget.name)

"""What a person can do. Each is a ledger operation: recorded, and seen by every replica."""

from loopguard import events
from loopguard.errors import NotFound as NotFound
from loopguard.errors import NotPossible as NotPossible
from loopguard.sessions import messages, state
from loopguard.sessions.state import Trigger
from loopguard.spend.budgets import BudgetPeriod
from loopguard.spend.caps import Caps, CapUsage, show
from loopguard.store import approvals
from loopguard.store.records import Approval, Call, Session
from loopguard.store.unit_of_work import UnitOfWork
from loopguard.text import clean

SILENCE = "nobody approved it in time"
STOPPED = "a person stopped the session"
MAX_STEER_CHARACTERS = 4_000
_MAX_STEERS = 20
_KEPT_FOR_PAUSED_SECONDS = 30  # its client may have hung up, and be about to retry


def find(work: UnitOfWork, session_id: str) -> Session:
    """Lock a session. Raises `NotFound`."""
    session = work.session(clean(session_id))
    if session is None:
        raise NotFound(f"There is no session {clean(session_id)!r}. See: loopguard sessions")
    return session


def existing(work: UnitOfWork, session_id: str) -> Session:
    """Lock a session, and mark it as changed. Raises `NotFound`."""
    session = find(work, session_id)
    session.updated_at = work.now
    return session


def pause(work: UnitOfWork, session_id: str) -> Session:
    session = existing(work, session_id)
    text = messages.halted_by_person(session, "paused")
    session.passes = {}
    state.transition(work, session, Trigger.PAUSE, "operator", text)
    work.emit(events.SessionPaused(text=text, session=session.id, reason="operator"))
    return session


def stop(work: UnitOfWork, session_id: str) -> Session:
    session = existing(work, session_id)
    for approval in approvals.pending(work.connection, session.id):
        deny(work, approval.id, STOPPED)
    text = messages.halted_by_person(session)
    session.passes = {}
    state.transition(work, session, Trigger.STOP, "operator", text, alert=True)
    work.emit(events.SessionStopped(text=text, session=session.id, reason="operator"))
    return session


def resume(work: UnitOfWork, session_id: str, caps: Caps | None = None, phase: str = "") -> Session:
    """Lift a stop or pause, take any loop as no loop, and raise caps. Spend stays as it is."""
    session = existing(work, session_id)
    if phase and phase not in session.phases:
        raise NotFound(f"Session {session.id} has no phase {clean(phase)!r}.")
    _raise_caps(session, caps or {}, phase, session.waiting_since or work.now)
    exempt = exemptions(session, caps or {})
    if session.state != "active":
        session.passes = {}
    session.loops = {}
    session.resumes += 1
    state.transition(work, session, Trigger.RESUME)
    account = session.account
    cap = account.caps(session.caps).get(account.ended_by) if account.ended_by else None
    if account.ended_by and cap is not None and cap <= account.ended_at_cap:
        reached = CapUsage(account.ended_by, cap, account.used(account.ended_by, work.now))
        message = messages.cap_reached(session, reached)
        state.transition(work, session, Trigger.POLICY_STOPPED, reached.name, message)
    else:
        session.reported = ""
    raised = ", ".join(f"a cap of {show(name, cap)}" for name, cap in (caps or {}).items())
    text = f"A person resumed it, with {raised}." if raised else "A person resumed it."
    no_loop = exempt is not None
    work.emit(
        events.SessionResumed(
            text="A person said that it was no loop, and resumed it." if no_loop else text,
            session=session.id,
            reason="operator",
            no_loop=no_loop or None,
            exempt=exempt,
        )
    )
    return session


def exemptions(session: Session, caps: Caps) -> list[str] | None:
    """If a resume with these caps means "no loop", the settings that would exempt its loops.

    None if it has another purpose: to raise a cap, or to lift a halt that no loop caused.
    """
    halted_otherwise = session.state != "active" and session.reason != "loop"
    if caps or halted_otherwise or not (session.loops or session.reason == "loop"):
        return None
    lines = dict.fromkeys(loop.exempt for loop in session.loops.values() if loop.exempt)
    return [f"[loops]\n{line}" for line in lines]


def _raise_caps(session: Session, caps: Caps, phase: str, now: float) -> None:
    account = session.account_of(phase)
    for name, cap in caps.items():
        usage = CapUsage(name, cap, account.used(name, now))
        if usage.used > cap:
            raise NotPossible(
                f"{show(name, usage.used)} has been used already, so a {usage.subject} cap of "
                f"{show(name, cap)} would not let it go on. Give the new total, not the amount to "
                "add. Nothing was changed."
            )
    account.raise_caps(caps)


def steer(work: UnitOfWork, session_id: str, text: str) -> Session:
    """Queue a message for the agent's next turn."""
    session = existing(work, session_id)
    text = text.strip().encode(errors="replace").decode()
    if not text or len(text) > MAX_STEER_CHARACTERS:
        raise NotPossible(f"A message needs 1 to {MAX_STEER_CHARACTERS:,} characters.")
    if len(session.steers) >= _MAX_STEERS:
        raise NotPossible(f"{_MAX_STEERS} messages are waiting for the agent's next turn already.")
    session.steers = [*session.steers, text]
    # The message clears the loop of the thread that gets it: the paused one, or the next to call.
    paused = session.paused_thread if session.state == "paused" else None
    session.loops = {
        thread: loop for thread, loop in session.loops.items() if loop.stopped and thread != paused
    }
    if state.transition(work, session, Trigger.LOOP_CLEARED):
        session.steers_kept_until = work.now + _KEPT_FOR_PAUSED_SECONDS
    report = "A person sent a message for the next turn."
    work.emit(events.MessageQueued(text=report, session=session.id, reason="operator"))
    return session


def rename(work: UnitOfWork, session_id: str, title: str) -> Session:
    """Give a session a name for people. An empty one takes it away."""
    session = existing(work, session_id)
    session.title = clean(title.strip(), 80)
    text = f"A person named it {session.title}." if session.title else "A person removed its name."
    work.emit(events.SessionRenamed(text=text, session=session.id, reason="operator"))
    return session


def revoke_passes(work: UnitOfWork, session_id: str) -> Session:
    """Take back what was approved in advance."""
    session = existing(work, session_id)
    if left := sum(session.passes.values()):
        text = f"A person took back {left:,} {'pass' if left == 1 else 'passes'}."
        work.emit(events.PassesRevoked(text=text, session=session.id, reason="operator"))
    session.passes = {}
    return session


def _pending(work: UnitOfWork, approval_id: str) -> tuple[Approval, Session]:
    approval = approvals.find(work.connection, clean(approval_id))
    if approval is None:
        raise NotFound(f"There is no approval {clean(approval_id)!r}. See: loopguard approvals")
    session = existing(work, approval.session_id)
    approval = approvals.find(work.connection, approval.id) or approval  # now under the lock
    if approval.state != "pending":
        raise NotPossible(f"That call has been {approval.state} already.")
    return approval, session


def approve(work: UnitOfWork, approval_id: str, following: int = 0) -> Approval:
    """Approve a call, and let `following` more that match its rules pass unasked."""
    approval, session = _pending(work, approval_id)
    if approval.expires_at < work.now:
        raise NotPossible("That call waited too long, and is denied.")
    approval.state = "approved"
    approvals.close(work.connection, approval, work.now)
    for rule in approval.rule.split("\n"):
        session.asked_at_turn[rule] = session.account.turns
        if following:
            session.passes[rule] = following
    state.update_clock(work, session)
    more = f", and the next {following}" if following else ""
    text = f"A person approved {approval.preview}{more}."
    work.emit(events.ToolCallApproved(text=text, session=session.id, reason="operator"))
    return approval


def deny(work: UnitOfWork, approval_id: str, reason: str = "", by: str = "operator") -> Approval:
    approval, session = _pending(work, approval_id)
    approval.state, approval.reason = "denied", clean(reason.strip(), 1_000)
    approvals.close(work.connection, approval, work.now)
    state.update_clock(work, session)
    record_denial(work, session, approval.preview, approval.reason, by)
    return approval


def expire(work: UnitOfWork, approval_id: str) -> Approval | None:
    """Deny a call that nobody approved in time. Return the approval, whoever decided it."""
    try:
        return deny(work, approval_id, SILENCE, "silence")
    except (NotFound, NotPossible):
        return approvals.find(work.connection, approval_id)


def record_denial(
    work: UnitOfWork, session: Session, preview: str, reason: str, by: str, call: Call | None = None
) -> None:
    """Record a denial. It ends all passes, or the call could come back and pass unasked."""
    session.passes = {}
    text = f"Denied {preview}" + (f": {reason}" if reason else ".")
    if session.state == "active":
        state.explain(session, "denied", text)
    thread, call_id = (call.thread, call.id) if call else ("", "")
    work.emit(
        events.ToolCallDenied(
            text=text,
            session=session.id,
            reason=by,
            thread=thread,
            call_id=call_id,
            denied=preview,
            why=reason,
        )
    )


def grant(work: UnitOfWork, period: BudgetPeriod, usd: int = 0, tokens: int = 0) -> str:
    """Add to a budget for its current period only. Returns the amounts in words."""
    budget = period.budget
    if not usd and not tokens:
        raise NotPossible("Say how much to grant, in dollars or tokens.")
    if (usd and budget.max_usd is None) or (tokens and budget.max_tokens is None):
        unit = "dollars" if usd and budget.max_usd is None else "tokens"
        raise NotPossible(f"The budget {budget.name} has no cap in {unit} to add to.")
    tally = work.open_period(period)
    tally.granted_usd += usd
    tally.granted_tokens += tokens
    granted: Caps = {"max_usd": usd, "max_tokens": tokens}
    amounts = " and ".join(show(name, amount) for name, amount in granted.items() if amount)
    text = f"A person granted the budget {budget.name} {amounts} more."
    work.emit(events.BudgetGranted(text=text, reason="operator", budget=budget.name))
    return amounts

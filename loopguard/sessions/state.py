"""The states of a session, and the only code that changes them.

Invariants:

- A person's pause or stop holds for every thread, and only a person lifts it.
- A policy's stop only describes the latest call. The next call is judged afresh.
- A loop's pause outlasts other threads' calls, since its own thread is still waiting.
- The `timeout` clock stands still exactly while the session waits for a person.
"""

from enum import Enum

from loopguard.events import SessionHalted
from loopguard.store.records import Session
from loopguard.store.unit_of_work import UnitOfWork
from loopguard.units import NANO


class State(Enum):
    """Each value is the stored pair of `Session.state` and `Session.ordered`."""

    ACTIVE = ("active", "active")
    STOPPED_BY_POLICY = ("stopped", "active")
    PAUSED_BY_LOOP = ("paused", "active")
    PAUSED_BY_PERSON = ("paused", "paused")
    STOPPED_BY_PERSON = ("stopped", "stopped")


class Trigger(Enum):
    CALL_FORWARDED = "a turn is forwarded"
    POLICY_STOPPED = "a loop, cap or budget ends a turn"
    LOOP_PAUSED = "a loop is paused"
    LOOP_CLEARED = "the paused thread gets a message, or goes on"
    PAUSE = "a person pauses it"
    STOP = "a person stops it"
    RESUME = "a person resumes it"


_NOT_ORDERED = (State.ACTIVE, State.STOPPED_BY_POLICY, State.PAUSED_BY_LOOP)
_WAITS_FOR_PERSON = (State.PAUSED_BY_LOOP, State.PAUSED_BY_PERSON, State.STOPPED_BY_PERSON)

# For each trigger: the states in which it applies, and the next state. In others it does nothing.
TRANSITIONS: dict[Trigger, tuple[tuple[State, ...], State]] = {
    Trigger.CALL_FORWARDED: ((State.ACTIVE, State.STOPPED_BY_POLICY), State.ACTIVE),
    Trigger.POLICY_STOPPED: (_NOT_ORDERED, State.STOPPED_BY_POLICY),
    Trigger.LOOP_PAUSED: ((State.ACTIVE, State.STOPPED_BY_POLICY), State.PAUSED_BY_LOOP),
    Trigger.LOOP_CLEARED: ((State.PAUSED_BY_LOOP,), State.ACTIVE),
    Trigger.PAUSE: (tuple(State), State.PAUSED_BY_PERSON),
    Trigger.STOP: (tuple(State), State.STOPPED_BY_PERSON),
    Trigger.RESUME: (tuple(State), State.ACTIVE),
}
_STATES = {state.value: state for state in State}


def state_of(session: Session) -> State:
    return _STATES[session.state, session.ordered]


def transition(
    work: UnitOfWork,
    session: Session,
    trigger: Trigger,
    reason: str = "",
    message: str = "",
    *,
    alert: bool = False,
) -> bool:
    """Apply a trigger, and return whether it applied in the session's state.

    With `alert`, a change of state or of reason is reported as a new stop or pause.
    """
    applies_in, after = TRANSITIONS[trigger]
    before = state_of(session)
    if before not in applies_in:
        return False
    if alert and (before, session.reason) != (after, reason):
        session.stops += 1
        work.emit(
            SessionHalted(
                session=session.id,
                team=session.caller.team,
                state=after.value[0],
                reason=reason,
                message=message,
                usd=session.account.usd / NANO,
            )
        )
    session.state, session.ordered = after.value
    session.reason, session.message = reason, message
    if after is not before:
        update_clock(work, session)
    return True


def explain(session: Session, reason: str, message: str) -> None:
    """Say what the latest call met, where that changes no state."""
    session.reason, session.message = reason, message


def update_clock(work: UnitOfWork, session: Session, *, asking: bool = False) -> None:
    """Stop or restart the `timeout` clock. `asking`: an approval has just been requested."""
    if asking or state_of(session) in _WAITS_FOR_PERSON:
        session.waiting_since = session.waiting_since or work.now
    elif session.waiting_since and not work.has_pending_approvals(session):
        for account in (session.account, *session.phases.values()):
            if account.started_at:
                account.waited += max(work.now - max(session.waiting_since, account.started_at), 0)
        session.waiting_since = 0

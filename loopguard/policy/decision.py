"""What a policy returns: forward the call, respond to it, reject it, or make it wait."""

from collections.abc import Callable
from typing import Any, Literal

import msgspec

from loopguard.loops import Finding, LoopTracker
from loopguard.policy.call import PreparedCall, Snapshot
from loopguard.spend.budgets import BudgetPeriod
from loopguard.spend.caps import CapUsage
from loopguard.spend.rates import round_up
from loopguard.wire.notes import Note, NoteKind


class Stop(msgspec.Struct, frozen=True):
    """Why a call does not go on as the agent asked."""

    reason: str  # goes in `x-loopguard-reason`
    message: str  # for the person
    summary: str = ""  # what was done, in the past tense, for "Would have ..." under --observe
    halts: bool = True  # the session is shown as stopped; otherwise a smaller call may pass
    repeated: bool = False  # this stop has been reported for this thread already
    cap: CapUsage | None = None  # the cap that has ended the session or phase
    budget: BudgetPeriod | None = None  # the budget that refused the call
    needed: tuple[int, int] = (0, 0)  # of that budget, in nanodollars or in tokens


class DueNote(msgspec.Struct, frozen=True):
    """A note that a policy wants to add to the request."""

    kind: NoteKind
    text: str
    reason: str = ""
    summary: str = ""  # as in `Stop`; a note without one is left out of the timeline
    cap: CapUsage | None = None  # the cap that it warns of


class Hold(msgspec.Struct, frozen=True):
    """What is reserved for a call. Money is in nanodollars."""

    input_usd: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    reserved_tokens: int = 0  # more output, kept for a tool call that must not be cut
    max_output_tokens: int = 0  # all that it may write, which a rolling hold can grow to
    output_rate: int = 0  # for a million tokens
    # The part of the input that is above its likely cost.
    margin_usd: int = 0
    margin_tokens: int = 0

    @property
    def usd(self) -> int:
        return self.input_usd + round_up(
            (self.output_tokens + self.reserved_tokens) * self.output_rate
        )

    @property
    def whole_usd(self) -> int:
        return self.input_usd + round_up(self.max_output_tokens * self.output_rate)


NO_HOLD = Hold()


class Decision(msgspec.Struct, frozen=True, kw_only=True):
    """What every decision carries. `guard.writer.apply` writes it to the ledger."""

    tracker: LoopTracker  # the thread's loop state after this call
    cleared: bool = False  # a person has cleared the thread's loop
    thread_stopped: bool = False  # the thread has been given its stop, now or earlier
    capped: bool = False  # a cap or a budget applies, so it cannot go without the ledger
    stop: Stop | None = None
    stores_turn: bool = False  # it is not forwarded, but later requests must find its turn

    @property
    def finding(self) -> Finding | None:
        return self.tracker.finding


class Respond(Decision, frozen=True, kw_only=True):
    """Reply with the stop's message, in the model's place."""

    stop: Stop


class Reject(Decision, frozen=True, kw_only=True):
    stop: Stop
    status: int = 402
    retry_after: int = 0  # seconds


class Resend(Decision, frozen=True, kw_only=True):
    """Have the client send its whole conversation, which the policies then decide on."""


class Wait(Decision, frozen=True, kw_only=True):
    """Decide again once other calls have ended, a person has acted, or the tokens are counted."""

    on: Literal["capacity", "person", "count"]
    budget: BudgetPeriod | None = None  # the one that lacks capacity; None for the session's caps
    shortfall: tuple[int, int] = (0, 0)  # nanodollars and tokens that have to come free


class Forward(Decision, frozen=True, kw_only=True):
    """Send the call. If `stop` is set, it goes without tools, for a final answer."""

    hold: Hold = NO_HOLD
    limit: int | None = None  # a lower output limit
    thinking: int | None = None  # a lower thinking budget
    lowered_by: str = ""  # why they were lowered, as a clause that begins "to stay under"
    at_risk: bool = False  # its caps may run out before its stream ends
    due: tuple[DueNote, ...] = ()
    observed: tuple[Stop | DueNote, ...] = ()  # what --observe has kept from happening
    placed: list[tuple[int, Note]] = []  # every note that goes into the request
    added: tuple[tuple[DueNote, Note], ...] = ()  # those that are new
    withdrawn: tuple[Note, ...] = ()

    def respond(self, stop: Stop, *, stores_turn: bool = False) -> Respond:
        return Respond(stop=stop, stores_turn=stores_turn, **self._carried())

    def reject(self, stop: Stop, status: int = 402, *, stores_turn: bool = False) -> Reject:
        return Reject(stop=stop, status=status, stores_turn=stores_turn, **self._carried())

    def wait(self, on: Literal["capacity", "person", "count"], **details: Any) -> Wait:
        return Wait(on=on, **details, **self._carried())

    def _carried(self) -> dict[str, Any]:
        names = ("tracker", "cleared", "thread_stopped", "capped")
        return {name: getattr(self, name) for name in names}


# A policy takes what the policies before it have decided, and changes nothing.
Policy = Callable[[PreparedCall, Snapshot, Forward], Decision]


def action_of(decision: Decision) -> tuple[str, str]:
    """The action and its reason, as the ledger and the reply's headers give them."""
    reason = decision.stop.reason if decision.stop else ""
    if isinstance(decision, Resend):
        return "reject", "resend"
    if not isinstance(decision, Forward):
        return "reply" if isinstance(decision, Respond) else "reject", reason
    if decision.stop:
        return "final_answer", reason
    return ("note", decision.due[0].reason) if decision.due else ("allow", "")

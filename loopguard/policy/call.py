"""What a policy decides on: the call, and the ledger as its transaction sees it."""

from typing import Literal

import msgspec

from loopguard.config import Settings
from loopguard.sessions.lineage import Lineage
from loopguard.sessions.loop_state import LoopState
from loopguard.spend.bound import CostBound
from loopguard.spend.budgets import BudgetPeriod
from loopguard.spend.caps import NO_REQUESTED_CAPS, RequestedCaps
from loopguard.spend.limits import Limits, Window
from loopguard.store.records import Call, Caller, PeriodTally, Session
from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.clients import ClientInfo
from loopguard.wire.notes import Note
from loopguard.wire.request import Request

# What LoopGuard can change in a request. "limit" includes a lower thinking budget.
Edit = Literal["usage", "limit", "notes", "old_notes", "final"]


class PreparedCall(msgspec.Struct, frozen=True, kw_only=True):
    """All that is known of a call before the ledger is opened."""

    row: Call
    settings: Settings
    caller: Caller
    client: ClientInfo
    lineage: Lineage
    loop_state: LoopState
    periods: list[BudgetPeriod]  # of the budgets that cover it
    limits: tuple[Limits, ...] = ()  # of its key and its team
    path: str = ""
    requested: RequestedCaps = NO_REQUESTED_CAPS
    request: Request | None = None  # None on a route that cannot be metered
    bound: CostBound | None = None
    inherited: list[Note] = []  # from the session that this one forks
    counted: bool = False  # the provider has been asked for its token count
    rolls: bool = False  # its hold grows with its stream
    top_rate: int = 0  # the most tokens a second that its provider writes
    impatient: bool = False  # it has waited so long that a lower limit is better than a refusal
    refused: frozenset[Edit] = frozenset()  # the edits that its host has refused

    @property
    def has_tools(self) -> bool:
        return self.request is not None and self.request.has_tools

    @property
    def is_free(self) -> bool:
        return self.bound is not None and self.bound.price is not None and self.bound.price.free

    @property
    def is_conversation(self) -> bool:
        return self.request is not None and isinstance(self.request.api, ConversationApi)

    @property
    def can_give_final_answer(self) -> bool:
        """Whether the model can be made to answer this request without calling a tool."""
        if self.request is None or not self.is_conversation or "final" in self.refused:
            return False
        return self.request.can_disable_tools or not self.has_tools


class RateUsage(msgspec.Struct, frozen=True):
    limits: Limits
    window: Window
    in_flight: list[float]  # when each call began; only read for `max_parallel`


class Snapshot(msgspec.Struct, frozen=True, kw_only=True):
    """The ledger's rows for one call. Policies only read them."""

    now: float
    session: Session
    phase: str = ""
    side: bool = False  # a title, a summary or an embedding, and not a turn of the agent's work
    budgets: list[tuple[BudgetPeriod, PeriodTally]] = []
    rates: list[RateUsage] = []
    placed: list[tuple[int, Note]] = []  # the stored notes in this request, by their item's index

"""What goes into the decision on one call, and what comes out."""

from dataclasses import dataclass, field
from typing import Literal

from loopguard.config import Settings
from loopguard.guard.routing import RequestedCaps
from loopguard.loops import LoopTracker
from loopguard.sessions.lineage import Lineage
from loopguard.sessions.loop_state import Judgement
from loopguard.sessions.turn_cache import TurnRecord
from loopguard.spend.bound import CostBound
from loopguard.spend.budgets import BudgetPeriod
from loopguard.store.records import Call, Caller, Session
from loopguard.store.unit_of_work import Prefetch
from loopguard.wire.clients import ClientInfo
from loopguard.wire.notes import Note
from loopguard.wire.request import Request

Action = Literal["allow", "note", "final_answer", "reply", "reject", "wait", "pause", "recount"]


@dataclass(slots=True)
class Ask:
    """All that is known of a call before the ledger is opened."""

    call: Call
    settings: Settings
    caller: Caller
    client: ClientInfo
    wishes: RequestedCaps
    lineage: Lineage
    judgement: Judgement
    spans: list[BudgetPeriod]
    path: str
    request: Request | None = None  # stays so on a route that cannot be metered
    bound: CostBound | None = None
    inherited: list[Note] = field(default_factory=list)  # from the session that this one forks
    recounted: bool = False

    @property
    def has_tools(self) -> bool:
        return self.request is not None and self.request.has_tools

    @property
    def prefetch(self) -> Prefetch:
        return Prefetch((self.lineage.session,), (), tuple(span.id for span in self.spans))


@dataclass(slots=True)
class Ruling:
    action: Action
    session: Session
    call: Call
    memo: TurnRecord
    watch: LoopTracker
    reason: str = ""
    message: str = ""  # for the person: a refusal's text, or the line under a final answer
    placed: list[tuple[int, Note]] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)  # all of the session's
    limit: int | None = None
    thinking: int | None = None
    capped: bool = False
    side: bool = False
    recorded: bool = False  # the call is in the ledger

    @property
    def reply_is_step(self) -> bool:
        """Whether the reply itself is its thread's next step, as without tools or history."""
        return self.memo.alone and not self.side and self.action != "final_answer"

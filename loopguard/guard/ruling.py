"""What goes into the decision on one call, and what comes out."""

from dataclasses import dataclass, field
from typing import Literal

from loopguard.config import Settings
from loopguard.guard.judging import Judgement
from loopguard.guard.lineage import Lineage
from loopguard.guard.targets import Wishes
from loopguard.guard.turns import Memo
from loopguard.loops import Watch
from loopguard.spend.bound import Bound
from loopguard.spend.budgets import Span
from loopguard.store.book import Wants
from loopguard.store.records import Call, Caller, Session
from loopguard.wire.clients import Client
from loopguard.wire.notes import Note
from loopguard.wire.request import Request

Action = Literal["allow", "note", "final_answer", "reply", "reject", "wait", "pause", "recount"]


@dataclass(slots=True)
class Ask:
    """All that is known of a call before the ledger is opened."""

    call: Call
    settings: Settings
    caller: Caller
    client: Client
    wishes: Wishes
    lineage: Lineage
    judgement: Judgement
    spans: list[Span]
    path: str
    request: Request | None = None  # stays so on a route that cannot be metered
    bound: Bound | None = None
    inherited: list[Note] = field(default_factory=list)  # from the session that this one forks
    recounted: bool = False

    @property
    def has_tools(self) -> bool:
        return self.request is not None and self.request.has_tools

    @property
    def wants(self) -> Wants:
        return Wants((self.lineage.session,), (), tuple(span.id for span in self.spans))


@dataclass(slots=True)
class Ruling:
    action: Action
    session: Session
    call: Call
    memo: Memo
    watch: Watch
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

"""What LoopGuard reports, and the interface of those who listen.

A `TimelineEvent` is stored in the transaction that causes it, and reaches the sinks after the
commit. The other events only reach the sinks.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import msgspec

from loopguard.config import Settings
from loopguard.wire.clients import ClientInfo
from loopguard.wire.request import Request
from loopguard.wire.response import ResponseSummary


class Alert(NamedTuple):
    """A message for the webhook."""

    event: str
    text: str
    fields: dict[str, Any]


class Event(msgspec.Struct, frozen=True, kw_only=True):
    def alert(self) -> Alert | None:
        """The webhook's message, if this event calls for one."""
        return None


class Sink:
    """Gets every event of its own replica, on the event loop, so it must be quick."""

    # Whether `CallFinished` must carry the request and the reply's text, which costs memory.
    wants_content = False

    def configure(self, settings: Settings) -> None:
        """Take up the settings, at the start and after each reload."""

    def emit(self, event: Event) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Send what is still queued. It is called in a thread, and must give up within seconds."""


class ConfigReloaded(Event, frozen=True, kw_only=True):
    """The config file has changed. Unless `ok`, the old settings stay in force."""

    ok: bool


class CallFinished(Event, frozen=True, kw_only=True):
    """A request to a paid route has been answered, by the provider or by LoopGuard."""

    call_id: str = ""
    session: str = ""
    thread: str = ""
    client: ClientInfo = ClientInfo("")
    side: bool = False
    upstream: str
    model: str
    team: str
    session_is_named: bool = False  # by its caller, and not inferred
    provider: str = ""
    url: str = ""  # the upstream's base URL
    api: str = ""
    key_id: str = ""
    tags: str = ""  # as `spend.tags` encodes them
    stream: bool = False
    max_tokens: int | None = None
    action: str
    reason: str
    status: int  # 0 if the agent hung up first
    started_at: float = 0
    ended_at: float = 0
    traceparent: str = ""
    overhead: float  # seconds from having the request to sending or refusing it, less any wait
    waited: float = 0  # seconds spent waiting for room under a cap
    first_chunk: float | None = None  # seconds from sending the call to its first bytes
    latency: float | None = None  # and to its last
    usd: int = 0
    headers: Mapping[str, str] = {}  # of the provider's response
    error: bytes = b""  # the start of the provider's error response
    broke_off: bool = False  # the provider could not be reached, or its reply was cut
    denied: bool = False  # its tool calls were denied
    summary: ResponseSummary | None = None
    request: Request | None = None  # only if a sink wants content


class CallCharged(Event, frozen=True, kw_only=True):
    """A call's cost, or a person's correction of it, has been committed."""

    call_id: str
    team: str
    model: str
    usd: int  # nanodollars added to the spend; negative if an estimate was too high
    tokens: Mapping[str, int] = {}  # as the provider reported them, by kind
    estimated: str = ""  # the cause, when a call is first charged as an estimate
    unpriced: bool = False


class TimelineEvent(Event, frozen=True, kw_only=True):
    """A line in a session's history. The fields that a subclass adds are stored as its details."""

    kind: ClassVar[str]
    text: str
    session: str = ""
    reason: str = ""
    thread: str = ""
    call_id: str = ""

    def details(self) -> dict[str, Any]:
        names = (n for n in self.__struct_fields__ if n not in TimelineEvent.__struct_fields__)
        return {name: value for name in names if (value := getattr(self, name)) is not None}


class Intervention(TimelineEvent, frozen=True, kw_only=True):
    """Something that a policy did to a call. The fields are set if the cause is a loop."""

    detector: str | None = None
    count: int | None = None
    summary: str | None = None
    evidence: tuple[str, ...] | None = None


class NoteSent(Intervention, frozen=True, kw_only=True):
    kind = "note"
    note: str


class CapWarning(Event, frozen=True, kw_only=True):
    """A session has come near one of its caps."""

    session: str
    team: str
    cap: str
    text: str

    def alert(self) -> Alert:
        fields = {"session": self.session, "team": self.team, "reason": self.cap}
        return Alert("cap_warning", f"Session {self.session}: {self.text}", fields)


class LimitLowered(Intervention, frozen=True, kw_only=True):
    kind = "lowered"
    limit: int
    thinking: int | None


class StreamCut(Intervention, frozen=True, kw_only=True):
    """LoopGuard closed a stream, because its hold could not grow or it repeated itself."""

    kind = "cut"


class EditDropped(TimelineEvent, frozen=True, kw_only=True):
    """A provider refused one of LoopGuard's edits, and the call went on without it."""

    kind = "edit_dropped"


class UsageFlagged(TimelineEvent, frozen=True, kw_only=True):
    """A provider reported usage that its request cannot have had."""

    kind = "flagged"

    def alert(self) -> Alert:
        text = f"Session {self.session}: {self.text}"
        return Alert("usage_flagged", text, {"session": self.session})


class SpendAdjusted(TimelineEvent, frozen=True, kw_only=True):
    kind = "adjust"
    usd: float
    why: str
    by: str


class Observed(Intervention, frozen=True, kw_only=True):
    """What would have been done without `--observe`."""

    kind = "observed"


class FinalAnswerRequested(Intervention, frozen=True, kw_only=True):
    kind = "final_answer"


class CallAnswered(Intervention, frozen=True, kw_only=True):
    """LoopGuard replied in the model's place."""

    kind = "reply"


class CallRejected(Intervention, frozen=True, kw_only=True):
    kind = "reject"


class SessionPaused(Intervention, frozen=True, kw_only=True):
    kind = "pause"


class LoopRecovered(Intervention, frozen=True, kw_only=True):
    """A thread that was noted has left its loop."""

    kind = "recovered"


class SessionHalted(Event, frozen=True, kw_only=True):
    """A session has become stopped or paused. The event that says why is a separate one."""

    session: str
    team: str
    state: str
    reason: str
    message: str
    usd: float

    def alert(self) -> Alert:
        fields = {"session": self.session, "team": self.team, "reason": self.reason}
        text = f"Session {self.session}: {self.message}"
        return Alert(f"session_{self.state}", text, fields | {"usd": self.usd})


class SessionStopped(TimelineEvent, frozen=True, kw_only=True):
    kind = "stop"


class SessionResumed(TimelineEvent, frozen=True, kw_only=True):
    kind = "resume"
    no_loop: bool | None = None  # it lifted a loop's stop
    exempt: list[str] | None = None  # the settings that would exempt that loop


class PassesRevoked(TimelineEvent, frozen=True, kw_only=True):
    kind = "revoke"


class SessionRenamed(TimelineEvent, frozen=True, kw_only=True):
    kind = "rename"


class MessageQueued(TimelineEvent, frozen=True, kw_only=True):
    """A person sent a message for the agent's next turn."""

    kind = "steer"


class ApprovalRequested(TimelineEvent, frozen=True, kw_only=True):
    kind = "ask"
    approval: str
    held: str  # a preview of the tool call
    tool: str
    team: str
    expires_at: float

    def alert(self) -> Alert:
        names = ("session", "team", "approval", "tool", "expires_at")
        fields = {name: getattr(self, name) for name in names}
        return Alert("approval_pending", f"Session {self.session}: {self.text}", fields)


class ToolCallApproved(TimelineEvent, frozen=True, kw_only=True):
    kind = "approve"


class ToolCallDenied(TimelineEvent, frozen=True, kw_only=True):
    kind = "deny"
    denied: str  # a preview of the tool call
    why: str


class CapsTightened(TimelineEvent, frozen=True, kw_only=True):
    """An agent or its wrapper lowered its own caps."""

    kind = "caps"


class GateChecked(TimelineEvent, frozen=True, kw_only=True):
    kind = "gate"
    gate: str
    passed: bool
    phase: str = ""
    name: str | None = None


class RunFinished(TimelineEvent, frozen=True, kw_only=True):
    kind = "run_finished"
    outcome: str
    exit_code: int
    attempts: int
    usd: float
    changed_gate_files: list[str]

    def alert(self) -> Alert:
        fields = {"session": self.session, "reason": self.reason, **self.details()}
        return Alert("run_finished", self.text, fields)


class HoldCharged(TimelineEvent, frozen=True, kw_only=True):
    """A call was in flight when its replica died."""

    kind = "estimate"


class BudgetGranted(TimelineEvent, frozen=True, kw_only=True):
    kind = "grant"
    budget: str


class BudgetReached(TimelineEvent, frozen=True, kw_only=True):
    kind = "budget"
    budget: str
    percent: int
    team: str | None
    usd: float
    max_usd: float | None
    tokens: int
    max_tokens: int | None
    resets_at: str | None

    def alert(self) -> Alert:
        names = ("budget", "team", "percent", "usd", "max_usd", "tokens", "max_tokens", "resets_at")
        return Alert("budget", self.text, {name: getattr(self, name) for name in names})

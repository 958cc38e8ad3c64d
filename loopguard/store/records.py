"""Rows as Python values. Apart from `Session`, each has its table's columns, in order."""

import os
import re
import time
from typing import Any, Literal

import msgspec

from loopguard.spend.caps import Account, Caps
from loopguard.spend.limits import Limits
from loopguard.store.runs import RunRecord

NAME = re.compile(r"[A-Za-z0-9._:-]{1,128}")  # of a session or a phase
MAX_PHASES = 100
ADJUSTMENT = "adjustment"  # the `api` of a row in `calls` that is a person's correction
SessionState = Literal["active", "stopped", "paused"]
# held: in flight; its amounts are the hold.    provisional: an estimate that usage may replace.
# settled: final.                               void: it cost nothing and was no turn.
CallState = Literal["held", "provisional", "settled", "void"]


def id_at(moment: float) -> str:
    """The lowest id made at or after a moment."""
    return f"{max(int(moment * 1e6), 0):014x}"


def new_id() -> str:
    return id_at(time.time()) + os.urandom(5).hex()


class Caller(msgspec.Struct, frozen=True):
    """Who holds a LoopGuard key. Without one, everything is empty."""

    key_id: str = ""
    team: str = ""
    name: str = ""


class OpenLoop(msgspec.Struct, frozen=True):
    """A loop that a thread was noted or stopped for, and has not left."""

    stopped: bool
    detector: str
    summary: str
    at: float
    exempt: str = ""  # the setting that would exempt it


class Session(msgspec.Struct, omit_defaults=True):
    id: str
    name: str  # what the client calls it; the id differs only if another key had it first
    caller: Caller = Caller()
    client: str = ""
    model: str = ""
    title: str = ""  # as a person named it
    project: str = ""  # its folder's name, where the client states it
    updated_at: float = 0
    last_call_at: float = 0
    account: Account = msgspec.field(default_factory=Account)
    caps: Caps = {}  # as configured at its latest call
    phase: str = ""
    phases: dict[str, Account] = {}
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    estimated_usd: int = 0
    unpriced_calls: int = 0
    # The next five fields are changed only by `sessions.state`.
    state: SessionState = "active"
    reason: str = ""
    message: str = ""
    ordered: SessionState = "active"  # by a person, for all its threads
    waiting_since: float = 0
    paused_thread: str = ""  # by its loop
    paused_attempt: str = ""  # of a run; the thread is gone once the next has begun
    resumes: int = 0
    steers: list[str] = []
    steers_kept_until: float = 0  # for the paused thread; after that, for whichever is next
    passes: dict[str, int] = {}  # calls approved in advance, by rule
    asked_at_turn: dict[str, int] = {}  # by rule
    has_tools: bool = False
    reserve: tuple[int, int] = (0, 0)  # nanodollars and tokens, for a final answer
    thinking: int = 0  # a lowered budget, which is kept
    notes: int = 0
    loop_notes: int = 0
    refused: int = 0
    reported: str = ""  # the last refusal on record, so that repeats are only counted
    stops: int = 0  # how often it has been stopped, or paused by a loop
    loops: dict[str, OpenLoop] = {}  # by thread
    provider_errors: int = 0  # how many of its latest calls in a row the provider failed
    provider_status: int = 0  # of the last of those; 0 if there was no answer
    run: RunRecord | None = None

    def account_of(self, phase: str) -> Account:
        """A phase's account, or with an empty name the session's own."""
        return self.phases[phase] if phase else self.account


class Call(msgspec.Struct):
    id: str
    session_id: str = ""
    thread: str = ""
    phase: str = ""
    team: str = ""
    key_id: str = ""
    replica: str = ""
    upstream: str = ""
    api: str = ""
    periods: str = ""  # one id a line
    model: str = ""
    state: CallState = "held"
    action: str = "allow"
    reason: str = ""
    unbounded: str = ""
    started_at: float = 0
    ended_at: float = 0
    usd: int = 0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    status: int = 0
    estimated: int = 0
    unpriced: int = 0
    memo: bytes = b""  # an encoded `TurnRecord`
    # The part of a hold that is above the call's likely cost, and is not charged after a crash.
    margin_usd: int = 0
    margin_tokens: int = 0
    tags: str = ""  # as `spend.tags` encodes them

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def period_ids(self) -> list[str]:
        return self.periods.split("\n") if self.periods else []


class Link(msgspec.Struct, frozen=True):
    scope: int
    key: int
    call_id: str


class NoteRow(msgspec.Struct):
    session_id: str
    number: int
    owner: str
    lookup: int
    body: bytes


class EventRow(msgspec.Struct):
    id: str
    at: float
    session_id: str
    thread: str
    call_id: str
    kind: str
    reason: str
    text: str
    details: str

    @property
    def data(self) -> dict[str, Any]:
        return msgspec.json.decode(self.details, type=dict[str, Any])


class PeriodTally(msgspec.Struct):
    id: str
    usd: int = 0
    tokens: int = 0
    held_usd: int = 0
    held_tokens: int = 0
    granted_usd: int = 0
    granted_tokens: int = 0
    alerted: int = 0  # the highest percentage announced
    # What the last call needed, if the budget refused it.
    needed_usd: int = 0
    needed_tokens: int = 0
    backfills: int = 0  # how often earlier spend has been added


class Key(msgspec.Struct):
    id: str
    hash: str
    team: str
    name: str
    created_at: float
    expires_at: float = 0
    revoked_at: float = 0
    models: str = ""  # one glob a line
    tags: str = ""
    rpm: int = 0
    max_parallel: int = 0

    @property
    def holder(self) -> tuple[str, str, str]:
        """The team, id and name, as budgets take them."""
        return self.team, self.id, self.name

    @property
    def limits(self) -> Limits:
        return Limits("key", self.id, tuple(self.models.splitlines()), self.rpm, self.max_parallel)


class User(msgspec.Struct):
    """Someone who may use the admin port. With a team, they see only that team's data."""

    id: str
    name: str
    role: str
    team: str = ""
    hash: str = ""  # of their token
    salt: str = ""  # for signing their browsers' tokens
    created_at: float = 0


class AuditEntry(msgspec.Struct):
    id: str
    at: float
    actor: str
    action: str
    target: str
    team: str
    details: str  # JSON


class OutboxMessage(msgspec.Struct):
    id: str
    payload: str
    attempts: int = 0
    due_at: float = 0
    channel: str = ""  # empty for the webhook


class Approval(msgspec.Struct):
    id: str
    session_id: str
    digest: str
    rule: str
    tool: str
    preview: str
    calls: str  # JSON, secrets masked; erased at the decision
    state: Literal["pending", "approved", "denied"]
    reason: str
    created_at: float
    expires_at: float
    replica: str = ""  # the one that holds the reply
    hung_up_at: float = 0

"""What `loopguard run` reports about itself. It is stored with the run's session."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from loopguard.spend.caps import Caps

# A run reports this often. One that has been silent for much longer, without an outcome, is dead.
HEARTBEAT_SECONDS = 3
DEAD_AFTER_SECONDS = 15
# The session's row is rewritten on every call, so the record has to stay small.
MAX_GATES = 100
MAX_FILES = 20
MAX_TEXT = 500

GateKind = Literal["artifact", "check", "goal", "checkpoint"]
RunOutcome = Literal["done", "agent", "usage", "cap", "loop", "gate", "person"]
RunState = Literal["running", "waiting", "finished", "dead"]
_Text = Annotated[str, Meta(max_length=MAX_TEXT)]


class GateRecord(msgspec.Struct):
    """The latest result of one gate. `passed` is None until the gate has been tried."""

    gate: GateKind
    name: _Text  # the check's command, the artifact's path, or "goal 1"
    phase: _Text = ""
    passed: bool | None = None


class RunRecord(msgspec.Struct, kw_only=True):
    reported_at: float = 0  # by the server's clock
    outcome: RunOutcome | None = None  # None until the run ends
    exit_code: int | None = None
    reason: _Text = ""
    message: _Text = ""
    attempts: int = 0
    score: float | None = None  # the best so far
    waiting_until: float | None = None  # for the provider, after a rate limit or an outage
    gates: Annotated[list[GateRecord], Meta(max_length=MAX_GATES)] = []
    phase_caps: Annotated[dict[_Text, Caps], Meta(max_length=MAX_GATES)] = {}  # the workflow's
    changed_gate_files: Annotated[list[_Text], Meta(max_length=MAX_FILES)] = []
    changed_gate_file_count: int = 0  # the list holds only the first few

    def state(self, now: float) -> RunState:
        if self.outcome is not None:
            return "finished"
        if now - self.reported_at > DEAD_AFTER_SECONDS:
            return "dead"
        return "waiting" if self.waiting_until else "running"

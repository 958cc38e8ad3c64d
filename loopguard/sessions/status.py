"""What a session is doing now, in one word for programs and a few for people."""

from typing import Literal, NamedTuple

from loopguard.store.records import OpenLoop, Session
from loopguard.store.runs import RunRecord

# A session that has made no call for this long is idle.
IDLE_AFTER_SECONDS = 120
StatusName = Literal[
    "running",
    "idle",
    "needs_approval",
    "looping",
    "thread_stopped",
    "failing",
    "refused",
    "denied",
    "paused",
    "stopped",
    "retrying",
    "done",
    "failed",
    "dead",
]
_CAUSES = {"loop": "loop", "operator": "by a person", "budget": "budget"}
_RUN_FAILURES = {
    "agent": "Failed: the agent",
    "usage": "Failed to start",
    "cap": "Failed: cap",
    "loop": "Failed: loop",
    "gate": "Failed: gate",
    "person": "Ended by a person",
}


class Status(NamedTuple):
    name: StatusName
    text: str


def last_call_at(session: Session) -> float:
    """Older versions did not store it."""
    return session.last_call_at or session.updated_at


def is_idle(session: Session, now: float) -> bool:
    return not session.account.held_turns and now - last_call_at(session) > IDLE_AFTER_SECONDS


def latest_loop(session: Session, *, stopped: bool) -> OpenLoop | None:
    loops = (loop for loop in session.loops.values() if loop.stopped == stopped)
    return max(loops, key=lambda loop: loop.at, default=None)


def of(session: Session, now: float) -> Status:
    """The first that applies: a run's end, a halt, a wait, a loop, an error, or plain activity."""
    run = session.run
    if run and run.state(now) in ("finished", "dead"):
        return _of_ended_run(run)
    if session.state != "active":
        if run and session.state == "stopped" and session.reason == "loop":
            return Status("retrying", "Retrying after a loop")
        cause = _CAUSES.get(session.reason, "cap")
        return Status(session.state, f"{session.state.capitalize()}: {cause}")
    if session.waiting_since:
        return Status("needs_approval", "Needs approval")
    if run and run.waiting_until:
        return Status("retrying", "Waiting for the provider")
    if not run and latest_loop(session, stopped=True):  # a run goes on with a new thread
        return Status("thread_stopped", "Thread stopped: loop")
    if session.reason and session.reason != "denied":
        return Status("refused", "Refused")
    if session.provider_errors:
        answer = session.provider_status
        return Status("failing", f"Provider error {answer}" if answer >= 400 else "Provider error")
    if session.reason == "denied":
        return Status("denied", "Call denied")
    if is_idle(session, now):
        return Status("running", "Running") if run else Status("idle", "Idle")
    noted = latest_loop(session, stopped=False)
    return Status("looping", "Looping") if noted else Status("running", "Running")


def _of_ended_run(run: RunRecord) -> Status:
    if run.outcome is None:
        return Status("dead", "Run died")
    if run.outcome != "done":
        return Status("failed", _RUN_FAILURES[run.outcome])
    changed = run.changed_gate_file_count
    warning = f" · {changed} gate file{'' if changed == 1 else 's'} changed" if changed else ""
    return Status("done", "Done" + warning)


def provider_failure(session: Session) -> str:
    """A sentence on the provider's latest errors, or "" if its latest answer was good."""
    count, answer = session.provider_errors, session.provider_status
    if not count:
        return ""
    calls = "the last call" if count == 1 else f"the last {count:,} calls"
    if answer < 400:
        return f"The provider gave no whole answer to {calls}."
    advice = " Check the agent's API key." if answer in (401, 403) else ""
    return f"The provider answered {answer} to {calls}.{advice}"

"""What the guard did to an attempt, from the session's status before and after it."""

from collections.abc import Sequence
from typing import cast

from loopguard.runner.attempt_log import AttemptLog
from loopguard.runner.failures import AttemptFailed, Exit, PhaseCapReached, RunFailed
from loopguard.runner.session import SessionEvent, SessionStatus
from loopguard.runner.workflow import Phase
from loopguard.spend.caps import CAP_NAMES, CapName

CAP_REASONS = (*CAP_NAMES, "budget", "unpriced", "unbounded")
_STOP_KINDS = ("final_answer", "reply", "reject")
NO_CALLS = (
    "no call came through the proxy, so the agent's work was NOT guarded, capped or metered. "
    "It must use OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL, "
    "or with --intercept, honour HTTPS_PROXY and call a built-in or configured host."
)


def made_calls(before: SessionStatus, after: SessionStatus) -> bool:
    """Return whether any call came. One that the provider refused shows only in `updated_at`."""
    new_events = [event for event in after.events if event not in before.events]
    by_person = any(event.reason == "operator" for event in new_events)
    counts = (after.turns, after.refused_calls) != (before.turns, before.refused_calls)
    return counts or (after.updated_at != before.updated_at and not by_person)


def met_cap(before: SessionStatus, after: SessionStatus) -> bool:
    """Return whether a cap was met in between. The state alone may be an earlier phase's."""
    is_new = (after.message, after.refused_calls) != (before.message, before.refused_calls)
    return after.reason in CAP_REASONS and is_new


def stops_among(events: Sequence[SessionEvent], log: AttemptLog) -> list[AttemptFailed]:
    """Return every loop stop and denial. The session's state loses one at the next good call."""
    stops = []
    # A thread that ignores its final answer is then refused, which is the same stop.
    latest = {e.thread: e for e in events if e.reason == "loop" and e.kind in _STOP_KINDS}
    for event in events:
        if event.kind == "deny":
            stops.append(_denial(event.text))
            if event.call:
                log.threads.deny(event.call)
        elif event is latest.get(event.thread):
            # Its text has advice for a person, and the journal is read by the agent.
            stops.append(
                AttemptFailed(Exit.LOOP, "loop", f"It was stopped in a loop: {event.summary}.")
            )
    notes = [event for event in events if (event.kind, event.reason) == ("note", "loop")]
    if notes and log.threads.stands("noted"):
        stops.append(AttemptFailed(Exit.LOOP, "loop", f"It quit in a loop: {notes[-1].summary}."))
    return stops


def raise_if_stop_stands(stops: Sequence[AttemptFailed], phase: Phase, log: AttemptLog) -> None:
    """Raise a stop that no gate will test and no parent got past, though later calls passed."""
    for stop in () if phase.gated else reversed(stops):
        if log.threads.stands("noted") or not log.threads.got_past(stop.reason):
            raise stop


def _denial(text: str) -> AttemptFailed:
    return AttemptFailed(Exit.PERSON, "denied", f"A tool call was not allowed. {text}")


def raise_if_cut_short(
    before: SessionStatus, after: SessionStatus, phase: Phase, log: AttemptLog
) -> None:
    """Raise what the guard did to the attempt, whatever the agent's exit code says."""
    if not made_calls(before, after):  # the session's state is then an earlier attempt's
        return
    reason, message = after.reason or "", after.message or ""
    if met_cap(before, after):
        cap = cast(CapName, reason)
        # The phase's cap and the run's share a name. The one with less left was reached.
        own = cap in CAP_NAMES and after.phase(phase.account).left(cap) < after.left(cap)
        raise (PhaseCapReached if own else RunFailed)(Exit.CAP, reason, message)
    if reason == "denied":
        raise _denial(message)
    tried = "\n".join(dict.fromkeys(after.loop.evidence)) if after.loop else ""
    if reason == "loop":
        what = f"It was stopped in a loop: {after.loop.summary}." if after.loop else message
        raise AttemptFailed(Exit.LOOP, reason, what, tried)
    if after.loop and (log.left_calls or log.repeated):
        raise AttemptFailed(Exit.LOOP, "loop", f"It quit in a loop: {after.loop.summary}.", tried)
    # A smaller call may pass after a refused one. Only a gate can show that nothing was lost.
    lifted = any(event.kind == "resume" for event in after.events if event not in before.events)
    lifted |= log.refusal == "budget"  # which may have reset since
    if log.refusal in CAP_REASONS and not (phase.gated or lifted):
        what = f"A call was refused ({log.refusal}), and no gate shows that the work is done."
        raise RunFailed(Exit.CAP, log.refusal, what)

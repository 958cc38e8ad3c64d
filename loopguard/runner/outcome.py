"""What the guard did to an attempt, from the session's status before and after it."""

from collections.abc import Sequence
from typing import cast

from loopguard.runner.endings import Ending, Exit, PhaseSpent, Setback
from loopguard.runner.session import Event, Status
from loopguard.runner.tap import Hearing
from loopguard.runner.workflow import Phase
from loopguard.spend.caps import CAP_NAMES, CapName

CAP_REASONS = (*CAP_NAMES, "budget", "unpriced", "unbounded")
_STOP_KINDS = ("final_answer", "reply", "reject")
NO_CALLS = (
    "no call came through the proxy, so the agent's work was NOT guarded, capped or metered. "
    "It must use OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL, "
    "or with --intercept, honour HTTPS_PROXY and call a built-in or configured host."
)


def made_calls(before: Status, after: Status) -> bool:
    """A call that the provider refused is no turn, but it does move the session's clock."""
    news = [event for event in after.events if event not in before.events]
    by_person = any(event.reason == "operator" for event in news)
    counts = (after.turns, after.refused_calls) != (before.turns, before.refused_calls)
    return counts or (after.updated_at != before.updated_at and not by_person)


def met_cap(before: Status, after: Status) -> bool:
    """Side calls leave the session's state as it was, so it may tell of an earlier phase's cap."""
    news = (after.message, after.refused_calls) != (before.message, before.refused_calls)
    return after.reason in CAP_REASONS and news


def stops_among(events: Sequence[Event], hearing: Hearing) -> list[Setback]:
    """Every loop stop and denial. The session's state forgets one when another call passes."""
    stops = []
    # A thread that ignores its final answer is then refused, which is the same stop.
    latest = {e.thread: e for e in events if e.reason == "loop" and e.kind in _STOP_KINDS}
    for event in events:
        if event.kind == "deny":
            stops.append(_denial(event.text))
        elif event is latest.get(event.thread):
            # Its text has advice for a person, and the journal is read by the agent.
            stops.append(Setback(Exit.LOOP, "loop", f"It was stopped in a loop: {event.summary}."))
    notes = [event for event in events if (event.kind, event.reason) == ("note", "loop")]
    if notes and hearing.threads.stands("noted"):
        stops.append(Setback(Exit.LOOP, "loop", f"It quit in a loop: {notes[-1].summary}."))
    return stops


def raise_if_passed_over(stops: Sequence[Setback], phase: Phase, hearing: Hearing) -> None:
    """A later agent's exit 0 does not undo a stop. A parent that carries on does, or a gate."""
    for stop in () if phase.gated else reversed(stops):
        if hearing.threads.stands("noted") or not hearing.threads.got_past(stop.reason):
            raise stop


def _denial(text: str) -> Setback:
    return Setback(Exit.PERSON, "denied", f"A tool call was not allowed. {text}")


def raise_if_cut_short(before: Status, after: Status, phase: Phase, hearing: Hearing) -> None:
    """Raise what the guard did to the attempt, whatever the agent's exit code says."""
    if not made_calls(before, after):  # the session's state is then an earlier attempt's
        return
    reason, message = after.reason or "", after.message or ""
    if met_cap(before, after):
        cap = cast(CapName, reason)
        # The phase's cap and the run's share a name. The one with less left was reached.
        own = cap in CAP_NAMES and after.phase(phase.account).left(cap) < after.left(cap)
        raise (PhaseSpent if own else Ending)(Exit.CAP, reason, message)
    if reason == "denied":
        raise _denial(message)
    tried = "\n".join(dict.fromkeys(after.loop.evidence)) if after.loop else ""
    if reason == "loop":
        what = f"It was stopped in a loop: {after.loop.summary}." if after.loop else message
        raise Setback(Exit.LOOP, reason, what, tried)
    if after.loop and (hearing.left_calls or hearing.repeated):
        raise Setback(Exit.LOOP, "loop", f"It quit in a loop: {after.loop.summary}.", tried)
    # A smaller call may pass after a refused one. Only a gate can show that nothing was lost.
    lifted = any(event.kind == "resume" for event in after.events if event not in before.events)
    lifted |= hearing.refusal == "budget"  # which may have reset since
    if hearing.refusal in CAP_REASONS and not (phase.gated or lifted):
        what = f"A call was refused ({hearing.refusal}), and no gate shows that the work is done."
        raise Ending(Exit.CAP, hearing.refusal, what)

"""The note that asks an agent to wrap up near a cap, and the one that takes it back."""

from msgspec.structs import replace

from loopguard.policy.call import Snapshot
from loopguard.policy.decision import DueNote, Forward
from loopguard.sessions import messages
from loopguard.spend.caps import CapUsage

_PERCENT = 80
_GO_ON = DueNote(
    "go_on",
    "[LoopGuard] The cap has been raised, so the earlier request to wrap up no longer applies. "
    "Go on with the task as usual.",
    "raised",
    "told it to go on, since its cap was raised.",
)


def warn(
    snapshot: Snapshot, forward: Forward, caps: list[CapUsage], tight: CapUsage | None
) -> Forward:
    """Add the note once for each size of a cap. `tight` has room for about two more calls."""
    near = [cap for cap in caps if _is_near(cap)]
    if tight and tight.used:
        near.append(tight)
    cap = next((cap for cap in near if not _was_warned(snapshot, caps, cap.phase)), None)
    if cap is None:
        return forward
    summary = f"asked it to wrap up: {cap.figures} used."
    note = DueNote("wrap_up", messages.wrap_up_note(cap), cap.name, summary, cap)
    return replace(forward, due=(*forward.due, note))


def take_back(snapshot: Snapshot, forward: Forward, caps: list[CapUsage]) -> Forward:
    """Say that the work may go on, if it was told to wrap up or to end under a lower cap."""
    account = snapshot.session.account
    if not (forward.placed or snapshot.phase or account.warned or account.ended_by):
        return forward
    phases = ("", snapshot.phase) if snapshot.phase else ("",)
    accounts = [snapshot.session.account_of(phase) for phase in phases]
    told = [note.kind for _, note in forward.placed if note.kind in ("wrap_up", "go_on")]
    if told[-1:] != ["wrap_up"] and not any(a.warned or a.ended_by for a in accounts):
        return forward
    still_near = any(due.kind == "wrap_up" for due in forward.due) or any(map(_is_near, caps))
    still_ended = any(
        c.name == a.ended_by and c.cap <= a.ended_at_cap for a in accounts for c in caps
    )
    if still_near or still_ended or any(_was_warned(snapshot, caps, phase) for phase in phases):
        return forward
    return replace(forward, due=(*forward.due, _GO_ON))


def _is_near(cap: CapUsage) -> bool:
    # A turn counts as it begins; money and time only once they are spent.
    used = cap.used + 1 if cap.name == "max_turns" else cap.used
    return used * 100 >= cap.cap * _PERCENT


def _was_warned(snapshot: Snapshot, caps: list[CapUsage], phase: str) -> bool:
    """Whether the note has been sent for a cap that has not been raised since."""
    warned = snapshot.session.account_of(phase).warned
    return any(cap.phase == phase and cap.cap <= warned.get(cap.name, -1) for cap in caps)

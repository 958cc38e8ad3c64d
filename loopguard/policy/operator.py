"""A person's orders: a pause, a stop, a resume, or a message for the agent."""

from msgspec.structs import replace

from loopguard.policy.call import PreparedCall, Snapshot
from loopguard.policy.decision import Decision, DueNote, Forward, Stop
from loopguard.sessions import messages
from loopguard.wire import notes


def check(call: PreparedCall, snapshot: Snapshot, so_far: Forward) -> Decision:
    """Hold a paused session's call and reject a stopped one's. A person's word clears a loop."""
    session, loop_state = snapshot.session, call.loop_state
    if session.ordered == "paused":
        return so_far.wait("person")
    if session.ordered == "stopped":
        message = messages.halted_by_person(session, contact=call.settings.contact)
        return so_far.reject(Stop("operator", message))
    resumed = loop_state.resumes is not None and loop_state.resumes < session.resumes
    due = () if snapshot.side else _messages_due(call, snapshot)
    steered = not snapshot.side and (due or _was_steered(call, snapshot))
    if resumed or steered or loop_state.new_subject:
        return replace(so_far, tracker=so_far.tracker.cleared(), cleared=True, due=due)
    return so_far


def _messages_due(call: PreparedCall, snapshot: Snapshot) -> tuple[DueNote, ...]:
    """The messages that people have sent, if this request has a place for them."""
    session = snapshot.session
    if not session.steers:
        return ()
    is_sibling_of_paused = (
        session.paused_thread != call.row.thread and session.paused_attempt == call.lineage.attempt
    )
    if is_sibling_of_paused and snapshot.now < session.steers_kept_until:
        return ()
    if call.request is None or notes.anchor_at_end(call.request) is None:
        return ()
    summary = "delivered a person's message."
    return tuple(
        DueNote("steer", messages.steer_note(text), "operator", summary) for text in session.steers
    )


def _was_steered(call: PreparedCall, snapshot: Snapshot) -> bool:
    """Whether a person's message went with another try, of this request or of its parent's."""
    request, parent = call.request, call.lineage.parent
    steered = [index for index, note in snapshot.placed if note.kind == "steer"]
    if request is None or not steered:
        return False
    if request.last_spoken() in steered:
        return True
    parent_missed_it = parent is not None and not parent.record.cleared
    return parent_missed_it and request.last_spoken(call.lineage.start) in steered

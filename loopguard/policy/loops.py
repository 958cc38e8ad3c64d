"""Acts on a thread's loop: first with a note, then with a stop."""

from msgspec.structs import replace

from loopguard.loops import Finding, final_answer_text, note_text
from loopguard.policy.call import PreparedCall, Snapshot
from loopguard.policy.decision import Decision, DueNote, Forward, Stop
from loopguard.sessions import messages

# A reply can be lost on its way, so the request that met the stop may be retried, but not for ever.
_STOP_RETRIES = 2


def check(call: PreparedCall, snapshot: Snapshot, so_far: Forward) -> Decision:
    finding, loop_state = so_far.finding, call.loop_state
    if finding is None or snapshot.side:
        return so_far
    if loop_state.quiet:
        return replace(so_far, thread_stopped=finding.stop and loop_state.stopped)
    if finding.stop:
        return _stop(call, snapshot, replace(so_far, thread_stopped=True), finding)
    if not loop_state.note_due:
        return so_far
    text = note_text(finding, call.settings.loops)
    note = DueNote("loop", text, "loop", f"sent a note: {finding.summary}.")
    return replace(so_far, due=(*so_far.due, note))


def _stop(call: PreparedCall, snapshot: Snapshot, so_far: Forward, finding: Finding) -> Decision:
    """End the thread as `[loops] on_stop` says. A thread that goes on after that is rejected."""
    how, earlier_try = call.settings.loops.on_stop, call.lineage.same
    stopped_before = call.loop_state.stopped
    retried = earlier_try is not None and earlier_try.record.stopped
    verb = "Paused" if how == "pause" else "Stopped"
    stop = Stop(
        "loop",
        messages.loop_stopped(
            snapshot.session, finding.summary, verb, contact=call.settings.contact
        ),
        f"stopped a loop: {finding.summary}.",
        repeated=stopped_before or retried,
    )
    if how == "pause":
        return so_far.wait("person", stop=stop)
    stores_turn = not retried and not (stopped_before and call.lineage.alone)
    if stopped_before or how == "reject" or (earlier_try and earlier_try.stops > _STOP_RETRIES):
        return so_far.reject(stop, stores_turn=stores_turn)
    if how == "reply" or not call.can_give_final_answer:
        return so_far.respond(stop, stores_turn=stores_turn)
    note = DueNote("final", final_answer_text(finding, call.settings.loops))
    return replace(so_far, stop=stop, due=(*so_far.due, note))

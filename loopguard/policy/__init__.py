"""Pure functions that decide what happens to a call. They do no I/O and change nothing."""

from loopguard.policy import caps, holds, limits, loops, notes, operator, threads
from loopguard.policy.call import PreparedCall, Snapshot
from loopguard.policy.decision import Decision, Forward, Policy
from loopguard.policy.observe import observable

POLICIES: tuple[Policy, ...] = (
    operator.check,
    observable(limits.check),
    observable(loops.check),
    observable(caps.check),
    threads.check,
    notes.attach,
)


def decide(call: PreparedCall, snapshot: Snapshot) -> Decision:
    """Run the policies in order. The first that does not forward the call decides."""
    hold = holds.first_hold(call, call.bound)
    decision: Decision = Forward(tracker=call.loop_state.tracker, hold=hold, placed=snapshot.placed)
    for policy in POLICIES:
        if not isinstance(decision, Forward):
            break
        decision = policy(call, snapshot, decision)
    return decision

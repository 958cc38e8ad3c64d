"""Pure functions that decide what happens to a call. They do no I/O and change nothing."""

from msgspec.structs import replace

from loopguard.policy import caps, holds, limits, loops, notes, operator, threads
from loopguard.policy.call import PreparedCall, Snapshot
from loopguard.policy.decision import NO_HOLD, Decision, Forward, Policy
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
    so_far = Forward(tracker=call.loop_state.tracker, placed=snapshot.placed)
    for policy in POLICIES:
        decision = policy(call, snapshot, so_far)
        if not isinstance(decision, Forward):
            return decision
        so_far = decision
    if so_far.hold is NO_HOLD:  # no cap has sized one
        return replace(so_far, hold=holds.first_hold(call, call.bound))
    return so_far

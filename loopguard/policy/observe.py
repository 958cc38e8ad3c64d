"""`--observe`: report what a policy would have done, and let the call go unchanged."""

from msgspec.structs import replace

from loopguard.policy.call import PreparedCall, Snapshot
from loopguard.policy.decision import Decision, DueNote, Forward, Policy, Stop


def observable(policy: Policy) -> Policy:
    def check(call: PreparedCall, snapshot: Snapshot, so_far: Forward) -> Decision:
        decision = policy(call, snapshot, so_far)
        if not call.settings.observe:
            return decision
        skipped: tuple[Stop | DueNote, ...] = ()
        if decision.stop is not None:
            skipped = (decision.stop,)
        elif isinstance(decision, Forward):
            skipped = decision.due[len(so_far.due) :]
        return replace(
            so_far, observed=so_far.observed + skipped, thread_stopped=decision.thread_stopped
        )

    return check

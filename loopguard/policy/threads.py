"""Handles a conversation whose tools and settings the provider holds, as in Anthropic's threads."""

from loopguard.policy.call import PreparedCall, Snapshot
from loopguard.policy.decision import Decision, Forward, Resend


def check(call: PreparedCall, snapshot: Snapshot, so_far: Forward) -> Decision:
    """Ask for the whole conversation when this request cannot carry what has been decided."""
    request = call.request
    if request is None or not request.options.stored_settings:
        return so_far
    if so_far.stop is not None and request.tail() is None:
        # With no tool call to know it by, the resent conversation might start a new session.
        return so_far.respond(so_far.stop, stores_turn=True)
    if so_far.stop is not None or so_far.thinking is not None or request.follows_own_reply:
        return Resend(tracker=so_far.tracker)
    return so_far

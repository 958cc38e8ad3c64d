"""Keeps a key or a team to its models, its calls a minute and its calls at once."""

import math

from msgspec.structs import replace

from loopguard.policy.call import PreparedCall, RateUsage, Snapshot
from loopguard.policy.decision import Decision, Forward, Reject, Stop
from loopguard.spend.limits import Limits, seconds_until_free
from loopguard.spend.model_names import names_model
from loopguard.text import clean

# Nobody knows when a call will end, so the wait is as long as the oldest has taken, within these.
_MIN_WAIT_SECONDS, _MAX_WAIT_SECONDS = 2, 20


def check(call: PreparedCall, snapshot: Snapshot, so_far: Forward) -> Decision:
    for limits in call.limits:
        if limits.models and (problem := _forbidden_model(call, limits)):
            allowed = ", ".join(limits.models)
            message = f"{_owner(limits)} may use only {allowed}, and this call {problem}."
            return _reject(call, so_far, "model", message, 403)
    if not snapshot.rates:
        return so_far
    so_far = replace(so_far, capped=True)
    seconds, rate = max(_wait(usage, snapshot.now) for usage in snapshot.rates)
    if not seconds:
        return so_far
    rejected = _reject(call, so_far, "rate", f"{rate}. Try again in {seconds} s.", 429)
    return replace(rejected, retry_after=seconds)


def _forbidden_model(call: PreparedCall, limits: Limits) -> str:
    """What the call asks for outside the list, or "" if nothing."""
    models = [call.row.model]
    if call.request is not None:
        models += call.request.other_models()
    for model in models:
        if not model:
            return "leaves the choice of a model to the provider"
        if not names_model(limits.models, model):
            return f"asks for {clean(model, 100)}"
    return ""


def _wait(usage: RateUsage, now: float) -> tuple[int, str]:
    """The seconds until the call may go, or 0, and the limit that makes it wait."""
    limits, waits = usage.limits, [(0, "")]
    if limits.rpm:
        seconds = seconds_until_free(usage.window, limits.rpm, now)
        waits.append(
            (seconds, f"{_owner(limits)} is at its limit of {limits.rpm:,} calls a minute")
        )
    if limits.max_parallel and len(usage.in_flight) >= limits.max_parallel:
        seconds = min(
            max(math.ceil(now - min(usage.in_flight)), _MIN_WAIT_SECONDS), _MAX_WAIT_SECONDS
        )
        waits.append(
            (seconds, f"{_owner(limits)} is at its limit of {limits.max_parallel:,} calls at once")
        )
    return max(waits)


def _owner(limits: Limits) -> str:
    return f"The {limits.kind} {limits.owner}"


def _reject(call: PreparedCall, so_far: Forward, reason: str, message: str, status: int) -> Reject:
    message += f" To change the limit, ask {call.settings.contact or 'an admin'}."
    return so_far.reject(Stop(reason, message, f"refused a call. {message}", halts=False), status)

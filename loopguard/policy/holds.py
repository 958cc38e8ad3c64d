"""The size of a hold: when a call is admitted, and as its stream goes on."""

import sys
from typing import NamedTuple

from msgspec.structs import replace

from loopguard.policy.call import PreparedCall, Snapshot
from loopguard.policy.decision import NO_HOLD, Hold, Stop
from loopguard.policy.headroom import BudgetUsage, headrooms, session_caps
from loopguard.sessions import messages
from loopguard.spend.bound import CostBound
from loopguard.spend.fit import Headroom
from loopguard.spend.rates import MILLION, round_up
from loopguard.wire.response import Usage

# In seconds of output at the top rate. A stream holds the first ahead of what it has written, or
# the second while its caps have plenty free, which rides out a slow database.
SLICE_SECONDS, _ROOMY_SLICE_SECONDS = 4, 8
_ROOMY_SLICES = 20


class Progress(NamedTuple):
    written: int  # tokens
    rate: int  # tokens a second to plan with
    reserves: bool = False  # part of a tool call has reached the agent, so the rest must too


class Extension(NamedTuple):
    hold: Hold
    at_risk: bool = False  # its caps may run out before it ends
    stop: Stop | None = None  # why it got less than it asked for


def first_slice(call: PreparedCall) -> int | None:
    """The output that a call holds at first, or None if it holds all that it may write."""
    return SLICE_SECONDS * call.top_rate if call.rolls else None


def first_hold(
    call: PreparedCall, bound: CostBound | None, limit: int | None = None, tools: bool = True
) -> Hold:
    """The hold of a call with this output limit, or with its own."""
    if bound is None:
        return NO_HOLD
    limit = bound.max_output if limit is None else limit
    hold = Hold(
        input_usd=bound.input_usd(tools),
        input_tokens=bound.input_tokens(tools),
        output_tokens=min(limit, first_slice(call) or limit) * bound.choices,
        max_output_tokens=limit * bound.choices,
        output_rate=bound.rates().highest_output,
    )
    if not call.rolls or bound.unbounded:
        return hold
    likely = bound.likely_usage()
    likely_usd = bound.price.cost(likely) if bound.price else 0
    return replace(
        hold,
        margin_usd=max(hold.input_usd - likely_usd, 0),
        margin_tokens=max(hold.input_tokens - likely.input, 0),
    )


def with_reported_input(hold: Hold, bound: CostBound, usage: Usage) -> Hold:
    """The hold once the provider has reported the input, unless more input can follow."""
    # Some gateways open a stream with a placeholder for the count.
    if bound.unbounded or bound.attempts > 1 or usage.input < max(bound.min_input // 2, 2):
        return hold
    usd = bound.price.cost(replace(usage, output=0)) if bound.price else 0
    return replace(hold, input_usd=usd, input_tokens=usage.input, margin_usd=0, margin_tokens=0)


def is_at_risk(hold: Hold, rooms: list[Headroom], calls_in_flight: int) -> bool:
    """Whether its caps could not pay for every call in flight to write as much as this one may.

    `rooms` leave out its own hold.
    """
    rest = hold.max_output_tokens - hold.output_tokens
    wanted = hold.output_tokens + rest * max(calls_in_flight, 1)
    return rest > 0 and any(_affords(room, hold) < wanted for room in rooms)


def extend(
    call: PreparedCall,
    snapshot: Snapshot,
    stored: tuple[int, int],
    hold: Hold,
    progress: Progress,
) -> Extension:
    """Grow a hold ahead of its stream, as far as its caps allow.

    `stored` is the nanodollars and tokens that the ledger holds for the call now.
    """
    written, rate, reserves = progress
    rooms = []
    if not call.settings.observe:
        rooms = headrooms(session_caps(call.settings, snapshot), snapshot, free=call.is_free)
    for room in rooms:
        room.held -= stored[0 if room.in_usd else 1]
    tightest = min(rooms, key=lambda room: _affords(room, hold), default=None)
    affordable = _affords(tightest, hold) if tightest else hold.max_output_tokens
    roomy = affordable - written > _ROOMY_SLICES * SLICE_SECONDS * rate
    wanted = written + (_ROOMY_SLICE_SECONDS if roomy else SLICE_SECONDS) * rate
    wanted = min(wanted, hold.max_output_tokens)
    hold = replace(hold, output_tokens=max(min(wanted, affordable), hold.output_tokens))
    if reserves:
        rest = min(hold.max_output_tokens, affordable) - hold.output_tokens
        hold = replace(hold, reserved_tokens=max(rest, 0))
    stop = None
    if tightest and hold.output_tokens < wanted:
        stop = _ran_out(call, snapshot, tightest, hold)
    return Extension(hold, is_at_risk(hold, rooms, snapshot.session.account.held_turns), stop)


def _affords(room: Headroom, hold: Hold) -> int:
    """How many output tokens a room has free for this call."""
    if not room.in_usd:
        return room.free - hold.input_tokens
    if not hold.output_rate:
        return sys.maxsize
    return (room.free - hold.input_usd) * MILLION // hold.output_rate


def _ran_out(call: PreparedCall, snapshot: Snapshot, room: Headroom, hold: Hold) -> Stop:
    """The stop for a stream that a cap cannot pay for. Calls in flight count as used."""
    rest = hold.max_output_tokens - hold.output_tokens
    needed = round_up(rest * hold.output_rate) if room.in_usd else rest
    own = hold.usd if room.in_usd else hold.input_tokens + hold.output_tokens
    usage = room.source._replace(used=room.source.used + room.held + own)
    contact = call.settings.contact
    if isinstance(usage, BudgetUsage):
        return Stop("budget", messages.budget_spent(*usage, needed, contact))
    return Stop(usage.name, messages.cap_reached(snapshot.session, usage, needed, contact=contact))

"""Every cap that applies to one call, from its session, its phase and its budgets."""

from typing import NamedTuple

from loopguard.config import Settings
from loopguard.policy.call import Snapshot
from loopguard.spend.budgets import BudgetPeriod
from loopguard.spend.caps import CapName, CapUsage
from loopguard.spend.fit import Headroom
from loopguard.store import accounting


class BudgetUsage(NamedTuple):
    period: BudgetPeriod
    name: CapName
    cap: int
    used: int


def session_caps(settings: Settings, snapshot: Snapshot) -> list[CapUsage]:
    """The caps of the session, and then those of the call's phase."""
    session, caps = snapshot.session, []
    for phase in ("", snapshot.phase) if snapshot.phase else ("",):
        account = session.account_of(phase)
        configured = settings.phase_caps(phase) if phase else session.caps
        for name, cap in account.caps(configured).items():
            caps.append(CapUsage(name, cap, account.used(name, snapshot.now), phase))
    return caps


def headrooms(
    caps: list[CapUsage], snapshot: Snapshot, reserve: tuple[int, int] = (0, 0), *, free: bool
) -> list[Headroom]:
    """What each cap on dollars or tokens has left. `reserve` is kept back from the session's.

    No cap on dollars applies to a call that is `free`.
    """
    rooms = []
    for cap in caps:
        if cap.name in ("max_usd", "max_tokens"):
            in_usd = cap.name == "max_usd"
            left = cap.cap - cap.used - reserve[0 if in_usd else 1]
            held = snapshot.session.account_of(cap.phase).held(cap.name)
            rooms.append(Headroom(in_usd, left, held, True, cap))
    for period, tally in snapshot.budgets:
        usd, tokens = accounting.limits(period, tally)
        if usd is not None:
            usage = BudgetUsage(period, "max_usd", usd, tally.usd)
            rooms.append(Headroom(True, usd - tally.usd, tally.held_usd, False, usage))
        if tokens is not None:
            usage = BudgetUsage(period, "max_tokens", tokens, tally.tokens)
            rooms.append(Headroom(False, tokens - tally.tokens, tally.held_tokens, False, usage))
    return [room for room in rooms if not room.in_usd] if free else rooms

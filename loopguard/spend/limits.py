"""Limits on a key or a team that are not about money: models, calls a minute, calls at once."""

import math
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from loopguard.spend.budgets import Names
from loopguard.units import Count

WINDOW_SECONDS = 60
Positive = Annotated[Count, Field(gt=0, le=10**9)]
# The calls of the last minute, oldest first: for each second, its last call's time and the count.
Window = list[tuple[float, int]]


class Limits(NamedTuple):
    """One key's or one team's limits. Zero or empty means none."""

    kind: Literal["key", "team"]
    owner: str  # the key's id, or the team's name
    models: tuple[str, ...] = ()
    rpm: int = 0
    max_parallel: int = 0

    @property
    def id(self) -> str:
        return f"{self.kind} {self.owner.casefold()}"

    @property
    def has_rate(self) -> bool:
        return bool(self.rpm or self.max_parallel)


class LimitSettings(BaseModel):
    """Limits as people write them."""

    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    models: Names = ()  # globs
    rpm: Positive | None = None
    max_parallel: Positive | None = None

    @property
    def has_limits(self) -> bool:
        return bool(self.models or self.rpm or self.max_parallel)

    def for_team(self, team: str) -> Limits:
        return Limits("team", team, self.models, self.rpm or 0, self.max_parallel or 0)


def with_call(window: Window, now: float) -> Window:
    """The window with one more call, and without those that have left it."""
    kept = [(at, count) for at, count in window if at > now - WINDOW_SECONDS]
    if kept and int(kept[-1][0]) >= int(now):  # also if another replica's clock is ahead
        at, count = kept.pop()
        return [*kept, (max(at, now), count + 1)]
    return [*kept, (now, 1)]


def seconds_until_free(window: Window, rpm: int, now: float) -> int:
    """How long until a call would be within `rpm` for every sixty seconds, or 0 if it is now."""
    calls = 0
    for at, count in reversed(window):
        calls += count
        if calls >= rpm:
            return min(max(math.ceil(at + WINDOW_SECONDS - now), 0), WINDOW_SECONDS)
    return 0

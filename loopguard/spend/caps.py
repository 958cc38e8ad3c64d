"""A session's or phase's caps, and the account that is held against them."""

from typing import Literal, NamedTuple

import msgspec
from pydantic import BaseModel, ConfigDict

from loopguard.units import (
    Count,
    Dollars,
    Duration,
    format_duration,
    format_usd,
    nanodollars,
    parse_count,
    parse_duration,
    parse_usd,
)

CapName = Literal["max_usd", "max_tokens", "max_turns", "timeout"]
CAP_NAMES: tuple[CapName, ...] = ("max_usd", "max_tokens", "max_turns", "timeout")
_SUBJECTS = {"max_usd": "spending", "max_tokens": "token", "max_turns": "turn", "timeout": "time"}

# Nanodollars, tokens, turns and milliseconds. A cap that is not set is absent.
Caps = dict[CapName, int]


class CapSettings(BaseModel):
    """Caps as people write them."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    max_usd: Dollars | None = None
    max_tokens: Count | None = None
    max_turns: Count | None = None
    timeout: Duration | None = None

    def caps(self) -> Caps:
        values: dict[CapName, int | None] = {
            "max_usd": None if self.max_usd is None else nanodollars(self.max_usd),
            "max_tokens": self.max_tokens,
            "max_turns": self.max_turns,
            "timeout": None if self.timeout is None else round(self.timeout * 1000),
        }
        return {name: value for name, value in values.items() if value is not None}


def parse_caps(text: str) -> Caps:
    """Read "max_usd=1; max_tokens=15k", as headers carry it."""
    caps: Caps = {}
    for setting in filter(str.strip, text.split(";")):
        name, _, value = setting.partition("=")
        match name.strip().lower().replace("-", "_"):
            case "max_usd":
                caps["max_usd"] = parse_usd(value)
            case "max_tokens":
                caps["max_tokens"] = parse_count(value)
            case "max_turns":
                caps["max_turns"] = parse_count(value)
            case "timeout":
                caps["timeout"] = round(parse_duration(value) * 1000)
            case _:
                raise ValueError(f"{name.strip()[:40]!r} is not one of {', '.join(CAP_NAMES)}")
    return caps


def tightest(first: Caps, second: Caps) -> Caps:
    """Merge two sets of caps, keeping the lower where both have one."""
    return first | {name: min(cap, first.get(name, cap)) for name, cap in second.items()}


def show(name: CapName, amount: int) -> str:
    """Format an amount in a cap's unit, for a person to read."""
    if name == "max_usd":
        return format_usd(amount)
    if name == "timeout":
        return format_duration(amount / 1000)
    unit = name.removeprefix("max_")
    return f"{amount:,} {unit[:-1] if amount == 1 else unit}"


class RequestedCaps(NamedTuple):
    """The caps and the phase that an agent's own headers ask for. They can only tighten."""

    caps: Caps
    phase: str
    phase_caps: Caps


NO_REQUESTED_CAPS = RequestedCaps({}, "", {})


class CapUsage(NamedTuple):
    """A cap of a session or phase, and how much of it has been used."""

    name: CapName
    cap: int
    used: int
    phase: str = ""

    @property
    def figures(self) -> str:
        return f"{show(self.name, self.used)} of {show(self.name, self.cap)}"

    @property
    def subject(self) -> str:
        return _SUBJECTS[self.name]

    @property
    def title(self) -> str:
        whose = f"phase {self.phase}'s" if self.phase else "session's"
        return f"{whose} {self.subject} cap ({self.name})"


class Account(msgspec.Struct, omit_defaults=True):
    """What a session or one of its phases has used, and what calls in flight hold."""

    started_at: float = 0
    waited: float = 0  # seconds spent waiting for a person, which `timeout` does not count
    worked: int = 0  # milliseconds on the `timeout` clock when its latest call ended
    usd: int = 0
    tokens: int = 0
    turns: int = 0
    held_usd: int = 0
    held_tokens: int = 0
    held_turns: int = 0
    raised: Caps = {}  # by a person; stands in place of the configured cap
    tightened: Caps = {}  # by the agent or its wrapper
    warned: Caps = {}  # the cap that the note to wrap up was about
    # The cap that ended it, and its size then: a larger one lets it go on.
    ended_by: CapName | None = None
    ended_at_cap: int = 0

    def caps(self, configured: Caps) -> Caps:
        if not self.raised and not self.tightened:
            return configured
        return tightest(configured | self.raised, self.tightened)

    def used(self, name: CapName, now: float) -> int:
        if name == "timeout":
            elapsed = now - self.started_at - self.waited if self.started_at else 0
            return max(round(elapsed * 1000), 0)
        if name == "max_usd":
            return self.usd
        return self.tokens if name == "max_tokens" else self.turns

    def held(self, name: CapName) -> int:
        if name == "max_usd":
            return self.held_usd
        if name == "max_tokens":
            return self.held_tokens
        return self.held_turns if name == "max_turns" else 0

    def raise_caps(self, caps: Caps) -> None:
        self.raised = self.raised | caps
        self.tightened = {name: cap for name, cap in self.tightened.items() if name not in caps}

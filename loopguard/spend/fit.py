"""Fits a call into what its caps have left: as it is, with a lower limit, as the last, or not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from loopguard.spend.bound import HIDDEN_TOKENS_PER_TURN, MIN_OUTPUT, CostBound
from loopguard.spend.rates import MILLION, round_up

# Output limits, in tokens. We go below the first only with a cap's last money.
USEFUL_OUTPUT = 4_096
MIN_LAST_OUTPUT = 64
# Anthropic's smallest thinking budget. The limit has to be above the budget.
MIN_THINKING = 1_024
_UNLIMITED = 10**12


@dataclass(slots=True)
class Headroom:
    """What one cap has left, in nanodollars or in tokens."""

    in_usd: bool
    left: int
    held: int  # by other calls, out of `left`
    ends_in_answer: bool  # a session's or phase's cap; a budget just runs out
    source: Any


class Outcome(Enum):
    SEND = auto()
    LAST = auto()  # send it as the final answer
    WAIT = auto()  # only other calls' holds are in the way
    REFUSE = auto()


class Fit(NamedTuple):
    outcome: Outcome
    room: Headroom | None = None  # the one in the way, or nearly
    limit: int | None = None  # to set; None leaves the request's own
    thinking: int | None = None


class _Need:
    """A call's costs in one room's unit."""

    __slots__ = (
        "expected",
        "growth",
        "input",
        "last_input",
        "rate",
        "reserve",
        "reserve_rate",
        "room",
    )

    def __init__(self, room: Headroom, bound: CostBound, last_output: int) -> None:
        self.room = room
        next_input = bound.expected + bound.growth + HIDDEN_TOKENS_PER_TURN
        if room.in_usd:
            rates = bound.rates()
            fresh = bound.input_rate(rates)
            read = fresh if rates.cache_read is None else rates.cache_read
            self.input, self.last_input = bound.input_usd(), bound.input_usd(tools=False)
            self.rate = bound.output_rate()
            self.expected = round_up((bound.expected - bound.cached) * fresh + bound.cached * read)
        else:
            fresh = MILLION
            self.input, self.last_input = bound.input_tokens(), bound.input_tokens(tools=False)
            self.rate = bound.choices * MILLION
            self.expected = bound.expected
        # The final answer misses the cache, and reads this call's output as well.
        self.reserve = round_up(next_input * fresh + last_output * self.rate)
        self.growth = round_up(bound.growth * fresh)
        self.reserve_rate = self.rate + fresh

    def affords(self, money: int, rate: int | None = None) -> int:
        """The output limit that `money` pays for; negative if not even the input."""
        rate = self.rate if rate is None else rate
        return -1 if money < 0 else money * MILLION // rate if rate else _UNLIMITED

    def is_near(self, output: int, least: int) -> bool:
        """Whether this call leaves no room for two more, and then the final answer.

        Calls write `output`, and none is sent without room for the `least` limit.
        """
        calls = 3 * self.expected + round_up((output + max(output, least)) * self.reserve_rate)
        return self.room.ends_in_answer and self.room.left < calls + self.growth + self.reserve

    def highest(self, money: int, reserving: bool) -> int:
        limit = self.affords(money - self.input)
        if reserving and self.room.ends_in_answer:
            # The hold is the ceiling. The reserve only plans, so it may count on the cache.
            return min(limit, self.affords(money - self.expected - self.reserve, self.reserve_rate))
        return limit


def fit(
    bound: CostBound,
    rooms: Sequence[Headroom],
    *,
    thinking: int,
    may_end: bool,
    last: bool,
    usual: int = USEFUL_OUTPUT,
) -> Fit:
    """`may_end`: the call could serve as a final answer. `last`: it has to be one.

    `usual`: the output that its session's calls are expected to have.
    """
    if not rooms:
        return Fit(Outcome.LAST if last else Outcome.SEND)
    most = bound.addable
    above_thinking = MIN_THINKING if thinking else 0
    needs = [_Need(room, bound, min(most // 2, MIN_OUTPUT) + above_thinking) for room in rooms]

    def tightest(limit_in: Callable[[_Need], int]) -> tuple[int, Headroom]:
        return min(((limit_in(need), need.room) for need in needs), key=lambda pair: pair[0])

    def floor(tokens: int) -> int:
        return min(most, tokens + above_thinking) if bound.limitable else most

    def lowered(outcome: Outcome, room: Headroom | None, limit: int) -> Fit:
        limit = min(limit, most)
        budget = max(limit // 4, MIN_THINKING) if thinking >= limit else None
        changed = bound.limitable and limit < bound.most
        return Fit(outcome, room, limit if changed else None, budget if thinking else None)

    tight: Headroom | None = None
    if not last:
        third, _ = tightest(lambda n: n.affords((n.room.left - n.room.held) // 3 - n.input))
        now, room = tightest(lambda n: n.highest(n.room.left - n.room.held, may_end))
        outputs = min(usual, floor(USEFUL_OUTPUT)), floor(MIN_OUTPUT)
        near = next((n.room for n in needs if may_end and n.is_near(*outputs)), None)
        if min(third, now) >= bound.most:
            return Fit(Outcome.SEND, near)
        alone, tight = tightest(lambda n: n.highest(n.room.left, may_end))
        wanted = max(third, floor(USEFUL_OUTPUT - above_thinking))
        if thinking and thinking + MIN_OUTPUT <= min(now, 2 * USEFUL_OUTPUT + wanted):
            wanted = max(wanted, thinking + MIN_OUTPUT)  # cheaper than a cache miss
        if now >= min(wanted, floor(USEFUL_OUTPUT - above_thinking)):
            return lowered(Outcome.SEND, near, min(wanted, now))
        ends = may_end and tight.ends_in_answer
        # A tool call that is cut off is worse than a refusal that explains itself.
        least = floor(MIN_OUTPUT if bound.tools or ends else MIN_LAST_OUTPUT)
        if alone >= least:
            return Fit(Outcome.WAIT, room) if room.held else lowered(Outcome.SEND, near, now)
        if not ends:
            return Fit(Outcome.REFUSE, tight)

    alone, room = tightest(lambda n: n.affords(n.room.left - n.last_input))
    if alone < floor(MIN_LAST_OUTPUT):
        return Fit(Outcome.REFUSE, room)
    now, room = tightest(lambda n: n.affords(n.room.left - n.room.held - n.last_input))
    if tight is not None and tight.held:  # what the others do not use may leave room to go on
        return Fit(Outcome.WAIT, tight)
    if now < min(alone, floor(USEFUL_OUTPUT)):
        return Fit(Outcome.WAIT, room)
    if now >= bound.most:
        return Fit(Outcome.LAST, tight)
    return lowered(Outcome.LAST, tight, now)

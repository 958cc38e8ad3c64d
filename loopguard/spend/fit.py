"""Fits a call into what its caps have left: as it is, with a lower limit, as the last, or not.

Invariants:

- The hold of a call that is sent fits in what every cap has free.
- A call waits only if other calls' holds are in the way, so every wait can end.
- A thinking budget stays below the output limit.

For example, with $1 left and output at $25 a million tokens, a limit of 32,000 ($0.80) is left
alone, and a stream holds only its first few seconds of it. A limit of 64,000 could pass the cap,
so it is lowered to what leaves room for a final answer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from msgspec.structs import replace

from loopguard.spend.bound import HIDDEN_TOKENS_PER_TURN, MIN_OUTPUT, CostBound
from loopguard.spend.rates import MILLION, round_up
from loopguard.wire.apis.base import MIN_THINKING

# Output limits, in tokens. We go below the first only with a cap's last money.
USEFUL_OUTPUT = 4_096
MIN_LAST_OUTPUT = 64
_UNLIMITED = 10**12


@dataclass(slots=True)
class Headroom:
    """What one cap has left, in nanodollars or in tokens."""

    in_usd: bool
    left: int
    held: int  # by other calls, out of `left`
    ends_in_answer: bool  # a session's or phase's cap; a budget just runs out
    source: Any  # the cap or budget itself, for the caller

    @property
    def free(self) -> int:
        return self.left - self.held


class Terms(NamedTuple):
    """How a call may be fitted."""

    may_end: bool = True  # it could serve as a final answer
    last: bool = False  # it has to be one
    thinking: int = 0  # the budget that it asks for
    lowered_thinking: int = 0  # the budget that its session's last call was given instead
    usual_output: int = USEFUL_OUTPUT  # what its session's calls are expected to write
    first_slice: int | None = None  # the output that it holds at first, if its hold rolls
    keeps_answer: bool = False  # what a final answer needs does not count as unspent
    shares: bool = False  # lower its limit so that other calls fit beside it


class Outcome(Enum):
    SEND = auto()
    LAST = auto()  # send it as the final answer
    WAIT = auto()  # only other calls' holds are in the way
    REFUSE = auto()


class Fit(NamedTuple):
    """What to do with a call, and the output limit and thinking budget to send it with."""

    outcome: Outcome
    room: Headroom | None = None  # the one that ends the call, holds it up or lowers its limit
    limit: int | None = None  # to set; None leaves the request's own
    thinking: int | None = None
    near: Headroom | None = None  # one that has room for only about two more calls
    needed: int = 0  # of `room`, to send a call that waits or is refused


class _Costs:
    """A call's costs in one cap's unit, nanodollars or tokens. Rates are for a million tokens."""

    def __init__(self, room: Headroom, bound: CostBound, last_output: int) -> None:
        self.room = room
        if room.in_usd:
            rates = bound.rates()
            fresh = bound.input_rate(rates)
            read = fresh if rates.cache_read is None else rates.cache_read
            uncached = bound.expected_input - bound.expected_cached
            self.input, self.last_input = bound.input_usd(), bound.input_usd(tools=False)
            self.rate = rates.highest_output * bound.choices
            self.expected = round_up(uncached * fresh + bound.expected_cached * read)
        else:
            fresh = MILLION
            self.input, self.last_input = bound.input_tokens(), bound.input_tokens(tools=False)
            self.rate = bound.choices * MILLION
            self.expected = bound.expected_input
        # The final answer misses the cache, and reads this call's output as well.
        next_input = bound.expected_input + bound.expected_growth + HIDDEN_TOKENS_PER_TURN
        self.reserve = round_up(next_input * fresh + last_output * self.rate)
        self.growth = round_up(bound.expected_growth * fresh)
        self.reserve_rate = self.rate + fresh  # a token is written now, and read again then

    def hold(self, output: int, last: bool) -> int:
        return (self.last_input if last else self.input) + round_up(output * self.rate)

    def affords(self, money: int, rate: int | None = None) -> int:
        """The output limit that `money` pays for; negative if it is below zero."""
        rate = self.rate if rate is None else rate
        if money < 0:
            return -1
        return money * MILLION // rate if rate else _UNLIMITED

    def highest(self, money: int, reserving: bool) -> int:
        """The highest limit within `money`; if `reserving`, one that leaves a final answer."""
        limit = self.affords(money - self.input)
        if reserving and self.room.ends_in_answer:
            # Only the hold has to be safe. The reserve is a plan, so it may count on cache hits.
            return min(limit, self.affords(money - self.expected - self.reserve, self.reserve_rate))
        return limit

    def is_near(self, usual: int, lowest: int) -> bool:
        """Whether this call leaves no room for two more, and then the final answer.

        Calls write `usual` tokens, and none is sent without room for the `lowest` limit.
        """
        calls = 3 * self.expected + round_up((usual + max(usual, lowest)) * self.reserve_rate)
        return self.room.ends_in_answer and self.room.left < calls + self.growth + self.reserve


def fit(bound: CostBound, rooms: Sequence[Headroom], terms: Terms) -> Fit:
    """Decide whether a call is sent, waits or is refused, and with what output limit."""
    if not rooms:
        return Fit(Outcome.LAST if terms.last else Outcome.SEND)
    fitted = _Fitter(bound, rooms, terms).fit()
    changes_thinking = terms.thinking and (fitted.thinking or 0) != terms.lowered_thinking
    if changes_thinking and bound.expected_cached:  # such a change misses the cache
        return _Fitter(replace(bound, expected_cached=0), rooms, terms).fit()
    return fitted


class _Fitter:
    """Tries output limits against every cap at once. A limit `alone` ignores others' holds."""

    def __init__(self, bound: CostBound, rooms: Sequence[Headroom], terms: Terms) -> None:
        self.bound, self.terms = bound, terms
        self.for_thinking = MIN_THINKING if terms.thinking else 0
        last_output = min(bound.highest_limit // 2, MIN_OUTPUT) + self.for_thinking
        self.costs = [_Costs(room, bound, last_output) for room in rooms]

    def fit(self) -> Fit:
        if self.terms.last:
            return self._final_answer(None)
        may_end = self.terms.may_end
        reserving = may_end and self.terms.keeps_answer
        alone, _ = self._tightest(lambda c: c.highest(c.room.left, reserving))
        # If the model's own maximum is only a guess, leave room for it to be wrong.
        guessed = self.bound.limitable and self.bound.highest_limit < self.bound.max_output
        affordable = alone >= self.bound.max_output * (2 if guessed else 1)
        # A whole hold of all that is left would keep every other call waiting.
        shares = self.terms.shares or (self.terms.first_slice is None and not affordable)
        if shares and (shared := self._share()):
            return shared._replace(near=self._near())
        # The highest limit that leaves room for a final answer, if this call could be one.
        highest, tight = self._tightest(lambda c: c.highest(c.room.left, may_end))
        ends = may_end and tight.room.ends_in_answer
        # A tool call that is cut off is worse than a refusal that explains itself.
        lowest = self._floor(MIN_OUTPUT if self.bound.has_tools or ends else MIN_LAST_OUTPUT)
        if highest < lowest:
            if ends:
                return self._final_answer(tight.room)
            return Fit(Outcome.REFUSE, tight.room, needed=tight.hold(lowest, last=False))
        if affordable and not shares:
            highest = alone
        elif guessed:
            highest = min(highest, self.bound.highest_limit)
        return self._send(Outcome.SEND, tight.room, highest)._replace(near=self._near())

    def _share(self) -> Fit | None:
        """Send the call with about a third of what is free, if that leaves it a useful limit."""
        terms = self.terms
        third, tight = self._tightest(lambda c: c.affords(c.room.free // 3 - c.input))
        now, _ = self._tightest(lambda c: c.highest(c.room.free, terms.may_end))
        useful = self._floor(USEFUL_OUTPUT - self.for_thinking)
        if now < useful:
            return None
        wanted = max(third, useful)
        thinking = terms.lowered_thinking or terms.thinking
        if thinking and thinking + MIN_OUTPUT <= min(now, 2 * USEFUL_OUTPUT + wanted):
            wanted = max(wanted, thinking + MIN_OUTPUT)  # cheaper than a cache miss
        return self._with_limit(Outcome.SEND, tight.room, min(wanted, now))

    def _final_answer(self, ended_by: Headroom | None) -> Fit:
        """Send the call as the last, with all that is left. `ended_by` is the cap in the way."""
        alone, tight = self._tightest(lambda c: c.affords(c.room.left - c.last_input))
        lowest = self._floor(MIN_LAST_OUTPUT)
        if alone < lowest:
            return Fit(Outcome.REFUSE, tight.room, needed=tight.hold(lowest, last=True))
        if ended_by is not None and ended_by.held:  # calls in flight may use less than they hold
            return Fit(Outcome.WAIT, ended_by, needed=ended_by.left)
        now, _ = self._tightest(lambda c: c.affords(c.room.free - c.last_input))
        if self.terms.shares and now >= min(alone, self._floor(USEFUL_OUTPUT)):
            return self._with_limit(Outcome.LAST, ended_by or tight.room, now)
        return self._send(Outcome.LAST, ended_by or tight.room, alone)

    def _send(self, outcome: Outcome, room: Headroom, limit: int) -> Fit:
        """Send the call with at most this limit, or wait if its hold does not fit yet."""
        fitted = self._with_limit(outcome, room, limit)
        output = fitted.limit or self.bound.max_output
        output = min(output, self.terms.first_slice or output)
        for costs in self.costs:
            room, needed = costs.room, costs.hold(output, outcome is Outcome.LAST)
            if room.held:
                # Streams in flight must be able to grow, so a large call leaves them a fifth.
                needed = min(needed + room.left // 5, 4 * needed, room.left)
                if needed > room.free:
                    return Fit(Outcome.WAIT, room, needed=needed)
        return fitted

    def _with_limit(self, outcome: Outcome, room: Headroom, limit: int) -> Fit:
        if limit >= self.bound.max_output or not self.bound.limitable:
            return Fit(outcome, room)
        limit = min(limit, self.bound.highest_limit)
        return Fit(outcome, room, limit, self._thinking_under(limit))

    def _thinking_under(self, limit: int) -> int | None:
        """The thinking budget to set, if the request's own is in the way of this limit."""
        if self.terms.thinking < limit:
            return None
        # Each change costs a cache miss, so the last one stays unless there is far more room.
        if limit // 8 <= self.terms.lowered_thinking < limit and self.terms.lowered_thinking:
            return self.terms.lowered_thinking
        return max(limit // 2, MIN_THINKING)

    def _near(self) -> Headroom | None:
        """Return a cap that has room for only about two more calls, if there is one."""
        if not self.terms.may_end:
            return None
        usual = min(self.terms.usual_output, self._floor(USEFUL_OUTPUT))
        lowest = self._floor(MIN_OUTPUT)
        return next((c.room for c in self.costs if c.is_near(usual, lowest)), None)

    def _floor(self, tokens: int) -> int:
        """The output that has to be affordable for the model to write `tokens` of answer."""
        bound = self.bound
        if bound.limitable:
            return min(bound.highest_limit, tokens + self.for_thinking)
        return min(bound.max_output, self.terms.first_slice or bound.max_output)

    def _tightest(self, limit_in: Callable[[_Costs], int]) -> tuple[int, _Costs]:
        """Return the lowest of the caps' limits, with the costs for the cap that sets it."""
        return min(((limit_in(costs), costs) for costs in self.costs), key=lambda pair: pair[0])

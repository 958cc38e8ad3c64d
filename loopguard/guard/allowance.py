"""Every cap that applies to one call: its session's, its phase's and its budgets'."""

from typing import NamedTuple

from loopguard.config import Settings
from loopguard.sessions import messages
from loopguard.sessions.messages import Reached
from loopguard.spend.bound import MIN_OUTPUT, CostBound
from loopguard.spend.budgets import BudgetPeriod
from loopguard.spend.caps import CapName
from loopguard.spend.fit import (
    MIN_LAST_OUTPUT,
    MIN_THINKING,
    USEFUL_OUTPUT,
    Fit,
    Headroom,
    Outcome,
    fit,
)
from loopguard.store import accounting
from loopguard.store.records import Session
from loopguard.store.unit_of_work import UnitOfWork

_NEAR_PERCENT, _SPENT_PERCENT = 80, 85
# A recount is a round trip, so short of a refusal it is made only if the bound may be this far out.
_DOUBTFUL_TOKENS = 1_500
_AMPLE_HOLDS = 8
_RANK = {Outcome.REFUSE: 0, Outcome.LAST: 1, Outcome.WAIT: 2, Outcome.SEND: 2}


class Allowed(NamedTuple):
    hold: tuple[int, int]  # nanodollars and tokens
    input_tokens: int
    limit: int | None = None
    thinking: int | None = None
    near: Reached | None = None  # time to wrap up
    ends: Reached | None = None  # this call is the final answer

    @classmethod
    def unchanged(cls, bound: CostBound | None) -> "Allowed":
        return cls(bound.hold(bound.most), bound.input_tokens()) if bound else cls((0, 0), 0)


class Denied(NamedTuple):
    reason: str
    message: str
    ends: bool = False  # nothing smaller should be tried either
    by: Reached | BudgetPeriod | None = None


class Queue(NamedTuple):
    """Only other calls' holds are in the way."""

    line: str


class Doubt(NamedTuple):
    """The bound by bytes is in the way, and a true count might not be."""


class _Share(NamedTuple):
    span: BudgetPeriod
    name: CapName
    cap: int
    used: int


class Allowance:
    def __init__(
        self,
        work: UnitOfWork,
        settings: Settings,
        session: Session,
        phase: str,
        spans: list[BudgetPeriod],
    ) -> None:
        self._work, self._settings, self._session = work, settings, session
        self._accounts = dict(zip(("", phase), accounting.accounts(session, phase), strict=False))
        self._caps = [
            Reached(name, cap, account.used(name, work.now), own)
            for own, account in self._accounts.items()
            for name, cap in account.caps(settings.phase_caps(own) if own else session.caps).items()
        ]
        self._rooms = [
            Headroom(cap.name == "max_usd", cap.cap - cap.used, self._held(cap), True, cap)
            for cap in self._caps
            if cap.name in ("max_usd", "max_tokens")
        ]
        for span in spans:
            period = work.open_period(span)
            usd, tokens = accounting.limits(span, period)
            if usd is not None:
                share = _Share(span, "max_usd", usd, period.usd)
                self._rooms.append(Headroom(True, usd - period.usd, period.held_usd, False, share))
            if tokens is not None:
                share = _Share(span, "max_tokens", tokens, period.tokens)
                self._rooms.append(
                    Headroom(False, tokens - period.tokens, period.held_tokens, False, share)
                )
        self._spares_turn = False
        self.capped = bool(self._caps or self._rooms)

    def _held(self, cap: Reached) -> int:
        return self._accounts[cap.phase].held(cap.name)

    def spare_final_answer(self) -> None:
        """Keep from a side call what the session's own thread needs for its last word."""
        usd, tokens = self._session.reserve
        self._spares_turn = bool(tokens)
        for room in self._rooms:
            if room.ends_in_answer:
                room.left -= usd if room.in_usd else tokens

    def for_unmetered(self, path: str) -> Allowed | Denied | Queue:
        strict = self._settings.session.unbounded == "refuse"
        if any(room.in_usd or strict for room in self._rooms):
            return self._ended(free=False) or Denied("unpriced", messages.unmetered(path))
        for room in self._rooms:
            # A ceiling is never quite reached. A budget is used up when no useful call fits.
            least = USEFUL_OUTPUT if isinstance(room.source, _Share) and room.source.used else 1
            if room.left < least:
                return self._out_of(room, least)
        counted = self._ended(free=False) or self._count_turn(may_end=False)
        return counted if isinstance(counted, Denied | Queue) else Allowed.unchanged(None)

    def for_call(
        self,
        bound: CostBound,
        model: str,
        *,
        thinking: int,
        may_end: bool,
        last: bool,
        recounted: bool,
    ) -> Allowed | Denied | Queue | Doubt:
        unchanged = Allowed.unchanged(bound)
        if not self.capped or (not last and self._is_ample(bound, unchanged.hold, thinking)):
            return unchanged
        free = bound.price is not None and bound.price.free
        rooms = [room for room in self._rooms if not (free and room.in_usd)]
        ends = self._ended(free) or self._count_turn(may_end)
        if isinstance(ends, Denied | Queue):
            return ends
        if bound.price is None and any(room.in_usd for room in rooms):
            return Denied("unpriced", messages.unpriced(model))
        if bound.unbounded and rooms and self._settings.session.unbounded == "refuse":
            return Denied("unbounded", messages.unbounded(bound.unbounded))

        kept = min(thinking, self._session.thinking or thinking)
        last = last or ends is not None
        usual = self._usual_output()
        fitted = fit(bound, rooms, thinking=kept, may_end=may_end, last=last, usual=usual)
        wanted = Outcome.LAST if last else Outcome.SEND
        if not recounted and _RANK[fitted.outcome] < _RANK[wanted]:
            hoped = bound.hoped()
            better = fit(hoped, rooms, thinking=kept, may_end=may_end, last=last)
            worth = (
                fitted.outcome is Outcome.REFUSE or bound.tokens - hoped.tokens > _DOUBTFUL_TOKENS
            )
            if worth and _RANK[better.outcome] > _RANK[fitted.outcome]:
                return Doubt()
        if fitted.room is not None and fitted.outcome is Outcome.WAIT:
            source = fitted.room.source
            return Queue(source.span.id if isinstance(source, _Share) else self._session.name)
        if fitted.room is not None and fitted.outcome is Outcome.REFUSE:
            floor = MIN_OUTPUT if bound.tools and not last else MIN_LAST_OUTPUT
            floor += MIN_THINKING if kept else 0
            least = bound.hold(min(bound.addable, floor) if bound.limitable else bound.most)
            return self._out_of(fitted.room, least[0 if fitted.room.in_usd else 1])
        return self._allow(bound, fitted, ends, kept if kept != thinking else None, may_end, free)

    def _usual_output(self) -> int:
        """Twice the session's mean, since a call or two that are longer must fit as well."""
        turns = self._session.account.turns
        return 2 * self._session.output_tokens // turns if turns else USEFUL_OUTPUT

    def _is_ample(self, bound: CostBound, hold: tuple[int, int], thinking: int) -> bool:
        """Whether every cap is so far off that there is nothing to work out, as for most calls."""
        if bound.price is None or bound.unbounded or (thinking and self._session.thinking):
            return False
        for cap in self._caps:
            used = cap.used + self._held(cap) + 1
            if 2 * used >= cap.cap or self._accounts[cap.phase].ended_by:
                return False
        for room in self._rooms:
            if _AMPLE_HOLDS * hold[0 if room.in_usd else 1] > room.left - room.held:
                return False
        return True

    def _allow(
        self,
        bound: CostBound,
        fitted: Fit,
        ends: Reached | None,
        kept: int | None,
        may_end: bool,
        free: bool,
    ) -> Allowed:
        tight = fitted.room.source if fitted.room and fitted.room.ends_in_answer else None
        tools = fitted.outcome is Outcome.SEND
        near = None
        if tools and may_end:
            # A turn counts as it begins; money and time only once they are spent.
            nearly = (
                cap
                for cap in self._caps
                if (cap.used + (cap.name == "max_turns")) * 100 >= cap.cap * _NEAR_PERCENT
                and not (free and cap.name == "max_usd")
            )
            candidates = [*nearly, *([tight] if tight and tight.used else [])]
            near = next((cap for cap in candidates if not self._was_warned(cap.phase)), None)
        return Allowed(
            bound.hold(bound.most if fitted.limit is None else fitted.limit, tools),
            bound.input_tokens(tools),
            fitted.limit,
            fitted.thinking or kept,
            near,
            None if tools else ends or tight,
        )

    def _was_warned(self, phase: str) -> bool:
        """There is one note to wrap up, unless the cap that it named has been raised since."""
        warned = self._accounts[phase].warned
        return any(c.phase == phase and c.cap <= warned.get(c.name, -1) for c in self._caps)

    def _ended(self, free: bool) -> Denied | None:
        for cap in self._caps:
            account = self._accounts[cap.phase]
            ended = account.ended_by == cap.name and cap.cap <= account.ended_at_cap
            if ended and not (free and cap.name == "max_usd"):
                return self._denied(cap)
        return None

    def _count_turn(self, may_end: bool) -> Reached | Denied | Queue | None:
        """Gives the cap on turns or time that makes this call the last, if one does."""
        ends = None
        for cap in self._caps:
            if cap.name == "timeout" and cap.used >= cap.cap:
                if not may_end or not self._accounts[cap.phase].turns:
                    return self._denied(cap, latch=may_end)
                ends = cap
            elif cap.name == "max_turns":
                left = cap.cap - cap.used
                if left <= self._spares_turn:
                    return self._denied(cap, latch=left <= 0)
                left -= self._spares_turn
                if left <= self._held(cap):
                    return Queue(self._session.name)
                if left == self._held(cap) + 1 and may_end:
                    ends = cap._replace(used=cap.cap)
        return ends

    def _denied(self, cap: Reached, needs: int = 0, latch: bool = True) -> Denied:
        message = messages.cap_reached(self._session.id, cap, needs)
        return Denied(cap.name, message, latch, cap if latch else None)

    def _out_of(self, room: Headroom, needs: int) -> Denied:
        source = room.source
        if isinstance(source, _Share):
            message = messages.budget_spent(*source, needs)
            return Denied("budget", message, 2 * source.used >= source.cap, source.span)
        # One outsize request does not end a session that has money left for smaller ones.
        spent = source.used * 100 >= source.cap * _SPENT_PERCENT
        return self._denied(source, needs, latch=spent and not self._spares_turn)

    def enforce(self, verdict: Allowed | Denied) -> None:
        """Keep what later calls must know of this verdict."""
        by = verdict.ends if isinstance(verdict, Allowed) else verdict.by
        if isinstance(by, Reached):
            account = self._accounts[by.phase]
            account.ended_by, account.ended_at_cap = by.name, by.cap
        elif by is not None:
            accounting.announce_use(self._work, by, refusing=True)
        if isinstance(verdict, Allowed) and verdict.thinking:
            self._session.thinking = verdict.thinking

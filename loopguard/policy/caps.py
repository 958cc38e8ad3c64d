"""Keeps a call under its caps and budgets, and sizes its hold."""

from msgspec.structs import replace

from loopguard.policy import notes
from loopguard.policy.call import PreparedCall, Snapshot
from loopguard.policy.decision import Decision, DueNote, Forward, Hold, Reject, Stop, Wait
from loopguard.policy.headroom import BudgetUsage, headrooms, session_caps
from loopguard.sessions import messages
from loopguard.spend.bound import MIN_OUTPUT, CostBound
from loopguard.spend.caps import CapUsage
from loopguard.spend.fit import (
    MIN_LAST_OUTPUT,
    MIN_THINKING,
    USEFUL_OUTPUT,
    Fit,
    Headroom,
    Outcome,
    fit,
)

_WRAP_UP_PERCENT = 80
# Below this share of a cap, one request that is too large does not end the session.
_SPENT_PERCENT = 85
# A count is a round trip, so short of a refusal it is made only if the bound may be this far out.
_WORTH_COUNTING_TOKENS = 1_500
# A cap with room for this many of the call's worst case needs no closer look.
_AMPLE_HOLDS = 8
# For our note on a cap, which is written after the call is known to fit.
_CLOSING_NOTE_TOKENS = 200
_RANK = {Outcome.REFUSE: 0, Outcome.LAST: 1, Outcome.WAIT: 2, Outcome.SEND: 2}


def hold_for(bound: CostBound | None, limit: int | None = None, tools: bool = True) -> Hold:
    """The hold of a call with this output limit, or with its own."""
    if bound is None:
        return Hold()
    usd, tokens = bound.hold(bound.most if limit is None else limit, tools)
    return Hold(usd, bound.input_tokens(tools), tokens - bound.input_tokens(tools))


def check(call: PreparedCall, snapshot: Snapshot, so_far: Forward) -> Decision:
    caps = session_caps(call.settings, snapshot)
    if not caps and not snapshot.budgets:
        return so_far
    checker = _Checker(call, snapshot, replace(so_far, capped=True), caps)
    return checker.unmetered() if call.bound is None else checker.metered(call.bound)


class _Checker:
    """The steps of one check, which share the call and what its caps have left."""

    def __init__(
        self, call: PreparedCall, snapshot: Snapshot, so_far: Forward, caps: list[CapUsage]
    ) -> None:
        self.call, self.snapshot, self.so_far, self.caps = call, snapshot, so_far, caps
        self.session = snapshot.session
        self.may_end = not snapshot.side
        self.strict = call.settings.session.unbounded == "refuse"
        self.free = call.is_free
        # A side call may not spend what the final answer needs. Compaction makes that cheaper.
        spares_answer = snapshot.side and not call.client.side and call.bound is not None
        reserve = self.session.reserve if spares_answer else (0, 0)
        self.spared_turns = 1 if reserve[1] else 0
        rooms = headrooms(caps, snapshot, reserve)
        self.rooms = [room for room in rooms if not (self.free and room.in_usd)]

    def unmetered(self) -> Decision:
        if ended := self._ended():
            return ended
        if any(room.in_usd or self.strict for room in self.rooms):
            return self._refuse("unpriced", messages.unmetered(self.call.path))
        for room in self.rooms:
            # A ceiling is never quite reached. A budget is used up when no useful call fits.
            in_use = isinstance(room.source, BudgetUsage) and room.source.used
            needed = USEFUL_OUTPUT if in_use else 1
            if room.left < needed:
                return self._out_of(room, needed)
        turn = self._count_turn()
        return turn if isinstance(turn, Decision) else self.so_far

    def metered(self, bound: CostBound) -> Decision:
        call, so_far = self.call, self.so_far
        closing_note = _CLOSING_NOTE_TOKENS if self.may_end else 0
        bound = bound.plus(notes.max_tokens(so_far, bound.first_new) + closing_note)
        asked_thinking = call.request.options.thinking if call.request else 0
        if so_far.stop is None and self._is_ample(bound, asked_thinking):
            return replace(so_far, hold=hold_for(bound))
        ends = self._ended() or self._count_turn()
        if isinstance(ends, Decision):
            return ends
        if bound.price is None and any(room.in_usd for room in self.rooms):
            return self._refuse("unpriced", messages.unpriced(call.row.model))
        if bound.unbounded and self.rooms and self.strict:
            return self._refuse("unbounded", messages.unbounded(bound.unbounded))

        thinking = min(asked_thinking, self.session.thinking or asked_thinking)
        last = so_far.stop is not None or ends is not None
        fitted = self._fit(bound, thinking, last)
        if self._count_may_help(bound, fitted, thinking, last):
            return so_far.wait("count")
        if fitted.room is not None and fitted.outcome is Outcome.WAIT:
            return self._wait(fitted.room)
        if fitted.room is not None and fitted.outcome is Outcome.REFUSE:
            floor = MIN_OUTPUT if bound.tools and not last else MIN_LAST_OUTPUT
            floor += MIN_THINKING if thinking else 0
            usd, tokens = bound.hold(min(bound.addable, floor) if bound.limitable else bound.most)
            return self._out_of(fitted.room, usd if fitted.room.in_usd else tokens)
        forward = replace(
            so_far,
            hold=hold_for(bound, fitted.limit, tools=fitted.outcome is Outcome.SEND),
            limit=fitted.limit,
            thinking=fitted.thinking or (thinking if thinking != asked_thinking else None),
        )
        tight = fitted.room.source if fitted.room and fitted.room.ends_in_answer else None
        if fitted.outcome is Outcome.LAST:
            return self._final_answer(forward, ends or tight)
        return self._with_wrap_up(forward, tight) if self.may_end else forward

    def _is_ample(self, bound: CostBound, thinking: int) -> bool:
        """Whether every cap is so far off that there is nothing to work out, as for most calls."""
        if bound.price is None or bound.unbounded or (thinking and self.session.thinking):
            return False
        for cap in self.caps:
            account = self.session.account_of(cap.phase)
            if 2 * (cap.used + account.held(cap.name) + 1) >= cap.cap or account.ended_by:
                return False
        usd, tokens = bound.hold(bound.most)
        return all(
            _AMPLE_HOLDS * (usd if room.in_usd else tokens) <= room.left - room.held
            for room in self.rooms
        )

    def _fit(self, bound: CostBound, thinking: int, last: bool) -> Fit:
        # Twice the session's mean output, since a call or two that are longer must fit as well.
        turns = self.session.account.turns
        usual = 2 * self.session.output_tokens // turns if turns else USEFUL_OUTPUT
        return fit(
            bound, self.rooms, thinking=thinking, may_end=self.may_end, last=last, usual=usual
        )

    def _count_may_help(self, bound: CostBound, fitted: Fit, thinking: int, last: bool) -> bool:
        """Whether the provider's free count of the request could bring a better outcome."""
        wanted = Outcome.LAST if last else Outcome.SEND
        counted = self.call.counted or self.call.settings.observe
        if counted or _RANK[fitted.outcome] >= _RANK[wanted]:
            return False
        lowest = bound.hoped()
        far_out = bound.tokens - lowest.tokens > _WORTH_COUNTING_TOKENS
        better = _RANK[self._fit(lowest, thinking, last).outcome] > _RANK[fitted.outcome]
        return better and (far_out or fitted.outcome is Outcome.REFUSE)

    def _final_answer(self, forward: Forward, cap: CapUsage | None) -> Decision:
        if forward.stop is not None:  # a loop has asked for one already
            return replace(forward, stop=replace(forward.stop, cap=cap))
        if cap is None:
            return forward
        by_model = self.call.can_give_final_answer
        message = messages.cap_reached(self.session, cap, last=by_model)
        stop = Stop(cap.name, message, f"ended it at the {cap.title}: {cap.figures}.", cap=cap)
        if not by_model:
            return forward.respond(stop)
        steers = (due for due in forward.due if due.kind == "steer")
        note = DueNote("final", messages.last_call_note(cap))
        return replace(forward, stop=stop, due=(*steers, note))

    def _with_wrap_up(self, forward: Forward, tight: CapUsage | None) -> Forward:
        near = [cap for cap in self.caps if self._is_near(cap)]
        if tight and tight.used:
            near.append(tight)
        cap = next((cap for cap in near if not self._was_warned(cap.phase)), None)
        if cap is None:
            return forward
        summary = f"asked it to wrap up: {cap.figures} used."
        note = DueNote("wrap_up", messages.wrap_up_note(cap), cap.name, summary, cap)
        return replace(forward, due=(*forward.due, note))

    def _is_near(self, cap: CapUsage) -> bool:
        if self.free and cap.name == "max_usd":
            return False
        # A turn counts as it begins; money and time only once they are spent.
        used = cap.used + 1 if cap.name == "max_turns" else cap.used
        return used * 100 >= cap.cap * _WRAP_UP_PERCENT

    def _was_warned(self, phase: str) -> bool:
        """There is one note to wrap up, unless the cap that it named has been raised since."""
        warned = self.session.account_of(phase).warned
        return any(c.phase == phase and c.cap <= warned.get(c.name, -1) for c in self.caps)

    def _ended(self) -> Reject | None:
        """Reject the call if a cap has ended its session or phase, and has not been raised."""
        for cap in self.caps:
            account = self.session.account_of(cap.phase)
            ended = account.ended_by == cap.name and cap.cap <= account.ended_at_cap
            if ended and not (self.free and cap.name == "max_usd"):
                return self._reached(cap)
        return None

    def _count_turn(self) -> CapUsage | Decision | None:
        """Check the caps on turns and time. Returns the cap that makes this call the last."""
        ends = None
        for cap in self.caps:
            account = self.session.account_of(cap.phase)
            if cap.name == "timeout" and cap.used >= cap.cap:
                if not self.may_end or not account.turns:
                    return self._reached(cap, ends=self.may_end)
                ends = cap
            elif cap.name == "max_turns":
                left = cap.cap - cap.used - self.spared_turns
                if left <= 0:
                    return self._reached(cap, ends=cap.used >= cap.cap)
                if left <= account.held_turns:
                    return self.so_far.wait("capacity")
                if left == account.held_turns + 1 and self.may_end:
                    ends = cap._replace(used=cap.cap)
        return ends

    def _wait(self, room: Headroom) -> Wait:
        budget = room.source.period if isinstance(room.source, BudgetUsage) else None
        return self.so_far.wait("capacity", budget=budget)

    def _out_of(self, room: Headroom, needed: int) -> Reject:
        source = room.source
        if isinstance(source, BudgetUsage):
            return self._refuse(
                "budget",
                messages.budget_spent(*source, needed),
                halts=2 * source.used >= source.cap,
                budget=source,
                needed=needed,
            )
        spent = source.used * 100 >= source.cap * _SPENT_PERCENT
        return self._reached(source, needed, ends=spent and not self.spared_turns)

    def _reached(self, cap: CapUsage, needed: int = 0, ends: bool = True) -> Reject:
        message = messages.cap_reached(self.session, cap, needed)
        return self._refuse(cap.name, message, halts=ends, cap=cap if ends else None)

    def _refuse(
        self,
        reason: str,
        message: str,
        *,
        halts: bool = False,
        cap: CapUsage | None = None,
        budget: BudgetUsage | None = None,
        needed: int = 0,
    ) -> Reject:
        stop = Stop(reason, message, f"refused a call. {message}", halts, cap=cap)
        if budget is not None:
            amounts = (needed, 0) if budget.name == "max_usd" else (0, needed)
            stop = replace(stop, budget=budget.period, needed=amounts)
        return self.so_far.reject(stop)

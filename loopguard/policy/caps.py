"""Keeps a call under its caps and budgets, and sizes its hold."""

from msgspec.structs import replace

from loopguard.policy import holds, notes, wrap_up
from loopguard.policy.call import PreparedCall, Snapshot
from loopguard.policy.decision import Decision, DueNote, Forward, Hold, Reject, Stop, Wait
from loopguard.policy.headroom import BudgetUsage, headrooms, session_caps
from loopguard.sessions import messages
from loopguard.spend.bound import CostBound
from loopguard.spend.caps import CapUsage
from loopguard.spend.fit import USEFUL_OUTPUT, Fit, Headroom, Outcome, Terms, fit

# Below this share of a cap, one request that is too large does not end the session.
_SPENT_PERCENT = 85
# A count is a round trip, so it is made for a small gain only if the bound may be this far out.
_WORTH_COUNTING_TOKENS = 1_500
# A cap with room for this many of the call's worst case needs no closer look.
_AMPLE_HOLDS = 8
# For our note on a cap, which is written after the call is known to fit.
_CLOSING_NOTE_TOKENS = 200
_RANK = {Outcome.REFUSE: 0, Outcome.LAST: 1, Outcome.WAIT: 2, Outcome.SEND: 3}


def check(call: PreparedCall, snapshot: Snapshot, so_far: Forward) -> Decision:
    caps = session_caps(call.settings, snapshot)
    decision: Decision = so_far
    if caps or snapshot.budgets:
        checker = _Checker(call, snapshot, replace(so_far, capped=True), caps)
        decision = checker.unmetered() if call.bound is None else checker.metered(call.bound)
    if isinstance(decision, Forward) and not (decision.stop or snapshot.side):
        return wrap_up.take_back(snapshot, decision, caps)
    return decision


class _Checker:
    """The steps of one check, which share the call and what its caps have left."""

    def __init__(
        self, call: PreparedCall, snapshot: Snapshot, so_far: Forward, caps: list[CapUsage]
    ) -> None:
        self.call, self.snapshot, self.so_far, self.caps = call, snapshot, so_far, caps
        self.session = snapshot.session
        self.may_end = not snapshot.side
        self.strict = call.settings.session.unbounded == "refuse"
        self.free, self.contact = call.is_free, call.settings.contact
        # A side call may not spend what the final answer needs. Compaction makes that cheaper.
        spares_answer = snapshot.side and not call.client.side and call.bound is not None
        reserve = self.session.reserve if spares_answer else (0, 0)
        self.spared_turns = 1 if reserve[1] else 0
        self.rooms = headrooms(caps, snapshot, reserve, free=self.free)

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
        bound = bound.plus_tokens(notes.max_tokens(so_far, bound.first_new_item) + closing_note)
        hold = holds.first_hold(call, bound)
        if so_far.stop is None and self._is_ample(bound, hold):
            return self._with_hold(hold)
        ends = self._ended() or self._count_turn()
        if isinstance(ends, Decision):
            return ends
        if bound.price is None and any(room.in_usd for room in self.rooms):
            return self._refuse("unpriced", messages.unpriced(call.row.model))
        if bound.unbounded and self.rooms and self.strict:
            if self._can_count() and not bound.lowest().unbounded:
                return so_far.wait("count")
            return self._refuse("unbounded", messages.unbounded(bound.unbounded))

        terms = self._terms(last=so_far.stop is not None or ends is not None)
        fitted = self._fit(bound, terms)
        if self._count_may_help(bound, fitted, terms):
            return so_far.wait("count")
        if fitted.room is not None and fitted.outcome is Outcome.WAIT:
            return self._wait(fitted.room, fitted.needed)
        if fitted.room is not None and fitted.outcome is Outcome.REFUSE:
            return self._out_of(fitted.room, fitted.needed)
        forward = self._forward(bound, fitted)
        if fitted.outcome is Outcome.LAST:
            ended_by = fitted.room.source if fitted.room and not terms.last else None
            return self._final_answer(forward, ends or ended_by)
        if not self.may_end:
            return forward
        caps = [cap for cap in self.caps if not (self.free and cap.name == "max_usd")]
        return wrap_up.warn(
            self.snapshot, forward, caps, fitted.near.source if fitted.near else None
        )

    def _is_ample(self, bound: CostBound, hold: Hold) -> bool:
        """Whether every cap is so far off that there is nothing to work out, as for most calls."""
        if bound.price is None or bound.unbounded:
            return False
        for cap in self.caps:
            account = self.session.account_of(cap.phase)
            if 2 * (cap.used + account.held(cap.name) + 1) >= cap.cap or account.ended_by:
                return False
        usd, tokens = hold.whole_usd, hold.input_tokens + hold.max_output_tokens
        return all(_AMPLE_HOLDS * (usd if r.in_usd else tokens) <= r.free for r in self.rooms)

    def _terms(self, last: bool) -> Terms:
        call, turns = self.call, self.session.account.turns
        return Terms(
            may_end=self.may_end,
            last=last,
            thinking=call.request.options.thinking if call.request else 0,
            lowered_thinking=self.session.thinking,
            # Twice the mean, since a call or two that are longer must fit as well.
            usual_output=2 * self.session.output_tokens // turns if turns else USEFUL_OUTPUT,
            first_slice=holds.first_slice(call),
            keeps_answer=any(2 * cap.used >= cap.cap for cap in self.caps),
            shares=not call.rolls and (call.settings.session.holds != "rolling" or call.impatient),
        )

    def _fit(self, bound: CostBound, terms: Terms) -> Fit:
        """Fit the call. If its host refuses our limit, go without one wherever the caps allow."""
        if "limit" in self.call.refused:
            fitted = fit(replace(bound, limitable=False), self.rooms, terms._replace(may_end=False))
            if _RANK[fitted.outcome] >= _RANK[Outcome.LAST if terms.last else Outcome.WAIT]:
                return fitted
            if bound.highest_limit < bound.max_output:  # our guess may be beyond a small context
                bound = replace(bound, highest_limit=min(bound.highest_limit, USEFUL_OUTPUT))
        return fit(bound, self.rooms, terms)

    def _can_count(self) -> bool:
        call = self.call
        countable = call.request is not None and call.request.countable
        return countable and not (call.counted or call.settings.observe)

    def _count_may_help(self, bound: CostBound, fitted: Fit, terms: Terms) -> bool:
        """Whether the call is held back or lowered by bytes that the provider could count."""
        wanted = Outcome.LAST if terms.last else Outcome.SEND
        if not self._can_count() or (fitted.outcome is wanted and fitted.limit is None):
            return False
        hoped = self._fit(bound.lowest(), terms)
        far_out = bound.max_input - bound.min_input > _WORTH_COUNTING_TOKENS
        if _RANK[hoped.outcome] > _RANK[fitted.outcome]:
            return far_out or fitted.outcome is not Outcome.WAIT
        return fitted.limit is not None and (far_out or hoped.limit is None)

    def _with_hold(self, hold: Hold) -> Forward:
        at_risk = holds.is_at_risk(hold, self.rooms, self.session.account.held_turns + 1)
        return replace(self.so_far, hold=hold, at_risk=at_risk)

    def _forward(self, bound: CostBound, fitted: Fit) -> Forward:
        hold = holds.first_hold(self.call, bound, fitted.limit, fitted.outcome is Outcome.SEND)
        forward = self._with_hold(hold)
        if fitted.limit is None or fitted.room is None:
            return forward
        lowered_by = self._explain_lowering(fitted.room.source)
        return replace(forward, limit=fitted.limit, thinking=fitted.thinking, lowered_by=lowered_by)

    def _explain_lowering(self, usage: CapUsage | BudgetUsage) -> str:
        if isinstance(usage, BudgetUsage):
            figures = CapUsage(usage.name, usage.cap, usage.used).figures
            return f"to stay under the budget {usage.period.budget.name}: {figures} used."
        remedy = messages.resume_command(self.session.id, usage)
        return f"to stay under the {usage.title}: {usage.figures} used. For more room: {remedy}"

    def _final_answer(self, forward: Forward, cap: CapUsage | None) -> Decision:
        if forward.stop is not None:  # a loop has asked for one already
            return replace(forward, stop=replace(forward.stop, cap=cap))
        if cap is None:
            return forward
        by_model = self.call.can_give_final_answer
        message = messages.cap_reached(self.session, cap, last=by_model, contact=self.contact)
        stop = Stop(cap.name, message, f"ended it at the {cap.title}: {cap.figures}.", cap=cap)
        if not by_model:
            return forward.respond(stop)
        steers = (due for due in forward.due if due.kind == "steer")
        note = DueNote("final", messages.last_call_note(cap))
        return replace(forward, stop=stop, due=(*steers, note))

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

    def _wait(self, room: Headroom, needed: int) -> Wait:
        budget = room.source.period if isinstance(room.source, BudgetUsage) else None
        missing = needed - room.free
        shortfall = (missing, 0) if room.in_usd else (0, missing)
        return self.so_far.wait("capacity", budget=budget, shortfall=shortfall)

    def _out_of(self, room: Headroom, needed: int) -> Reject:
        source = room.source
        if isinstance(source, BudgetUsage):
            return self._refuse(
                "budget",
                messages.budget_spent(*source, needed, self.contact),
                halts=2 * source.used >= source.cap,
                budget=source,
                needed=needed,
            )
        spent = source.used * 100 >= source.cap * _SPENT_PERCENT
        return self._reached(source, needed, ends=spent and not self.spared_turns)

    def _reached(self, cap: CapUsage, needed: int = 0, ends: bool = True) -> Reject:
        message = messages.cap_reached(self.session, cap, needed, contact=self.contact)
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

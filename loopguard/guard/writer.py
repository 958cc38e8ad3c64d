"""The one writer of decisions: it reads a call's rows, asks the policies, and applies the result.

Each operation changes nothing but the unit of work, so it can be run again with its transaction.
"""

from typing import Any

import msgspec
from msgspec.structs import replace

from loopguard import events, policy
from loopguard.loops import Finding, exempting_setting
from loopguard.policy import holds
from loopguard.policy.call import PreparedCall, RateUsage, Snapshot
from loopguard.policy.decision import (
    Decision,
    DueNote,
    Forward,
    Hold,
    Reject,
    Resend,
    Respond,
    Stop,
    Wait,
    action_of,
)
from loopguard.sessions import messages, state
from loopguard.sessions.state import Trigger
from loopguard.sessions.turn_cache import TurnRecord, encode_record
from loopguard.spend.budgets import BudgetPeriod
from loopguard.spend.caps import tightest
from loopguard.spend.rates import MILLION
from loopguard.store import accounting
from loopguard.store.records import MAX_PHASES, Call, OpenLoop, Session
from loopguard.store.unit_of_work import UnitOfWork
from loopguard.wire import notes
from loopguard.wire.notes import Note

_MAX_OPEN_LOOPS = 20
_STOP_EVENTS: dict[type[Decision], type[events.Intervention]] = {
    Forward: events.FinalAnswerRequested,
    Respond: events.CallAnswered,
    Reject: events.CallRejected,
}


class Admission(msgspec.Struct):
    """A decision, and what the ledger has of its call."""

    call: PreparedCall
    decision: Decision
    session: Session
    side: bool
    row: Call
    record: TurnRecord
    notes: list[Note] = []  # all of the session's
    stored: bool = False  # `row` is in the ledger

    @property
    def reply_is_step(self) -> bool:
        """Whether the reply itself is its thread's next step, as without tools or history."""
        return self.record.alone and not self.side and self.decision.stop is None


def decide_and_apply(work: UnitOfWork, call: PreparedCall) -> Admission:
    snapshot = _open(work, call)
    decision = policy.decide(call, snapshot)
    row = replace(call.row, session_id=snapshot.session.id, phase=snapshot.phase)
    row.action, row.reason = action_of(decision)
    record = _turn_record(call, snapshot.session, decision)
    admission = Admission(call, decision, snapshot.session, snapshot.side, row, record)
    apply(work, admission)
    admission.notes = work.notes(snapshot.session)
    return admission


def _open(work: UnitOfWork, call: PreparedCall) -> Snapshot:
    """Load the call's rows, and take up what it says of its session's caps, phase and notes."""
    session = work.open_session(call.lineage.session, call.caller)
    session.caps = call.settings.session_caps(call.caller.team)
    session.client = session.client or call.client.name
    session.project = session.project or call.lineage.project
    phase = call.requested.phase or session.phase
    if phase not in session.phases and len(session.phases) >= MAX_PHASES:
        phase = session.phase
    requested = (call.requested.caps, call.requested.phase_caps)
    for account, caps in zip(accounting.accounts(session, phase), requested, strict=False):
        account.started_at = account.started_at or work.now
        if caps:  # a header comes with every call, and must not undo what a person raised
            unraised = {name: cap for name, cap in caps.items() if name not in account.raised}
            account.tightened = tightest(account.tightened, unraised)
    for note in call.inherited:
        if note not in work.notes(session):
            work.add_note(session, note)
    stored_notes = work.notes(session)
    toolless = session.has_tools and not call.has_tools
    return Snapshot(
        now=work.now,
        session=session,
        phase=phase,
        side=not call.is_conversation or call.client.side or toolless,
        budgets=[(period, work.open_period(period)) for period in call.periods],
        rates=_rates(work, call) if call.limits else [],
        placed=notes.place(call.request, stored_notes, call.row.thread) if call.request else [],
    )


def _rates(work: UnitOfWork, call: PreparedCall) -> list[RateUsage]:
    return [
        RateUsage(
            limits, work.window(limits), work.in_flight(limits) if limits.max_parallel else []
        )
        for limits in call.limits
        if limits.has_rate
    ]


def _turn_record(call: PreparedCall, session: Session, decision: Decision) -> TurnRecord:
    request, loop_state, parent = call.request, call.loop_state, call.lineage.parent
    record = TurnRecord(
        session.name,
        loop_state.parent,
        loop_state.fingerprints,
        resumes=session.resumes,
        cleared=decision.cleared,
        stopped=decision.thread_stopped,
        prompts=loop_state.prompts,
    )
    if request is None:
        return record
    record.items = len(request.digests) - request.start
    record.chain, record.pieces = request.chain(), request.piece_keys()
    record.model, record.alone = call.row.model, call.lineage.alone
    if request.stateful and parent:
        record.stored_tokens = parent.history_tokens
        if isinstance(decision, Respond):
            # The provider never gets this turn, so the next one must take up where it left off.
            record.stands_for = parent.record.stands_for or request.options.previous
            record.calls, record.denied = parent.record.calls, True
    return record


def apply(work: UnitOfWork, admission: Admission) -> None:
    decision, session = admission.decision, admission.session
    if isinstance(decision, Resend):
        return
    if isinstance(decision, Wait):
        if decision.stop is not None:
            _pause(work, admission, decision.stop)
        return
    session.updated_at = session.last_call_at = work.now
    if isinstance(decision, Reject):
        session.refused += 1
    if decision.stop is not None:
        _stop(work, admission, decision.stop)
    if isinstance(decision, Forward):
        _forward(work, admission, decision)
    elif decision.stores_turn:
        admission.row.state, admission.row.ended_at = "void", work.now
        _store(work, admission)


def extend_hold(
    work: UnitOfWork,
    call: PreparedCall,
    periods: list[BudgetPeriod],
    hold: Hold,
    progress: holds.Progress,
) -> holds.Extension | None:
    """Grow a stream's hold. Returns None if the ledger no longer holds anything for the call."""
    row = work.call(call.row.id)
    session = work.session(row.session_id) if row else None
    if row is None or session is None or row.state != "held":
        return None
    budgets = [
        (period, work.open_period(period)) for period in periods if period.id in row.period_ids
    ]
    snapshot = Snapshot(now=work.now, session=session, phase=row.phase, budgets=budgets)
    extension = holds.extend(call, snapshot, (row.usd, row.tokens), hold, progress)
    resized = replace(row)
    _set_hold(resized, extension.hold)
    if resized != row:
        accounting.resize(work, session, row, resized)
    return extension


def record_cut(work: UnitOfWork, admission: Admission, stop: Stop, finding: Finding | None) -> None:
    """Record that a stream has been closed early, or under --observe that it would have been."""
    session = work.open_session(admission.session.name, admission.call.caller)
    fields = _loop_fields(finding) if finding else {}
    if admission.call.settings.observe:
        _report(work, admission, events.Observed, f"Would have {stop.summary}", "loop", **fields)
        return
    if stop.halts and not admission.side:
        trigger = Trigger.POLICY_STOPPED
        state.transition(work, session, trigger, stop.reason, stop.message, alert=True)
    text = f"Cut a reply short. {stop.message}"
    _report(work, admission, events.StreamCut, text, stop.reason, **fields)


def _set_hold(row: Call, hold: Hold) -> None:
    row.usd, row.input_tokens = hold.usd, hold.input_tokens
    row.output_tokens = hold.output_tokens + hold.reserved_tokens
    row.margin_usd = hold.margin_usd + hold.reserved_tokens * hold.output_rate // MILLION
    row.margin_tokens = hold.margin_tokens + hold.reserved_tokens


def _pause(work: UnitOfWork, admission: Admission, stop: Stop) -> None:
    session = admission.session
    if state.transition(work, session, Trigger.LOOP_PAUSED, "loop", stop.message, alert=True):
        session.paused_thread = admission.row.thread
        session.paused_attempt = admission.call.lineage.attempt
        session.updated_at, session.reported = work.now, ""
        _keep_loop(work, admission, stopped=True)
        _report_once(work, admission, events.SessionPaused, stop.message, "loop")


def _stop(work: UnitOfWork, admission: Admission, stop: Stop) -> None:
    session = admission.session
    if stop.cap is not None:
        account = session.account_of(stop.cap.phase)
        account.ended_by, account.ended_at_cap = stop.cap.name, stop.cap.cap
    if stop.budget is not None:
        tally = work.open_period(stop.budget)
        tally.needed_usd, tally.needed_tokens = stop.needed
        accounting.announce_use(work, stop.budget, refusing=True)
    if stop.reason == "loop":
        _keep_loop(work, admission, stopped=True)
    if stop.halts:
        is_news = not admission.call.loop_state.stopped
        trigger = Trigger.POLICY_STOPPED
        state.transition(work, session, trigger, stop.reason, stop.message, alert=is_news)
    else:
        state.explain(session, stop.reason, stop.message)
    kind = _STOP_EVENTS[type(admission.decision)]
    _report_once(work, admission, kind, stop.message, stop.reason)


def _forward(work: UnitOfWork, admission: Admission, decision: Forward) -> None:
    call, session, row = admission.call, admission.session, admission.row
    for skipped in decision.observed:
        _observe(work, admission, skipped)
    if not admission.side:
        if decision.stop is None:
            _go_on(work, admission)
        session.has_tools |= call.has_tools
        session.model = row.model
        if call.has_tools and call.bound is not None and decision.capped:
            session.reserve = call.bound.final_answer_hold()
    if call.request is not None and call.request.options.thinking:
        session.thinking = decision.thinking or 0
    if decision.limit is not None:
        _report_lowering(work, admission, decision)
    for note in decision.withdrawn:
        work.add_note(session, Note(note.anchor, "withdrawn", ""))
    for due, note in decision.added:
        _add_note(work, admission, due, note)
    for period in call.periods:
        tally = work.open_period(period)
        tally.needed_usd = tally.needed_tokens = 0
    for limits in call.limits:
        if limits.rpm:
            work.count_call(limits)
    _set_hold(row, decision.hold)
    row.periods = "\n".join([period.id for period in call.periods])
    _store(work, admission)


def _go_on(work: UnitOfWork, admission: Admission) -> None:
    """Bring the session up to date for an ordinary turn."""
    call, session, thread = admission.call, admission.session, admission.row.thread
    if session.paused_thread == thread or session.paused_attempt != call.lineage.attempt:
        state.transition(work, session, Trigger.LOOP_CLEARED)
    state.transition(work, session, Trigger.CALL_FORWARDED)
    if not call.settings.observe:
        session.reported = ""
    loop, decision = session.loops.get(thread), admission.decision
    if loop is not None and (loop.stopped or decision.cleared):
        del session.loops[thread]
    elif loop is not None and decision.finding is None:
        accounting.close_loop(work, session, admission.row)


def _add_note(work: UnitOfWork, admission: Admission, due: DueNote, note: Note) -> None:
    session, request = admission.session, admission.call.request
    # A stored conversation keeps the note itself, and may be sent the same words again.
    if request is not None and not request.options.conversation:
        work.add_note(session, note)
    if due.kind == "loop":
        session.loop_notes += 1
        _keep_loop(work, admission, stopped=False)
    elif due.kind == "steer":
        session.steers, session.steers_kept_until = [], 0
    _keep_warning(work, admission, due)
    if due.summary:
        text = due.summary[0].upper() + due.summary[1:]
        _report(work, admission, events.NoteSent, text, due.reason, note=due.text)


def _observe(work: UnitOfWork, admission: Admission, skipped: Stop | DueNote) -> None:
    text, reason = f"Would have {skipped.summary}", skipped.reason
    if isinstance(skipped, DueNote):
        _keep_warning(work, admission, skipped)
    if reason == "loop":
        _keep_loop(work, admission, stopped=False)
        repeated = skipped.repeated if isinstance(skipped, Stop) else admission.call.lineage.same
        if not repeated:
            _report(work, admission, events.Observed, text, reason)
    elif isinstance(skipped, Stop):
        _report_once(work, admission, events.Observed, text, reason)
    else:
        _report(work, admission, events.Observed, text, reason)


def _keep_warning(work: UnitOfWork, admission: Admission, due: DueNote) -> None:
    session, cap = admission.session, due.cap
    if cap is not None:
        session.account_of(cap.phase).warned = {cap.name: cap.cap}
        text = f"It is near the {cap.title}: {cap.figures} used. "
        text += f"For more room: {messages.resume_command(session.id, cap)}"
        team = session.caller.team
        work.emit(events.CapWarning(session=session.id, team=team, cap=cap.name, text=text))
    elif due.kind == "go_on":
        for account in accounting.accounts(session, admission.row.phase):
            account.warned, account.ended_by = {}, None


def _keep_loop(work: UnitOfWork, admission: Admission, stopped: bool) -> None:
    loops, finding = admission.session.loops, admission.decision.finding
    if finding is not None:
        exempt = exempting_setting(finding.detector, *finding.evidence[-1:])
        loop = OpenLoop(stopped, finding.detector, finding.summary, work.now, exempt)
        loops[admission.row.thread] = loop
        if len(loops) > _MAX_OPEN_LOOPS:
            del loops[next(iter(loops))]


def _store(work: UnitOfWork, admission: Admission) -> None:
    admission.row.memo, admission.stored = encode_record(admission.record), True
    accounting.hold(work, admission.session, admission.row)


def _loop_fields(finding: Finding) -> dict[str, Any]:
    return {name: getattr(finding, name) for name in ("detector", "count", "summary", "evidence")}


def _report_lowering(work: UnitOfWork, admission: Admission, decision: Forward) -> None:
    what = f"the output limit to {decision.limit:,} tokens"
    if decision.thinking:
        what += f" and the thinking budget to {decision.thinking:,}"
    text = f"Lowered {what}, {decision.lowered_by}"
    limits = {"limit": decision.limit, "thinking": decision.thinking}
    _report(work, admission, events.LimitLowered, text, "cap", **limits)


def _report(
    work: UnitOfWork,
    admission: Admission,
    kind: type[events.Intervention],
    text: str,
    reason: str,
    **fields: Any,
) -> None:
    row, finding = admission.row, admission.decision.finding
    if reason == "loop" and finding is not None:
        fields = _loop_fields(finding) | fields
    fields |= {"session": row.session_id, "thread": row.thread, "call_id": row.id}
    work.emit(kind(text=text, reason=reason, **fields))


def _report_once(
    work: UnitOfWork, admission: Admission, kind: type[events.Intervention], text: str, reason: str
) -> None:
    """A client that is refused again and again makes one line in the timeline."""
    if admission.session.reported != f"{kind.kind} {reason}":
        admission.session.reported = f"{kind.kind} {reason}"
        _report(work, admission, kind, text, reason)

"""Decides one call inside the ledger's transaction, and holds its worst case.

In order: a person's orders, the thread's loop, the caps. `admit` changes nothing but the book,
so it can be run again if the transaction is.
"""

from msgspec.structs import replace

from loopguard.guard.allowance import Allowance, Allowed, Denied, Doubt, Queue
from loopguard.guard.noting import Due, Noting
from loopguard.guard.reporting import Reporter
from loopguard.guard.ruling import Ask, Ruling
from loopguard.loops import Finding, final_answer_text, note_text
from loopguard.sessions import controls, messages
from loopguard.sessions.turn_cache import TurnRecord, encode_memo
from loopguard.spend.caps import tightest
from loopguard.store import accounting
from loopguard.store.records import Call, Session
from loopguard.store.unit_of_work import UnitOfWork
from loopguard.wire.apis.base import ConversationApi

# A reply can be lost on its way, so the request that met the stop may be retried, but not for ever.
_STOP_RETRIES = 2
# For our note on a cap, which is written after the call is known to fit.
_CLOSING_NOTE_TOKENS = 200
MAX_PHASES = 100


def admit(work: UnitOfWork, ask: Ask) -> Ruling:
    session = work.open_session(ask.lineage.session, ask.caller)
    ruling = _first_ruling(ask, session)
    _take_wishes(ask, session, ruling.call.phase, work.now)
    _Admission(work, ask, ruling).decide()
    return ruling


def _first_ruling(ask: Ask, session: Session) -> Ruling:
    request, judgement = ask.request, ask.judgement
    talks = request is not None and isinstance(request.api, ConversationApi)
    side = not talks or ask.client.side or (session.has_tools and not ask.has_tools)
    phase = ask.wishes.phase or session.phase
    if phase not in session.phases and len(session.phases) >= MAX_PHASES:
        phase = session.phase
    memo = TurnRecord(session.name, judgement.parent, judgement.prints, resumes=session.resumes)
    resumed = judgement.resumes is not None and judgement.resumes < session.resumes
    memo.cleared, memo.prompts = resumed or judgement.new_subject, judgement.prompts
    if request is not None:
        memo.items, memo.chain = len(request.marks) - request.start, request.chain()
        memo.pieces, memo.model = request.piece_keys(), ask.call.model
        memo.alone = ask.lineage.alone
        if request.stateful and ask.lineage.parent:
            memo.stored_tokens = ask.lineage.parent.history_tokens
    call = replace(ask.call, session_id=session.id, phase=phase)
    watch = judgement.watch.cleared() if memo.cleared else judgement.watch
    return Ruling("allow", session, call, memo, watch, side=side)


def _take_wishes(ask: Ask, session: Session, phase: str, now: float) -> None:
    session.caps = ask.settings.session_caps(ask.caller.team)
    session.client = session.client or ask.client.name
    wishes = (ask.wishes.caps, ask.wishes.phase_caps)
    for account, wished in zip(accounting.accounts(session, phase), wishes, strict=False):
        account.started_at = account.started_at or now
        if wished:  # a header comes with every call, and must not undo what a person raised
            unraised = {name: cap for name, cap in wished.items() if name not in account.raised}
            account.tightened = tightest(account.tightened, unraised)


class _Admission:
    def __init__(self, work: UnitOfWork, ask: Ask, ruling: Ruling) -> None:
        self.work, self.ask, self.ruling, self.session = work, ask, ruling, ruling.session
        self.observing = ask.settings.observe
        self.reporter = Reporter(work, ruling)
        self.notes = Noting(work, ask, ruling, self.reporter)

    def decide(self) -> None:
        if self.session.ordered == "paused":
            self.ruling.action = "pause"
        elif self.session.ordered == "stopped":
            self._refuse("operator", messages.operator_stopped(self.session.id))
        elif (loop := None if self.ruling.side else self._loop_to_stop()) is None:
            self._apply_caps(None)
        elif self._stop_with_answer(loop):
            self._apply_caps(loop)

    def _loop_to_stop(self) -> Finding | None:
        ruling, judgement, same = self.ruling, self.ask.judgement, self.ask.lineage.same
        if self.notes.steer() or self.notes.steered_already():  # a person's word clears the thread
            ruling.memo.cleared, ruling.watch = True, ruling.watch.cleared()
        finding = ruling.watch.finding
        ruling.memo.stopped = bool(finding and finding.stop and judgement.stopped)
        if finding is None or judgement.quiet:
            return None
        if finding.stop and not self.observing:
            return finding
        if finding.stop:
            if not (ruling.memo.stopped or (same and same.memo.stopped)):
                text = f"Would have stopped a loop: {finding.summary}."
                self.reporter.record("observed", text, "loop")
            ruling.memo.stopped = True
        elif judgement.note_due and not self.observing:
            text = note_text(finding, self.ask.settings.loops)
            self.notes.due.append(Due("loop", text, "loop", f"Sent a note: {finding.summary}."))
        elif judgement.note_due and not same:
            self.reporter.record("observed", f"Would have sent a note: {finding.summary}.", "loop")
        return None

    def _stop_with_answer(self, loop: Finding) -> bool:
        """Whether the model is to be asked for a final answer. If not, the call ends here."""
        ruling, session, same = self.ruling, self.session, self.ask.lineage.same
        how = self.ask.settings.loops.on_stop
        again, ruling.memo.stopped = ruling.memo.stopped, True
        message = messages.loop_stopped(session.id, loop.summary)
        if how == "pause":
            self._pause(loop)
            return False
        if again or how == "reject" or (same and same.stops > _STOP_RETRIES):
            self._refuse("loop", message)
        elif how == "reply" or not self._can_answer():
            self._end("loop", message, by_model=False)
        else:
            self.notes.due.append(Due("final", final_answer_text(loop, self.ask.settings.loops)))
            return True
        if not (same and same.memo.stopped) and not (again and self.ask.lineage.alone):
            self._enter(replace(ruling.call, state="void", ended_at=self.work.now))
        return False

    def _pause(self, loop: Finding) -> None:
        session = self.session
        self.ruling.action = "pause"
        if session.state != "paused":
            session.waiting_since = session.waiting_since or self.work.now
            session.paused_thread, session.reported = self.ruling.call.thread, ""
            session.paused_attempt = self.ask.lineage.attempt
            message = messages.loop_stopped(session.id, loop.summary, "Paused")
            self.reporter.halt("paused", "pause", "loop", message, news=True)

    def _can_answer(self) -> bool:
        api = self.ask.request.api if self.ask.request else None
        return isinstance(api, ConversationApi) and (
            api.can_disable_tools or not self.ask.has_tools
        )

    def _apply_caps(self, loop: Finding | None) -> None:
        ask, ruling = self.ask, self.ruling
        allowance = Allowance(self.work, ask.settings, self.session, ruling.call.phase, ask.spans)
        ruling.capped = allowance.capped
        verdict: Allowed | Denied | Queue | Doubt
        if ask.request is None or ask.bound is None:
            verdict = allowance.for_unmetered(ask.path)
        else:
            if ruling.side and not ask.client.side:  # compaction, though, makes the answer cheaper
                allowance.spare_final_answer()
            noted = self.notes.tokens_from(ask.bound.first_new)
            verdict = allowance.for_call(
                ask.bound.plus(noted + (0 if ruling.side else _CLOSING_NOTE_TOKENS)),
                ask.call.model,
                thinking=ask.request.options.thinking,
                may_end=not ruling.side,
                last=loop is not None,
                recounted=ask.recounted or self.observing,
            )
        if self.observing:
            self.reporter.observed(verdict)
            self._send(Allowed.unchanged(ask.bound))
        elif isinstance(verdict, Queue):
            ruling.action, ruling.reason = "wait", verdict.line
        elif isinstance(verdict, Doubt):
            ruling.action = "recount"
        elif isinstance(verdict, Denied):
            allowance.enforce(verdict)
            self._refuse(verdict.reason, verdict.message, verdict.ends)
        else:
            allowance.enforce(verdict)
            self._send(verdict, loop)

    def _send(self, allowed: Allowed, loop: Finding | None = None) -> None:
        ruling, session, ask = self.ruling, self.session, self.ask
        if loop is not None:
            self._end("loop", messages.loop_stopped(session.id, loop.summary), by_model=True)
        elif cap := allowed.ends:
            by_model = self._can_answer()
            self._end(cap.name, messages.cap_reached(session.id, cap, last=by_model), by_model)
            if ruling.action == "reply":
                return
            self.notes.keep_only_steers()
            self.notes.due.append(Due("final", messages.last_call_note(cap)))
        elif not ruling.side:
            self._go_on(allowed)
        if not ruling.side:
            session.has_tools |= ask.has_tools
            session.model = ruling.call.model
            if ask.has_tools and ask.bound is not None and ruling.capped:
                session.reserve = ask.bound.for_final_answer()
        session.updated_at = self.work.now
        ruling.limit, ruling.thinking = allowed.limit, allowed.thinking
        self.notes.write()
        call, (usd, tokens) = ruling.call, allowed.hold
        call.usd, call.input_tokens = usd, allowed.input_tokens
        call.output_tokens = tokens - allowed.input_tokens
        call.periods = "\n".join([span.id for span in ask.spans])
        self._enter(call)

    def _go_on(self, allowed: Allowed) -> None:
        session = self.session
        self.notes.withdraw_final()
        if allowed.near:
            self.notes.wrap_up(allowed.near)
        abandoned = session.paused_attempt != self.ask.lineage.attempt
        if session.paused_thread == self.ruling.call.thread or abandoned:
            controls.end_loop_pause(self.work, session)
        if session.state != "paused":
            session.state, session.reason, session.message = "active", "", ""
        if not self.observing:
            session.reported = ""

    def _end(self, reason: str, message: str, by_model: bool) -> None:
        ruling = self.ruling
        ruling.action = "final_answer" if by_model else "reply"
        ruling.reason, ruling.message = reason, messages.cut_short(message)
        request, parent = self.ask.request, self.ask.lineage.parent
        if not by_model and request and request.stateful and parent:
            # The provider never gets this turn, so the next one must take up where it left off.
            memo = ruling.memo
            memo.stands_for = parent.memo.stands_for or request.options.previous
            memo.calls, memo.denied = parent.memo.calls, True
        self.reporter.halt(
            "stopped", ruling.action, reason, message, not self.ask.judgement.stopped
        )

    def _refuse(self, reason: str, message: str, ends: bool = True) -> None:
        ruling, session = self.ruling, self.session
        ruling.action, ruling.reason, ruling.message = "reject", reason, message
        session.refused += 1
        session.updated_at = self.work.now
        if ends:
            self.reporter.halt("stopped", "reject", reason, message, not self.ask.judgement.stopped)
        else:
            session.reason, session.message = reason, message
            self.reporter.record_once("reject", message, reason)

    def _enter(self, call: Call) -> None:
        ruling = self.ruling
        call.action, call.reason, call.memo = ruling.action, ruling.reason, encode_memo(ruling.memo)
        ruling.call, ruling.recorded = call, True
        accounting.hold(self.work, self.session, call)

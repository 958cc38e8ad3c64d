"""Decides one call inside the ledger's transaction, and holds its worst case.

`admit` changes nothing but the book, so it can be run again if the transaction is.
"""

from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from loopguard.config import Settings
from loopguard.guard import controls, wording
from loopguard.guard.allowance import Allowance, Allowed, Denied, Doubt, Queue
from loopguard.guard.judging import Judgement
from loopguard.guard.lineage import Lineage
from loopguard.guard.targets import Wishes
from loopguard.guard.turns import Memo, encode_memo
from loopguard.loops import Finding, Watch, final_answer_text, note_text
from loopguard.spend.bound import Bound
from loopguard.spend.budgets import Span
from loopguard.spend.caps import tightest
from loopguard.store import accounting
from loopguard.store.book import Book, Wants
from loopguard.store.records import Call, Caller, Session, SessionState
from loopguard.wire import notes as wire_notes
from loopguard.wire.api import ConversationApi
from loopguard.wire.clients import Client
from loopguard.wire.notes import Note, NoteKind
from loopguard.wire.request import Request

# A reply can be lost on its way, so the request that met the stop may be retried, but not for ever.
_STOP_RETRIES = 2
# For our note on a cap, which is written after the call is known to fit.
_CLOSING_NOTE_TOKENS = 200
MOST_PHASES = 100

Action = Literal["allow", "note", "final_answer", "reply", "reject", "wait", "pause", "recount"]


@dataclass(slots=True)
class Ask:
    """All that is known of a call before the ledger is opened."""

    call: Call
    settings: Settings
    caller: Caller
    client: Client
    wishes: Wishes
    lineage: Lineage
    judgement: Judgement
    spans: list[Span]
    path: str
    request: Request | None  # None on a route that cannot be metered
    bound: Bound | None
    inherited: list[Note] = field(default_factory=list)  # from the session that this one forks
    recounted: bool = False

    @property
    def wants(self) -> Wants:
        return Wants((self.lineage.session,), (), tuple(span.id for span in self.spans))


@dataclass(slots=True)
class Ruling:
    action: Action
    session: Session
    call: Call
    memo: Memo
    watch: Watch
    reason: str = ""
    message: str = ""  # for the person: a refusal's text, or the line under a final answer
    placed: list[tuple[int, Note]] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)  # all of the session's
    limit: int | None = None
    thinking: int | None = None
    capped: bool = False
    side: bool = False
    recorded: bool = False  # the call is in the ledger


def admit(book: Book, ask: Ask) -> Ruling:
    return _Admission(book, ask).decide()


class _Admission:
    def __init__(self, book: Book, ask: Ask) -> None:
        self.book, self.ask = book, ask
        self.observing = ask.settings.observe
        self.session = session = book.open_session(ask.lineage.session, ask.caller)
        self.due: list[tuple[NoteKind, str]] = []
        request, judgement = ask.request, ask.judgement
        tools = request is not None and request.has_tools
        talks = request is not None and isinstance(request.api, ConversationApi)
        side = not talks or ask.client.side or (session.has_tools and not tools)
        phase = ask.wishes.phase or session.phase
        if phase not in session.phases and len(session.phases) >= MOST_PHASES:
            phase = session.phase
        memo = Memo(session.name, judgement.parent, judgement.prints, resumes=session.resumes)
        memo.cleared = judgement.resumes is not None and judgement.resumes < session.resumes
        if request is not None:
            memo.items, memo.chain = len(request.marks) - request.start, request.chain()
            memo.pieces, memo.model = request.piece_keys(), ask.call.model
            memo.alone = ask.lineage.alone
        call = replace(ask.call, session_id=session.id, phase=phase)
        watch = judgement.watch.cleared() if memo.cleared else judgement.watch
        self.ruling = Ruling("allow", session, call, memo, watch, side=side)
        self.tools = tools

    def decide(self) -> Ruling:
        ask, session, ruling = self.ask, self.session, self.ruling
        self._take_wishes()
        self._replay_notes()
        if session.ordered == "paused":
            ruling.action = "pause"
            return ruling
        if session.ordered == "stopped":
            return self._refuse("operator", wording.operator_stopped(session.id))
        finding = None if ruling.side else self._judge()
        if finding and finding.stop and (ended := self._stop_loop(finding)):
            return ended
        stopping = bool(finding and finding.stop and not self.observing)
        allowance = Allowance(self.book, ask.settings, session, ruling.call.phase, ask.spans)
        ruling.capped = allowance.capped
        verdict: Allowed | Denied | Queue | Doubt
        if ask.request is None or ask.bound is None:
            verdict = allowance.for_unmetered(ask.path, ask.call.model)
        else:
            verdict = allowance.for_call(
                self._bound_with_notes(ask.bound),
                ask.call.model,
                thinking=ask.request.options.thinking,
                may_end=not ruling.side,
                last=stopping,
                recounted=ask.recounted or self.observing,
            )
        if self.observing:
            return self._observe(verdict)
        match verdict:
            case Queue() | Doubt():
                ruling.action = "wait" if isinstance(verdict, Queue) else "recount"
                ruling.reason = verdict.line if isinstance(verdict, Queue) else ""
                return ruling
            case Denied():
                allowance.enforce(verdict)
                return self._refuse(verdict.reason, verdict.message, ends=verdict.ends)
            case Allowed():
                allowance.enforce(verdict)
                return self._send(verdict, finding if stopping else None)

    def _take_wishes(self) -> None:
        ask, session, phase = self.ask, self.session, self.ruling.call.phase
        session.caps = ask.settings.session_caps(ask.caller.team)
        session.client = session.client or ask.client.name
        for account, wished in zip(
            accounting.accounts(session, phase),
            (ask.wishes.caps, ask.wishes.phase_caps),
            strict=False,
        ):
            account.started_at = account.started_at or self.book.now
            if wished:  # a header comes with every call, and must not undo what a person raised
                unraised = {name: cap for name, cap in wished.items() if name not in account.raised}
                account.tightened = tightest(account.tightened, unraised)

    def _replay_notes(self) -> None:
        request, session = self.ask.request, self.session
        for note in self.ask.inherited:
            if note not in self.book.notes(session):
                self.book.add_note(session, note)
        self.ruling.notes = self.book.notes(session)
        if request is not None and self.ruling.notes:
            self.ruling.placed = wire_notes.place(request, self.ruling.notes)

    def _judge(self) -> Finding | None:
        ruling, judgement = self.ruling, self.ask.judgement
        if self.session.steers and self.ask.request and wire_notes.anchor_at_end(self.ask.request):
            self.due += [("steer", wording.steer_note(text)) for text in self.session.steers]
            ruling.memo.cleared, ruling.watch = True, ruling.watch.cleared()
        finding = ruling.watch.finding
        ruling.memo.stopped = bool(finding and finding.stop and judgement.stopped)
        if finding is None or judgement.quiet:
            return None
        if judgement.note_due and not finding.stop:
            self.due.append(("loop", note_text(finding, self.ask.settings.loops)))
        return finding

    def _stop_loop(self, finding: Finding) -> Ruling | None:
        """End the call here, or give None if the model is to be asked for a final answer."""
        ruling, session, same = self.ruling, self.session, self.ask.lineage.same
        how = self.ask.settings.loops.on_stop
        again, ruling.memo.stopped = ruling.memo.stopped, True
        message = wording.loop_stopped(session.id, finding.summary)
        if self.observing:
            if not again and not (same and same.memo.stopped):
                self._record("observed", f"Would have stopped a loop: {finding.summary}.", "loop")
            return None
        if how == "pause":
            ruling.action, message = (
                "pause",
                wording.loop_stopped(session.id, finding.summary, "Paused"),
            )
            if session.state != "paused":
                session.waiting_since = session.waiting_since or self.book.now
                session.paused_thread = ruling.call.thread
                self._set_state("paused", "loop", message, "pause")
            return ruling
        if again or how == "reject" or (same and same.stops > _STOP_RETRIES):
            self._refuse("loop", message)
        elif how == "reply" or not self._can_answer():
            ruling.action, ruling.reason, ruling.message = (
                "reply",
                "loop",
                wording.cut_short(message),
            )
            self._set_state("stopped", "loop", message, "reply")
        else:
            self.due.append(("final", final_answer_text(finding, self.ask.settings.loops)))
            return None
        if not (same and same.memo.stopped) and not (again and self.ask.lineage.alone):
            self._enter(replace(ruling.call, state="void", ended_at=self.book.now))
        return ruling

    def _can_answer(self) -> bool:
        api = self.ask.request.api if self.ask.request else None
        return isinstance(api, ConversationApi) and (api.can_disable_tools or not self.tools)

    def _bound_with_notes(self, bound: Bound) -> Bound:
        texts = [note.text for index, note in self.ruling.placed if index >= bound.first_new]
        texts += [text for _, text in self.due]
        tokens = sum(len(text.encode(errors="replace")) + 64 for text in texts)
        return bound.plus(tokens + (0 if self.ruling.side else _CLOSING_NOTE_TOKENS))

    def _observe(self, verdict: Allowed | Denied | Queue | Doubt) -> Ruling:
        session, finding = self.session, self.ruling.watch.finding
        would = None
        if isinstance(verdict, Denied):
            would = verdict.reason, f"Would have refused a call. {verdict.message}"
        elif isinstance(verdict, Allowed) and verdict.ends:
            would = (
                verdict.ends.name,
                f"Would have ended it: {verdict.ends.title}, {verdict.ends.figures}.",
            )
        elif isinstance(verdict, Allowed) and verdict.near:
            would = "near", f"Would have asked it to wrap up: {verdict.near.figures} used."
            session.account.warned = True
        if would and would[0] != session.reported:
            session.reported = would[0]
            self._record("observed", would[1], would[0])
        if finding and any(kind == "loop" for kind, _ in self.due) and not self.ask.lineage.same:
            self._record("observed", f"Would have sent a note: {finding.summary}.", "loop")
        self.due = [(kind, text) for kind, text in self.due if kind == "steer"]
        bound = self.ask.bound
        return self._send(
            Allowed(
                bound.hold(bound.most) if bound else (0, 0), bound.input_tokens() if bound else 0
            ),
            None,
        )

    def _send(self, allowed: Allowed, loop: Finding | None) -> Ruling:
        ruling, session = self.ruling, self.session
        ruling.limit, ruling.thinking = allowed.limit, allowed.thinking
        session.updated_at = self.book.now
        if loop or allowed.ends:
            self._end_with_answer(allowed, loop)
            if ruling.action == "reply":
                return ruling
        elif not ruling.side:
            self._withdraw_final_notes()
            if allowed.near:
                self.due.append(("wrap_up", wording.wrap_up_note(allowed.near)))
            if session.paused_thread == ruling.call.thread:
                controls.end_loop_pause(self.book, session)
            if session.state != "paused":
                session.state, session.reason, session.message = "active", "", ""
            session.reported = session.reported if self.observing else ""
        if not ruling.side:
            session.has_tools |= self.tools
            session.model = ruling.call.model
        self._add_notes(allowed)
        usd, tokens = allowed.hold
        call = replace(
            ruling.call,
            usd=usd,
            input_tokens=allowed.input_tokens,
            output_tokens=tokens - allowed.input_tokens,
            periods="\n".join(span.id for span in self.ask.spans),
        )
        self._enter(call)
        return ruling

    def _end_with_answer(self, allowed: Allowed, loop: Finding | None) -> None:
        ruling, session = self.ruling, self.session
        if loop is not None:
            ruling.reason, message = "loop", wording.loop_stopped(session.id, loop.summary)
        else:
            assert allowed.ends is not None
            ruling.reason, message = (
                allowed.ends.name,
                wording.cap_reached(session.id, allowed.ends),
            )
            self.due = [due for due in self.due if due[0] == "steer"]
            self.due.append(("final", wording.last_call_note(allowed.ends)))
        ruling.action = "final_answer" if self._can_answer() else "reply"
        ruling.message = wording.cut_short(message)
        self._set_state("stopped", ruling.reason, message, ruling.action)

    def _withdraw_final_notes(self) -> None:
        """A person let the run go on before the model gave the final answer asked of it."""
        request, ruling = self.ask.request, self.ruling
        for index, note in list(ruling.placed):
            if note.kind == "final" and request and not wire_notes.was_answered(request, index):
                self.book.add_note(self.session, Note(note.anchor, "withdrawn", ""))
                ruling.placed.remove((index, note))

    def _add_notes(self, allowed: Allowed) -> None:
        request, ruling, session = self.ask.request, self.ruling, self.session
        anchor = wire_notes.anchor_at_end(request) if request and self.due else None
        if request is None or anchor is None:
            return
        index = anchor.position + request.start
        sent = {note.kind for at, note in ruling.placed if at == index and note.kind != "steer"}
        for kind, text in self.due:
            if kind != "final" and ruling.action == "allow":
                near = allowed.near.name if allowed.near else ""
                ruling.action, ruling.reason = (
                    "note",
                    {"loop": "loop", "steer": "operator"}.get(kind, near),
                )
            if kind in sent:  # a retry gets the note that the first try got
                continue
            note = Note(anchor, kind, text)
            ruling.placed.append((index, note))
            if not request.stateful:  # there the provider keeps it
                self.book.add_note(session, note)
            finding = ruling.watch.finding
            if kind == "loop" and finding:
                session.loop_notes += 1
                self._record("note", f"Sent a note: {finding.summary}.", "loop", note=text)
            elif kind == "wrap_up" and allowed.near:
                for account in accounting.accounts(session, allowed.near.phase)[-1:]:
                    account.warned = True
                said = f"Asked it to wrap up: {allowed.near.figures} used."
                self._record("note", said, allowed.near.name, note=text)
            elif kind == "steer":
                session.steers = []
                self._record("note", "Delivered a person's message.", "operator", note=text)
        ruling.notes = self.book.notes(session)

    def _enter(self, call: Call) -> None:
        ruling = self.ruling
        call.action, call.reason, call.memo = ruling.action, ruling.reason, encode_memo(ruling.memo)
        ruling.call, ruling.recorded = call, True
        accounting.hold(self.book, self.session, call)

    def _refuse(self, reason: str, message: str, ends: bool = True) -> Ruling:
        ruling, session = self.ruling, self.session
        ruling.action, ruling.reason, ruling.message = "reject", reason, message
        session.refused += 1
        session.updated_at = self.book.now
        if ends:
            self._set_state("stopped", reason, message, "reject")
        elif session.reported != "reject " + reason:
            session.reported, session.reason, session.message = "reject " + reason, reason, message
            self._record("reject", message, reason)
        return ruling

    def _set_state(self, state: SessionState, reason: str, message: str, kind: str) -> None:
        session = self.session
        if (session.state, session.reason) != (state, reason) and not self.ask.judgement.stopped:
            self.book.announce(
                "session_" + state,
                f"Session {session.id}: {message}",
                session=session.id,
                team=session.caller.team,
                reason=reason,
                usd=session.account.usd / 1e9,
            )
        session.state, session.reason, session.message = state, reason, message
        session.updated_at = self.book.now
        if session.reported != f"{kind} {reason}" or kind == "pause":
            session.reported = f"{kind} {reason}"
            self._record(kind, message, reason)

    def _record(self, kind: str, text: str, reason: str, **data: object) -> None:
        finding = self.ruling.watch.finding
        if reason == "loop" and finding:
            data |= {
                "detector": finding.detector,
                "count": finding.count,
                "evidence": finding.evidence,
            }
        self.book.record(kind, self.session.id, text, reason, self.ruling.call, **data)

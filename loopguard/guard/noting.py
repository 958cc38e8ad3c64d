"""The notes of one call: the old ones that go back into it, and the new ones that fall due."""

from typing import NamedTuple

from loopguard.guard.reporting import Reporter
from loopguard.guard.ruling import Ask, Ruling
from loopguard.sessions import messages
from loopguard.sessions.messages import Reached
from loopguard.store.unit_of_work import UnitOfWork
from loopguard.wire import notes
from loopguard.wire.notes import Note, NoteKind


class Due(NamedTuple):
    kind: NoteKind
    text: str
    reason: str = ""
    report: str = ""  # for the timeline
    cap: Reached | None = None


class Noting:
    def __init__(self, work: UnitOfWork, ask: Ask, ruling: Ruling, reporter: Reporter) -> None:
        self._work, self._ruling, self._reporter = work, ruling, reporter
        self._request, self._thread, self._lineage = ask.request, ask.call.thread, ask.lineage
        self.due: list[Due] = []
        for note in ask.inherited:
            if note not in work.notes(ruling.session):
                work.add_note(ruling.session, note)
        ruling.notes = work.notes(ruling.session)
        if ask.request is not None and ruling.notes:
            ruling.placed = notes.place(ask.request, ruling.notes, self._thread)

    def steer(self) -> bool:
        """Take up what people have sent, if this request has a place for it."""
        session = self._ruling.session
        is_sibling = (
            session.paused_thread != self._thread
            and session.paused_attempt == self._lineage.attempt
        )
        steers = [] if is_sibling and self._work.now < session.steers_kept_until else session.steers
        if not (steers and self._request and notes.anchor_at_end(self._request)):
            return False
        report = "Delivered a person's message."
        self.due += [Due("steer", messages.steer_note(text), "operator", report) for text in steers]
        return True

    def steered_already(self) -> bool:
        """Whether a person's message went with another try, of this request or of its parent's."""
        request, parent = self._request, self._lineage.parent
        steered = [index for index, note in self._ruling.placed if note.kind == "steer"]
        if request is None or not steered:
            return False
        unaware = parent is not None and not parent.memo.cleared
        return request.last_spoken() in steered or (
            unaware and request.last_spoken(self._lineage.start) in steered
        )

    def wrap_up(self, cap: Reached) -> None:
        report = f"Asked it to wrap up: {cap.figures} used."
        self.due.append(Due("wrap_up", messages.wrap_up_note(cap), cap.name, report, cap))

    def keep_only_steers(self) -> None:
        self.due = [due for due in self.due if due.kind == "steer"]

    def tokens_from(self, first: int) -> int:
        """The most that notes add to the request from an item on."""
        texts = [note.text for index, note in self._ruling.placed if index >= first]
        texts += [due.text for due in self.due]
        return sum(len(text.encode(errors="replace")) + 64 for text in texts)

    def withdraw_final(self) -> None:
        """A person let the thread go on before the model gave the final answer asked of it."""
        request, ruling = self._request, self._ruling
        for index, note in list(ruling.placed):
            if note.kind == "final" and request and not notes.was_answered(request, index):
                ruling.placed.remove((index, note))
                if note.thread == self._thread:
                    self._work.add_note(ruling.session, Note(note.anchor, "withdrawn", ""))

    def write(self) -> None:
        """Add what is due to the request, and store it before the request leaves."""
        request, ruling = self._request, self._ruling
        anchor = notes.anchor_at_end(request) if request and self.due else None
        if request is None or anchor is None:
            return
        index = anchor.position + request.start
        # A retry gets the note that the first try got.
        sent = {note.kind for at, note in ruling.placed if at == index and note.kind != "steer"}
        for due in self.due:
            if due.kind != "final" and ruling.action == "allow":
                ruling.action, ruling.reason = "note", due.reason
            if due.kind not in sent:
                note = Note(anchor, due.kind, due.text, self._thread)
                ruling.placed.append((index, note))
                # A stored conversation keeps it, and may be sent the same words again.
                if not request.options.conversation:
                    self._work.add_note(ruling.session, note)
                self._sent(due)
        ruling.notes = self._work.notes(ruling.session)

    def _sent(self, due: Due) -> None:
        session = self._ruling.session
        session.loop_notes += due.kind == "loop"
        if due.kind == "steer":
            session.steers, session.steers_kept_until = [], 0
        if due.cap is not None:
            due.cap.account(session).warned = {due.cap.name: due.cap.cap}
        if due.report:
            self._reporter.record("note", due.report, due.reason, note=due.text)

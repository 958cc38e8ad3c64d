"""Puts on record what was done to a call: the session's state, its timeline, the webhook."""

from loopguard.guard.allowance import Allowed, Denied, Doubt, Queue
from loopguard.guard.ruling import Ruling
from loopguard.store.records import SessionState
from loopguard.store.unit_of_work import UnitOfWork
from loopguard.units import NANO


class Reporter:
    def __init__(self, work: UnitOfWork, ruling: Ruling) -> None:
        self._work, self._ruling = work, ruling

    def record(self, kind: str, text: str, reason: str, **data: object) -> None:
        ruling = self._ruling
        if reason == "loop" and (finding := ruling.watch.finding):
            data |= {"detector": finding.detector, "count": finding.count}
            data |= {"summary": finding.summary, "evidence": finding.evidence}
        self._work.record(kind, ruling.session.id, text, reason, ruling.call, **data)

    def record_once(self, kind: str, text: str, reason: str) -> None:
        """A client that is refused again and again makes one line."""
        session = self._ruling.session
        if session.reported != f"{kind} {reason}":
            session.reported = f"{kind} {reason}"
            self.record(kind, text, reason)

    def halt(self, state: SessionState, kind: str, reason: str, message: str, news: bool) -> None:
        session = self._ruling.session
        if news and (session.state, session.reason) != (state, reason):
            text, usd = f"Session {session.id}: {message}", session.account.usd / NANO
            about = {"session": session.id, "team": session.caller.team, "reason": reason}
            self._work.announce("session_" + state, text, usd=usd, **about)
        session.state, session.reason, session.message = state, reason, message
        session.updated_at = self._work.now
        self.record_once(kind, message, reason)

    def observed(self, verdict: Allowed | Denied | Queue | Doubt) -> None:
        if isinstance(verdict, Denied):
            self.record_once(
                "observed", f"Would have refused a call. {verdict.message}", verdict.reason
            )
        elif isinstance(verdict, Allowed) and (cap := verdict.ends):
            text = f"Would have ended it at the {cap.title}: {cap.figures}."
            self.record_once("observed", text, cap.name)
        elif isinstance(verdict, Allowed) and (cap := verdict.near):
            cap.account(self._ruling.session).warned = {cap.name: cap.cap}
            self.record(
                "observed", f"Would have asked it to wrap up: {cap.figures} used.", cap.name
            )

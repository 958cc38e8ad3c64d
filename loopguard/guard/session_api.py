"""`/s/ID/loopguard`: an agent or its wrapper reads its session, and can only tighten it."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from loopguard.events import CapsTightened, GateChecked
from loopguard.guard.responses import Refusal
from loopguard.guard.services import Services
from loopguard.sessions import views
from loopguard.sessions.resolver import ALONE
from loopguard.spend.caps import CapSettings, show, tightest
from loopguard.store import accounting, queries
from loopguard.store.ledger import LedgerDown
from loopguard.store.records import MAX_PHASES, NAME, Caller, Session
from loopguard.store.unit_of_work import Prefetch, UnitOfWork
from loopguard.text import decode
from loopguard.wire.notes import Note

PATHS = ("/loopguard", "/loopguard/gates")
_EVENTS_SHOWN = 20
_CALLS_SEARCHED = 5
PhaseName = Annotated[str, StringConstraints(pattern=f"^({NAME.pattern})?$")]


class Tightening(CapSettings):
    phase: PhaseName | None = None  # an empty name leaves the phase
    phase_caps: CapSettings = CapSettings()


class GateResult(BaseModel):
    model_config = ConfigDict(extra="forbid")

    gate: Literal["artifact", "check", "goal", "checkpoint"]
    passed: bool
    phase: PhaseName = ""


async def answer(
    services: Services, caller: Caller, name: str, method: str, path: str, body: bytes
) -> dict[str, Any]:
    change: Tightening | GateResult | None = None
    try:
        if (method, path) == ("PUT", PATHS[0]):
            change = Tightening.model_validate_json(decode(body, "replace") or "{}")
        elif (method, path) == ("POST", PATHS[1]):
            change = GateResult.model_validate_json(body)
        elif (method, path) != ("GET", PATHS[0]):
            raise Refusal(405, "bad_request", "GET reads the session, and PUT tightens its caps.")
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc'])) or 'body'}: {e['msg']}" for e in error.errors())
        raise Refusal(400, "bad_request", "; ".join(problems)[:500]) from None
    settings = services.settings

    def operation(work: UnitOfWork) -> tuple[dict[str, Any], str, Session, list[Note]]:
        session = work.open_session(name, caller) if change else work.find_session(name, caller)
        session = session or Session(name, name, caller)
        session.caps = settings.session_caps(caller.team)
        if isinstance(change, Tightening):
            _tighten(work, session, change)
        elif change is not None:
            text = f"The {change.gate} gate {'passed' if change.passed else 'failed'}"
            text += f" in phase {change.phase}." if change.phase else "."
            fields = change.model_dump()
            work.emit(GateChecked(text=text, session=session.id, reason=change.gate, **fields))
        events = (
            queries.events(work.connection, session.id, _EVENTS_SHOWN) if session.updated_at else []
        )
        view = views.session(session, settings) | {"events": [views.event(e) for e in events]}
        return view, _latest_turn(work, session), session, work.notes(session)

    try:
        view, call_id, session, notes = await services.ledger.run(operation, Prefetch((name,)))
        if change is not None:
            services.keep(session, notes)  # so that its caps hold if the database goes down
        turn = await services.resolver.turns.load(call_id) if call_id else None
    except LedgerDown as down:
        raise Refusal(503, "database", f"{down}. Try again.") from None
    finding = turn.watch.finding if turn else None
    loop = finding and {"summary": finding.summary, "evidence": finding.evidence}
    return view | {"loop": loop, "observing": settings.observe}


def _latest_turn(work: UnitOfWork, session: Session) -> str:
    """The id of the last call that is no side call, if its thread could be in a loop."""
    if not session.loop_notes and session.reason != "loop":
        return ""
    calls = reversed(queries.calls(work.connection, session.id, _CALLS_SEARCHED))
    return next((c.id for c in calls if c.thread != ALONE or not session.has_tools), "")


def _tighten(work: UnitOfWork, session: Session, change: Tightening) -> None:
    if change.phase is not None:
        if change.phase not in session.phases and len(session.phases) >= MAX_PHASES:
            raise Refusal(400, "bad_request", f"A session has at most {MAX_PHASES} phases.")
        session.phase = change.phase
    wished = (change.caps(), change.phase_caps.caps())
    for account, caps in zip(accounting.accounts(session, session.phase), wished, strict=False):
        if (tightened := tightest(account.tightened, caps)) != account.tightened:
            account.tightened = tightened
            shown = ", ".join(f"{name} {show(name, cap)}" for name, cap in caps.items())
            whose = "its own" if account is session.account else f"phase {session.phase}'s"
            text = f"It set {whose} caps: {shown}."
            work.emit(CapsTightened(text=text, session=session.id, reason="agent"))

"""`/s/ID/loopguard`: an agent or its wrapper reads its session, and can only tighten it."""

from typing import Annotated, Any

import msgspec
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from loopguard.events import CapsTightened, GateChecked, RunFinished
from loopguard.guard.responses import Refusal
from loopguard.guard.services import Services
from loopguard.masking import mask_secrets
from loopguard.sessions import views
from loopguard.sessions.resolver import ALONE
from loopguard.spend.caps import CapSettings, show, tightest
from loopguard.store import accounting, approvals, queries
from loopguard.store.ledger import LedgerDown
from loopguard.store.records import MAX_PHASES, NAME, Caller, Session
from loopguard.store.runs import MAX_TEXT, GateKind, RunRecord
from loopguard.store.unit_of_work import Prefetch, UnitOfWork
from loopguard.text import clean, decode
from loopguard.units import NANO
from loopguard.wire.notes import Note

RUN_PATH = "/loopguard/run"
PATHS = ("/loopguard", "/loopguard/gates", RUN_PATH)
_EVENTS_SHOWN = 20
_CALLS_SEARCHED = 5
PhaseName = Annotated[str, StringConstraints(pattern=f"^({NAME.pattern})?$")]


class Tightening(CapSettings):
    phase: PhaseName | None = None  # an empty name leaves the phase
    phase_caps: CapSettings = CapSettings()


class GateResult(BaseModel):
    model_config = ConfigDict(extra="forbid")

    gate: GateKind
    passed: bool
    phase: PhaseName = ""
    name: Annotated[str, StringConstraints(max_length=MAX_TEXT)] | None = None


async def answer(
    services: Services, caller: Caller, name: str, method: str, path: str, body: bytes
) -> dict[str, Any]:
    """Apply the request's change, if any, and return the session. Raises `Refusal`."""
    change = _parse(method, path, body)
    settings = services.settings

    def operation(work: UnitOfWork) -> tuple[dict[str, Any], str, Session, list[Note]]:
        session = work.open_session(name, caller) if change else work.find_session(name, caller)
        session = session or Session(name, name, caller)
        session.caps = settings.session_caps(caller.team)
        if isinstance(change, Tightening):
            _tighten(work, session, change)
        elif isinstance(change, GateResult):
            _record_gate(work, session, change)
        elif isinstance(change, RunRecord):
            _record_run(work, session, change)
        view = views.session(session, settings) | _surroundings(services, work, session)
        return view, _latest_turn(work, session), session, work.notes(session)

    try:
        view, call_id, session, notes = await services.ledger.run(operation, Prefetch((name,)))
        if change is not None:
            services.remember(session, notes)  # so that its caps hold if the database goes down
        turn = await services.resolver.turns.load(call_id) if call_id else None
    except LedgerDown as down:
        raise Refusal(503, "database", f"{down}. Try again.") from None
    finding = turn.tracker.finding if turn else None
    loop = finding and {"summary": finding.summary, "evidence": finding.evidence}
    return view | {"loop": loop, "observing": settings.observe, "contact": settings.contact}


def _parse(method: str, path: str, body: bytes) -> Tightening | GateResult | RunRecord | None:
    text = decode(body, "replace")
    try:
        if (method, path) == ("PUT", PATHS[0]):
            return Tightening.model_validate_json(text or "{}")
        if (method, path) == ("POST", PATHS[1]):
            return GateResult.model_validate_json(text)
        if (method, path) == ("PUT", RUN_PATH):
            return msgspec.json.decode(text, type=RunRecord)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc'])) or 'body'}: {e['msg']}" for e in error.errors())
        raise Refusal(400, "bad_request", "; ".join(problems)[:500]) from None
    except msgspec.MsgspecError as error:
        raise Refusal(400, "bad_request", str(error)[:500]) from None
    if (method, path) != ("GET", PATHS[0]):
        raise Refusal(405, "bad_request", "GET reads the session, and PUT tightens its caps.")
    return None


def _surroundings(services: Services, work: UnitOfWork, session: Session) -> dict[str, Any]:
    """Return a session's latest events, its pending approvals, and its caller's budgets."""
    connection, caller, exists = work.connection, session.caller, bool(session.updated_at)
    events = queries.events(connection, session.id, _EVENTS_SHOWN) if exists else []
    pending = approvals.pending(connection, session.id) if exists else []
    periods = services.periods_of(caller, work.now)
    return {
        "events": [views.event(event) for event in events],
        "approvals": [
            {"id": each.id, "preview": each.preview, "expires_at": views.moment(each.expires_at)}
            for each in pending
        ],
        "budgets": [views.budget(each, queries.tally(connection, each)) for each in periods],
    }


def _storable(text: str) -> str:
    return clean(mask_secrets(text), MAX_TEXT)


def _record_gate(work: UnitOfWork, session: Session, result: GateResult) -> None:
    result.name = result.name and _storable(result.name)
    text = f"The {result.gate} gate {'passed' if result.passed else 'failed'}"
    text += f" in phase {result.phase}" if result.phase else ""
    text += f": {result.name}" if result.name else "."
    fields = result.model_dump()
    work.emit(GateChecked(text=text, session=session.id, reason=result.gate, **fields))


def _record_run(work: UnitOfWork, session: Session, run: RunRecord) -> None:
    """Store a run's report. The first that has an outcome announces the end of the run."""
    had_ended = session.run is not None and session.run.outcome is not None
    run.reported_at, run.reason, run.message = work.now, clean(run.reason), _storable(run.message)
    run.changed_gate_files = [clean(path, MAX_TEXT) for path in run.changed_gate_files]
    for gate in run.gates:
        gate.name, gate.phase = _storable(gate.name), clean(gate.phase)
    session.run = run
    if run.outcome is None or had_ended:
        return
    session.updated_at = work.now
    ending = "is done" if run.outcome == "done" else f"ended with exit {run.exit_code}"
    work.emit(
        RunFinished(
            text=f"Run {session.id} {ending}. {run.message}",
            session=session.id,
            reason=run.reason,
            outcome=run.outcome,
            exit_code=run.exit_code or 0,
            attempts=run.attempts,
            usd=session.account.usd / NANO,
            changed_gate_files=run.changed_gate_files,
        )
    )


def _latest_turn(work: UnitOfWork, session: Session) -> str:
    """Return the id of the last call that is no side call, if its thread could be in a loop."""
    if not session.loop_notes and session.reason != "loop":
        return ""
    calls = reversed(queries.calls(work.connection, session.id, _CALLS_SEARCHED))
    return next((c.id for c in calls if c.thread != ALONE or not session.has_tools), "")


def _tighten(work: UnitOfWork, session: Session, change: Tightening) -> None:
    if change.phase is not None:
        if change.phase not in session.phases and len(session.phases) >= MAX_PHASES:
            raise Refusal(400, "bad_request", f"A session has at most {MAX_PHASES} phases.")
        session.phase = change.phase
    requested = (change.caps(), change.phase_caps.caps())
    for account, caps in zip(accounting.accounts(session, session.phase), requested, strict=False):
        if (tightened := tightest(account.tightened, caps)) != account.tightened:
            account.tightened = tightened
            shown = ", ".join(f"{name} {show(name, cap)}" for name, cap in caps.items())
            owner = "its own" if account is session.account else f"phase {session.phase}'s"
            text = f"It set {owner} caps: {shown}."
            work.emit(CapsTightened(text=text, session=session.id, reason="agent"))

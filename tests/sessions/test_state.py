import re
from pathlib import Path

import pytest

from loopguard.sessions import state
from loopguard.sessions.state import TRANSITIONS, State, Trigger
from loopguard.spend.caps import Account
from loopguard.store.records import Session
from loopguard.store.unit_of_work import UnitOfWork

ROOT = Path(__file__).parents[2]


def session_in(start):
    return Session("s", "s", state=start.value[0], ordered=start.value[1])


@pytest.mark.parametrize("start", [State.PAUSED_BY_PERSON, State.STOPPED_BY_PERSON])
@pytest.mark.parametrize("trigger", Trigger)
def test_only_a_person_lifts_a_persons_order(start, trigger):
    session = session_in(start)
    applied = state.transition(UnitOfWork(None), session, trigger)
    assert applied == (trigger in (Trigger.PAUSE, Trigger.STOP, Trigger.RESUME))
    assert applied or state.state_of(session) is start


def test_a_loops_pause_ends_while_the_database_is_down_and_costs_no_time():
    work, session = UnitOfWork(None), session_in(State.ACTIVE)
    session.account = Account(started_at=work.now - 10)
    state.transition(work, session, Trigger.LOOP_PAUSED)
    work.now += 60
    state.transition(work, session, Trigger.LOOP_CLEARED)
    assert state.state_of(session) is State.ACTIVE
    assert session.account.used("timeout", work.now) == 10_000


def test_nothing_else_changes_a_sessions_state():
    assigns = re.compile(r"session\.(state|ordered|reason|waiting_since)\b[\w., ]* = ")
    files = [
        path.name for path in (ROOT / "loopguard").rglob("*.py") if assigns.search(path.read_text())
    ]
    assert files == ["state.py"]


def test_the_manual_has_the_table_of_states():
    manual = (ROOT / "docs/architecture.md").read_text()
    for trigger, (applies_in, after) in TRANSITIONS.items():
        before = (
            "any" if len(applies_in) == len(State) else ", ".join(f"`{s.name}`" for s in applies_in)
        )
        assert f"| {trigger.value} | {before} | `{after.name}` |" in manual

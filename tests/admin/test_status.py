"""What the server says of a session, a budget and a loop note, as tables."""

import pytest

from loopguard.admin import attention, loop_report
from loopguard.sessions import status, views
from loopguard.spend.budgets import Budget
from loopguard.spend.caps import Account
from loopguard.store.records import EventRow, OpenLoop, PeriodTally, Session
from loopguard.store.runs import RunRecord
from loopguard.units import NANO

NOW = 1_800_000_000
IDLE = {"last_call_at": NOW - 3600}
NOTED = {"loops": {"main": OpenLoop(False, "repeat", "it repeats", NOW)}}
STOPPED_THREAD = {"loops": {"main": OpenLoop(True, "repeat", "it repeats", NOW)}}
LOOP_STOP = {"state": "stopped", "reason": "loop"}


def run(**fields):
    return {"run": RunRecord(**{"reported_at": NOW} | fields)}


@pytest.mark.parametrize(
    ("fields", "text", "concern"),
    [
        ({}, "Running", None),
        (IDLE, "Idle", None),
        (IDLE | {"updated_at": NOW}, "Idle", None),  # a person renamed it
        (IDLE | {"account": Account(held_turns=1)}, "Running", None),
        (NOTED, "Looping", "looping"),
        (NOTED | IDLE, "Idle", None),
        (STOPPED_THREAD | IDLE, "Thread stopped: loop", "thread_stopped"),
        (LOOP_STOP, "Stopped: loop", "stopped"),
        ({"state": "stopped", "reason": "operator"}, "Stopped: by a person", None),
        ({"state": "paused", "reason": "loop"}, "Paused: loop", "paused"),
        ({"waiting_since": NOW}, "Needs approval", None),
        ({"reason": "budget"}, "Refused", "refused"),
        ({"provider_errors": 1, "provider_status": 429}, "Provider error 429", None),
        ({"provider_errors": 3}, "Provider error", "failing"),
        (IDLE | {"provider_errors": 9, "provider_status": 401}, "Provider error 401", None),
        ({"caps": {"max_turns": 5}}, "Running", "near_cap"),
        (IDLE | run(), "Running", None),  # its gates are at work
        (LOOP_STOP | run(), "Retrying after a loop", None),
        (run(waiting_until=NOW + 60), "Waiting for the provider", None),
        (run(reported_at=NOW - 60), "Run died", "run"),
        (run(outcome="done"), "Done", None),
        (LOOP_STOP | run(outcome="loop"), "Failed: loop", "run"),
    ],
)
def test_a_sessions_status_and_whether_it_needs_a_person(fields, text, concern):
    session = Session("s", "s", **{"last_call_at": NOW, "account": Account(turns=4)} | fields)
    found = attention.concern(session, NOW)
    assert (status.of(session, NOW).text, found and found.kind) == (text, concern)


@pytest.mark.parametrize(
    ("tally", "state"),
    [
        ({"usd": 5 * NANO, "held_usd": 5 * NANO}, "ok"),
        ({"usd": 9 * NANO}, "low"),
        ({"tokens": 950}, "low"),
        ({"tokens": 1000}, "used_up"),
        ({"usd": 2 * NANO, "needed_usd": 9 * NANO}, "used_up"),
        ({"usd": 2 * NANO, "needed_usd": 9 * NANO, "granted_usd": NANO}, "ok"),
    ],
)
def test_a_budget_is_used_up_while_it_cannot_take_the_call_that_it_refused(tally, state):
    period = Budget(name="b", max_usd=10, max_tokens=1000).period_at(NOW)
    assert views.budget(period, PeriodTally(period.id, **tally))["state"] == state


def event(number, word):
    """A word such as "note", "note@b" for another thread, or "resume"."""
    kind, _, thread = word.partition("@")
    if kind in ("no_loop", "resume", "steer"):
        details = '{"no_loop": true}' if kind == "no_loop" else "{}"
        return EventRow(f"{number}1", 0, "s", "", "", "resume", "operator", "", details)
    return EventRow(f"{number}1", 0, "s", thread, f"{number}0", kind, "loop", "", "{}")


@pytest.mark.parametrize(
    ("history", "endings"),
    [
        ("note", "open:"),
        ("note recovered no_loop", "recovered:11"),
        ("note final_answer reject", "stopped:11"),
        ("note final_answer no_loop", "no_loop:11"),
        ("note pause steer", "stopped:11"),
        ("note steer", "steered:11"),
        ("note resume", "steered:11"),
        ("note note recovered", "recovered:10 recovered:21"),
        ("note note@b recovered@b reject", "stopped:31 recovered:21"),
        ("note final_answer note recovered", "stopped:11 recovered:31"),
        ("cut reject", "stopped:"),
    ],
)
def test_how_each_note_ended_and_up_to_where_its_spend_counts(history, endings):
    found = loop_report.outcomes(event(*each) for each in enumerate(history.split()))
    assert " ".join(f"{each.ending}:{each.until}" for each in found) == endings

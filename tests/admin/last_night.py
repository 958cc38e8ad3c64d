"""A ledger as a team finds it in the morning, written directly so that it can lie in the past."""

import contextlib
import itertools
import time

from loopguard.store import accounting, pruning
from loopguard.store.database import Database
from loopguard.store.records import Call, Caller, id_at
from loopguard.store.runs import GateRecord, RunRecord
from loopguard.store.transaction import transact
from loopguard.units import NANO

HOUR = 3600
NOW = time.time()
LAST_NIGHT, LAST_WEEK, LONG_AGO = NOW - 16 * HOUR, NOW - 5 * 24 * HOUR, NOW - 40 * 24 * HOUR
PAUSED = 62
CONFIG = """
timezone = "UTC"

[[budgets]]
name = "everything"
max_usd = 100_000
max_tokens = "50m"
period = "total"
"""
_serial = itertools.count()


def add_session(work, name, at, costs, team="", model="small", threads=None, **fields):
    """A session with one call of a second for each cost, in dollars."""
    session = work.open_session(name, Caller(team=team))
    for number, usd in enumerate(costs):
        began = at + number
        call = Call(
            id_at(began) + f"{next(_serial):010x}",
            session_id=name,
            thread=threads[number] if threads else "main",
            team=team,
            model=model,
            state="settled",
            status=200,
            started_at=began,
            ended_at=began + 1,
            usd=round(usd * NANO),
            input_tokens=12_345,
            output_tokens=678,
        )
        accounting.hold(work, session, call)
    session.account.started_at, session.updated_at = at, at + len(costs)
    session.model = model
    for field, value in fields.items():
        setattr(session, field, value)
    return session


def add_run(work, name, outcome, passed, **fields):
    gates = [GateRecord("check", "pytest -q", passed=passed), GateRecord("goal", "goal 1")]
    run = RunRecord(reported_at=LAST_NIGHT, outcome=outcome, gates=gates, **fields)
    add_session(work, name, LAST_NIGHT, [0.5], "blue", client="codex", run=run)


def _fill(work):
    one_second = {"client": "claude-cli", "caps": {"timeout": 4 * HOUR * 1000, "max_usd": 5 * NANO}}
    add_session(work, "one-second", LAST_NIGHT, [0.012345678], "red", **one_second)
    dear = {"client": "codex", "project": "atlas", "caps": {"max_usd": 20_000 * NANO}, "stops": 1}
    add_session(work, "dear", LAST_WEEK, [12_345.67], "blue", "big", **dear)
    threads = ["early"] * 3 + ["main"] * 497
    add_session(work, "long", LAST_NIGHT, [0.01] * 500, "red", "big", threads, client="claude-cli")
    add_session(work, "pruned", LONG_AGO, [1, 2], "=red")
    rigged = {"changed_gate_files": ["tests/test_a.py"], "changed_gate_file_count": 1}
    add_run(work, "run-rigged", "done", True, attempts=2, exit_code=0, **rigged)
    add_run(work, "run-failed", "gate", False, attempts=3, exit_code=12, message="A check failed.")
    add_run(work, "run-dead", None, None, attempts=1)
    paused = {"state": "paused", "ordered": "paused", "reason": "operator", "message": "Paused."}
    for number in range(PAUSED):
        add_session(work, f"paused-{number}", NOW - 48 * HOUR, [0.001], **paused)


def write(path):
    with contextlib.closing(Database(str(path))) as database:
        transact(database, _fill)
        pruning.prune_calls(database, NOW - 30 * 24 * HOUR)

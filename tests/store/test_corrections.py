"""Adjustments, write-offs, late budgets and commits in doubt all leave the sums true."""

import asyncio
import contextlib
import time

import pytest
from msgspec.structs import replace

from loopguard.sessions import adjustments, controls
from loopguard.spend.budgets import Budget, BudgetIndex
from loopguard.store import accounting, backfill, queries, spending, sql
from loopguard.store.accounting import Settlement
from loopguard.store.ledger import Ledger, LedgerDown
from loopguard.store.records import Call, Caller, id_at
from loopguard.store.transaction import transact

DAILY = Budget(name="daily", max_usd=100, period="day")
NOW = 1_767_268_800  # noon
DAY = 86_400


def spend(database, usd, at=NOW, state="settled", in_budget=True):
    period = DAILY.period_at(at)
    call = Call(id_at(at) + f"{usd:010x}", state=state, started_at=at, usd=usd, output_tokens=usd)
    call.periods, call.estimated = period.id if in_budget else "", int(state == "provisional")

    def enter(work):
        if in_budget:
            work.open_period(period)
        accounting.settle(work, Settlement(call, "s", Caller()), [])

    transact(database, enter)
    return call


def sums(database, at=NOW):
    """The session's spend, and the day's as its budget and as a report have it."""
    period = DAILY.period_at(at)
    with database.read() as connection:
        session, tally = queries.session(connection, "s"), queries.tally(connection, period)
        return session.account.usd, tally.usd, spending.in_period(connection, period)[0]


def adjust(database, usd, reason="The invoice says so."):
    return transact(
        database,
        lambda w: adjustments.adjust_session(w, "s", usd, reason, "Ann", BudgetIndex([DAILY])),
    )


def write_off(database, budgets=(DAILY,)):
    return transact(
        database,
        lambda w: adjustments.write_off_estimates(
            w, NOW - 60, None, "Outage.", "Ann", BudgetIndex(budgets)
        ),
    )


@pytest.mark.parametrize("written_off", [False, True])
@pytest.mark.parametrize("models", [(), ("*",)], ids=["any model", "named models"])
@pytest.mark.parametrize("opened", [False, True])
def test_usage_replaces_an_estimate_in_a_budget_that_was_added_meanwhile(
    database, opened, models, written_off
):
    estimate = spend(database, 500, state="provisional", in_budget=False)
    if written_off:
        write_off(database, budgets=[])
    period = Budget(name="later", max_usd=100, period="day", models=models).period_at(NOW)
    if opened:
        transact(database, lambda work: work.open_period(period))
    usage = replace(estimate, state="settled", estimated=0, usd=20, output_tokens=20)
    settlement = Settlement(usage, "s", Caller(), added_periods=[period.id] if models else [])
    transact(database, lambda work: accounting.settle(work, settlement, [period]))
    with database.read() as connection:
        tally = queries.tally(connection, period)
        assert (tally.usd, tally.tokens) == spending.in_period(connection, period) == (20, 20)


def test_a_refund_goes_to_the_days_of_the_calls_and_adds_no_turn(database):
    calls = [spend(database, 500, NOW - DAY), spend(database, 100)]
    session = adjust(database, -300)
    assert (sums(database, NOW - DAY), sums(database)) == ((300, 300, 300), (300, 0, 0))
    with database.read() as connection:
        assert session.account.turns == spending.totals(connection, ("team",))[0].calls == 2
        stored = {call.id: call.usd for call in queries.calls(connection, "s")}
        [event] = queries.events(connection, "s")
    assert [stored[call.id] for call in calls] == [500, 100]
    assert (event.kind, event.data["by"], event.data["why"]) == (
        "adjust",
        "Ann",
        "The invoice says so.",
    )
    adjust(database, 50)
    assert sums(database) == (350, 50, 50)


@pytest.mark.parametrize(("usd", "reason"), [(-101, "Too much."), (0, "Nothing."), (5, " ")])
def test_an_adjustment_that_makes_no_sense_changes_nothing(database, usd, reason):
    spend(database, 100)
    with pytest.raises(controls.NotPossible):
        adjust(database, usd, reason)
    assert sums(database) == (100, 100, 100)


def test_estimates_are_written_off_once_and_usage_still_replaces_them(database):
    spend(database, 100)
    spend(database, 70, NOW - 3_600, "provisional")
    estimate = spend(database, 500, state="provisional")
    assert (write_off(database), write_off(database)) == ((1, 1, 500), (0, 0, 0))
    assert sums(database) == (170, 170, 170)
    late = Settlement(replace(estimate, state="settled", usd=20, estimated=0), "s", Caller())
    transact(database, lambda work: accounting.settle(work, late, []))
    assert sums(database) == (190, 190, 190)


def test_a_refund_and_then_a_write_off_leave_reported_spend_also_in_a_later_budget(database):
    spend(database, 810, NOW - 1, "provisional", in_budget=False)
    spend(database, 400)
    adjust(database, -800)
    write_off(database)
    assert sums(database) == (400, 400, 400)


def test_a_late_budget_on_a_large_ledger_is_summed_outside_the_transaction(database, monkeypatch):
    monkeypatch.setattr(spending, "_QUICK_ROWS", 1)
    spend(database, 100, in_budget=False)
    spend(database, 200, in_budget=False)
    spend(database, 5)
    assert sums(database) == (305, 5, 305)
    real_sum, others = (
        spending.in_periods,
        [lambda: backfill.catch_up(database, DAILY.period_at(NOW))],
    )

    def slow_sum(connection, period):
        found = real_sum(connection, period)
        if others:  # meanwhile a call settles, and another replica catches up too
            other = others.pop()
            spend(database, 7)
            other()
        return found

    monkeypatch.setattr(spending, "in_periods", slow_sum)
    backfill.catch_up(database, DAILY.period_at(NOW))
    assert sums(database) == (312, 312, 312)


def test_a_grant_whose_commit_is_in_doubt_is_not_applied_twice(database, monkeypatch):
    period, real_commit = DAILY.period_at(time.time()), sql.Sql.commit

    def commit_and_fail(connection):
        real_commit(connection)
        monkeypatch.undo()
        raise database.engine.dialect.loaded_dbapi.OperationalError("the connection was lost")

    async def grant():
        ledger = Ledger(database, lambda work: None)
        await ledger.run(lambda work: None)
        monkeypatch.setattr(sql.Sql, "commit", commit_and_fail)
        with contextlib.suppress(LedgerDown):
            await ledger.run(lambda work: controls.grant(work, period, 5))
        await ledger.close(1)

    asyncio.run(grant())
    with database.read() as connection:
        assert queries.tally(connection, period).granted_usd == 5

"""Two replicas' ledgers on one database, checked after every step against a plain model."""

import asyncio
import contextlib
import random
from collections import Counter, defaultdict
from functools import partial

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from loopguard.config import Settings
from loopguard.events import CallCharged
from loopguard.guard import billing
from loopguard.guard.writer import Admission, decide_and_apply, extend_hold
from loopguard.policy import holds
from loopguard.sessions import controls
from loopguard.store import accounting, backfill, pruning, queries, replicas, spending, tables
from loopguard.store.accounting import Settlement
from loopguard.store.ledger import Ledger
from loopguard.store.records import Call, Caller, id_at, new_id
from loopguard.store.unit_of_work import Prefetch
from loopguard.wire.response import Usage
from tests.policy.calls import prepared_call

MIDNIGHT = 1_767_225_600
CENT = 10**7
CALLERS = [Caller("k1", "red", "ann"), Caller("k2", "red", "bob"), Caller("k3", "blue", "cy")]
SETTINGS = Settings(
    session={"max_usd": 0.25},
    prices={"small": {"input": 1, "output": 5}, "large": {"input": 3, "output": 15}},
    budgets=[
        {"name": "red", "team": "red", "max_usd": 0.15, "period": "hour"},
        {"name": "all", "max_tokens": 40_000, "max_usd": 0.4, "period": "day"},
        {"name": "cy", "key": "k3", "models": ["large"], "max_usd": 0.1, "period": "total"},
    ],
)
# A replica, a caller, a session's name, a model and an output limit.
CALL_CHOICES = ((0, 1), CALLERS, "abcdefgh", ("small", "large"), (100, 2_000, 8_000))
MUST_HAPPEN = {
    "Wait",
    "Reject",
    "held to settled",
    "held to void",
    "provisional to settled",
    "pruned",
    "grew",
    "shrank",
    "could not grow",
}


class Simulation:
    def __init__(self, database, runner, ledgers, charges, seed):
        self.database, self.runner, self.ledgers = database, runner, ledgers
        self.charges, self.seen, self.random = charges, Counter(), random.Random(seed)
        self.now = MIDNIGHT
        self.calls, self.callers, self.periods, self.granted = {}, {}, {}, Counter()
        self.pruned, self.streams = set(), {}
        self.replicas = [new_id(), new_id()]
        with database.write() as connection:
            for replica in self.replicas:
                replicas.beat(connection, replica, "[]")

    def at_once(self, jobs):
        async def run():
            return await asyncio.gather(*(self.ledgers[n].run(*job) for n, *job in jobs))

        return self.runner.run(run())

    def having(self, *states):
        return [c for c in self.calls.values() if c.state in states and c.id not in self.pruned]

    def admission(self, replica, caller, name, model, limit):
        self.now += 1
        covers = (caller.team, caller.key_id, caller.name, model)
        periods = [b.period_at(self.now) for b in SETTINGS.budgets if b.covers(*covers)]
        self.periods |= {period.id: period for period in periods}
        call = Call(id_at(self.now), team=caller.team, key_id=caller.key_id, model=model)
        call.replica, call.started_at = self.replicas[replica], self.now
        call.periods = "\n".join(period.id for period in periods)
        self.callers[call.id] = (name, caller)
        prepared = prepared_call(
            SETTINGS,
            name,
            model=model,
            limit=limit,
            side=True,
            row=call,
            caller=caller,
            periods=periods,
            rolls=self.random.random() < 0.6,
            top_rate=100,
        )

        def admit(work):
            admission = decide_and_apply(work, prepared)
            return admission if admission.stored else admission.decision

        return replica, admit, Prefetch((name,), (), tuple(call.period_ids))

    def hold(self):
        calls = [map(self.random.choice, CALL_CHOICES) for _ in range(self.random.randint(1, 6))]
        for result in self.at_once([self.admission(*call) for call in calls]):
            self.seen[type(result).__name__] += 1
            if isinstance(result, Admission):
                self.calls[result.row.id] = result.row
                if result.call.rolls:
                    self.streams[result.row.id] = (result.call, result.decision.hold)

    def roll(self):
        """Streams write on, from both replicas at once, and some learn their true input."""
        rolling = [call for call in self.having("held") if call.id in self.streams]
        jobs = []
        for call in rolling:
            prepared, hold = self.streams[call.id]
            if self.random.random() < 0.3:
                hold = holds.with_reported_input(hold, prepared.bound, Usage(40))
            periods = [self.periods[period] for period in call.period_ids]
            extend = partial(
                extend_hold,
                call=prepared,
                periods=periods,
                hold=hold,
                progress=holds.Progress(hold.output_tokens, 300),
            )
            rows = Prefetch((prepared.lineage.session,), (call.id,), tuple(call.period_ids))
            jobs.append((self.random.choice((0, 1)), extend, rows))
        for call, (hold, _, stop) in zip(rolling, self.at_once(jobs), strict=True):
            self.seen["grew"] += hold.output_tokens > call.output_tokens
            self.seen["shrank"] += hold.input_tokens < call.input_tokens
            self.seen["could not grow"] += stop is not None
            self.streams[call.id] = (self.streams[call.id][0], hold)
            names = ("usd", "input_tokens", "output_tokens", "margin_usd", "margin_tokens")
            self.calls[call.id] = replace(call, **{name: getattr(hold, name) for name in names})

    def enter(self, call):
        """From both replicas at once, as a retry after a commit of unknown outcome would."""
        self.seen[f"{self.calls[call.id].state} to {call.state}"] += 1
        self.calls[call.id] = call = replace(call, ended_at=self.now)
        settlement = Settlement(call, *self.callers[call.id])
        periods = [self.periods[period] for period in call.period_ids]
        job = (lambda work: accounting.settle(work, settlement, periods), settlement.prefetch)
        self.at_once([(0, *job), (1, *job)])

    def some_unsettled(self, most):
        waiting = self.having("held", "provisional")
        return self.random.sample(waiting, min(len(waiting), most))

    def settle(self):
        for call in self.some_unsettled(4):
            tenths = self.random.choice((1, 5, 9, 10, 10))
            usd, tokens = call.usd * tenths // 10, call.tokens * tenths // 10
            amounts = {"usd": usd, "input_tokens": 0, "output_tokens": tokens}
            self.enter(replace(call, state="settled", estimated=0, **amounts))

    def fail(self):
        for call in self.some_unsettled(1):
            self.enter(billing.void(call))

    def crash(self):
        which = self.random.choice((0, 1))
        dead, self.replicas[which] = self.replicas[which], new_id()
        with self.database.write() as connection:
            replicas.beat(connection, self.replicas[which], "[]")
            found = [call.id for call in replicas.remove_dead(connection, [dead])]
        lost = [call for call in self.having("held") if call.replica == dead]
        assert sorted(found) == sorted(call.id for call in lost)
        charged = self.at_once(
            (n, lambda work, id=id: accounting.charge_abandoned(work, id, []))
            for id in found
            for n in (0, 1)
        )
        assert sum(charged) == len(lost)
        for call in lost:
            usd, tokens = call.usd - call.margin_usd, call.input_tokens - call.margin_tokens
            self.calls[call.id] = replace(call, state="provisional", usd=usd, input_tokens=tokens)

    def change_period(self):
        self.now += self.random.choice((3_600, 3_600, 86_400))

    def grant(self):
        period, cents = (
            self.random.choice(SETTINGS.budgets).period_at(self.now),
            self.random.randint(1, 3),
        )
        self.periods[period.id] = period
        self.granted[period.id] += 2 * cents * CENT
        self.at_once((n, lambda work: controls.grant(work, period, cents * CENT)) for n in (0, 1))

    def catch_up(self):
        for budget in SETTINGS.budgets:
            backfill.catch_up(self.database, budget.period_at(self.now))

    def prune(self):
        self.seen["pruned"] += pruning.prune_calls(self.database, self.now - 600)
        with self.database.read() as connection:
            self.pruned = self.calls.keys() - set(connection.scalars(sa.select(tables.calls.c.id)))

    def expected_amounts(self):
        """What `amounts` should give, by the id of a session or a period."""
        sums = defaultdict(lambda: [0, 0, 0, 0])
        for call in self.calls.values():
            first = 2 if call.state == "held" else 0
            for account_id in (call.session_id, *call.period_ids):
                sums[account_id][first] += call.usd
                sums[account_id][first + 1] += call.tokens
        return sums

    def check_accounts(self):
        expected = self.expected_amounts()
        with self.database.read() as connection:
            stored = spending.tallies(connection, list(self.periods.values()))
            for period in self.periods.values():
                tally = stored.get(period.id) or queries.tally(connection, period)
                assert amounts(tally) == expected[period.id]
                assert tally.usd + tally.held_usd <= period.budget.usd_cap + self.granted[period.id]
                assert tally.granted_usd == self.granted[period.id]
                if period.budget.max_tokens:
                    assert tally.tokens + tally.held_tokens <= period.budget.max_tokens
            for session in queries.sessions(connection, 100)[0]:
                account = session.account
                assert amounts(account) == expected[session.id]
                assert account.usd + account.held_usd <= 25 * CENT
            reported = spending.totals(connection, ("team",))
        paid = [call for call in self.calls.values() if call.state in ("settled", "provisional")]
        assert sum(row.usd for row in reported) == sum(call.usd for call in paid)
        assert sum(row.calls for row in reported) == len(paid)

    def check_each_call_is_settled_once(self):
        final = [call.id for call in self.calls.values() if call.state in ("settled", "void")]
        entered = [charge.call_id for charge in self.charges if charge.estimated != "no_usage"]
        assert sorted(entered) == sorted(final)


def amounts(account):
    return [account.usd, account.tokens, account.held_usd, account.held_tokens]


@pytest.mark.parametrize("seed", [1, 2])
def test_spent_and_held_stay_within_every_cap_and_each_call_settles_once(database, seed):
    charges = []

    async def open_ledger():
        return Ledger(
            database,
            lambda work: charges.extend(e for e in work.events if isinstance(e, CallCharged)),
        )

    with asyncio.Runner() as runner, contextlib.ExitStack() as stack:
        ledgers = [runner.run(open_ledger()) for _ in range(2)]
        for ledger in ledgers:
            stack.callback(lambda ledger=ledger: runner.run(ledger.close(1)))
        run = Simulation(database, runner, ledgers, charges, seed)
        steps = [run.hold] * 7 + [run.settle, run.roll] * 4 + [run.fail, run.crash] * 2
        steps += [run.change_period, run.grant, run.prune, run.catch_up]
        for number, step in enumerate(run.random.choices(steps, k=1_000)):
            step()
            run.check_accounts()
            run.check_each_call_is_settled_once()
            if number >= 150 and (+run.seen).keys() >= MUST_HAPPEN:
                return
    pytest.fail(f"Too little happened to show anything: {run.seen}")

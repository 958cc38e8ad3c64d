import time

import sqlalchemy as sa

from loopguard.store import approvals, pruning, spending, tables
from loopguard.store.records import Approval, Call, Link, id_at
from loopguard.store.transaction import transact

DAY = 86_400
EVERY_WAY = ("at", "session_id", "model", "team", "key_id")


def call_at(moment, state="settled", **fields):
    fields = {"session_id": "s", "usd": 7, "output_tokens": 3, "ended_at": moment} | fields
    return Call(id_at(moment), state=state, started_at=moment, **fields)


def column(database, wanted):
    with database.read() as connection:
        return connection.scalars(sa.select(wanted).order_by(wanted)).all()


def totals(database):
    with database.read() as connection:
        return sorted(spending.totals(connection, EVERY_WAY))


def test_totals_are_the_same_after_pruning(database):
    old = time.time() - 40 * DAY
    calls = [
        call_at(old + n * 1.7, model=f"m{n % 3}", estimated=int(n % 5 == 0), unpriced=n % 2)
        for n in range(1_200)
    ]
    calls.append(call_at(old - 1, "void"))
    spared = [
        call_at(old - 3, "held"),
        call_at(old - 2, ended_at=time.time()),
        call_at(time.time()),
    ]
    transact(database, lambda work: [work.put_call(call) for call in calls + spared])
    before = totals(database)
    assert [pruning.prune_calls(database, old + 10 * DAY) for _ in range(3)] == [1_000, 201, 0]
    assert totals(database) == before
    assert sum(row.usd for row in before) == 7 * 1_202
    assert column(database, tables.calls.c.id) == [call.id for call in spared]


def test_old_links_and_decisions_go_but_a_pending_approval_stays(database):
    now = time.time()
    old, older, new = id_at(now - 40 * DAY), id_at(now - 41 * DAY), id_at(now)

    def fill(work):
        work.add_links([Link(1, 1, old), Link(1, 2, new)])
        for id, state in ((older, "denied"), (old, "pending"), (new, "approved")):
            approvals.add(work.connection, Approval(id, *[""] * 6, state, "", 0, 0))

    transact(database, fill)
    assert pruning.prune_rest(database, now - 30 * DAY) == 2
    assert column(database, tables.links.c.call_id) == [new]
    assert column(database, tables.approvals.c.id) == [old, new]

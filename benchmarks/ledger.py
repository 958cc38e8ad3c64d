"""Calls a second through the ledger, all on one team's budget: `python -m benchmarks.ledger`.

A call is the proxy's own admission and settlement, each waiting for its durable commit.
Postgres is a scratch cluster on this machine.
"""

import argparse
import asyncio
import json
import multiprocessing
import random
import statistics
import tempfile
import time
from functools import partial
from typing import NamedTuple

import psycopg
import uvloop
from msgspec.structs import replace

from loopguard.config import Settings
from loopguard.guard.services import Services
from loopguard.guard.writer import decide_and_apply
from loopguard.loops import LoopTracker
from loopguard.policy.call import PreparedCall
from loopguard.server.memory import calm_collector
from loopguard.sessions.lineage import Lineage
from loopguard.sessions.loop_state import LoopState
from loopguard.spend.bound import bound
from loopguard.store import queries
from loopguard.store.accounting import Settlement
from loopguard.store.database import Database
from loopguard.store.records import Call, Caller, Link, new_id
from loopguard.store.unit_of_work import Prefetch
from loopguard.wire.apis.openai_chat import CHAT
from loopguard.wire.clients import ClientInfo
from tests.support.postgres import Cluster

# With other people's budgets beside the team's, which must cost its calls nothing.
_OTHERS = [{"name": f"p{n}", "key": f"p{n}", "max_usd": 20} for n in range(1_000)]
SETTINGS = Settings.model_validate(
    {
        "session": {"max_usd": 1000},
        "budgets": [{"name": "a", "team": "a", "max_usd": 10**8}, *_OTHERS],
    }
)
CALLER = Caller("0badcafe", "a")
COST = 1_234_567
_BODY = {"model": "gpt-4.1", "tools": [{}], "messages": [{"role": "user", "content": "Go on."}]}
_OLD_CALLS = """
    INSERT INTO calls SELECT
        lpad(to_hex(1700000000000000 + n), 14, '0') || left(md5(n::text), 10), 'old-' || n / 50,
        thread, phase, team, key_id, replica, upstream, api, periods, model, state, action, reason,
        unbounded, started_at, ended_at, usd, input_tokens, cache_read_tokens, cache_write_tokens,
        output_tokens, status, estimated, unpriced, memo, margin_usd, margin_tokens, tags
    FROM (SELECT * FROM calls LIMIT 1) AS one, generate_series(1, 1000000) AS n;
    INSERT INTO links SELECT hashtextextended((n / 150)::text, 0), hashtextextended(n::text, 1), ''
    FROM generate_series(1, 3000000) AS n
"""


class Run(NamedTuple):
    calls: int
    commits: int
    seconds: float
    cpu_seconds: float
    admissions: list[float]


async def _replica(url: str, agents: int, seconds: float, begin_at: float) -> Run:
    services = Services(SETTINGS, Database(url))
    request = services.parser.read(CHAT, "/v1/chat/completions", json.dumps(_BODY).encode())
    worst = bound(request, services.prices.price("openai", "gpt-4.1", "", time.time()), None, 0)
    loop_state, admissions = LoopState(LoopTracker(SETTINGS.loops)), list[float]()

    async def agent() -> None:
        lineage = Lineage(new_id(), "main", random.getrandbits(62), 0)
        while time.time() < begin_at + seconds:
            now, periods = (
                time.time(),
                services.periods_covering(CALLER, "", ["gpt-4.1"], time.time()),
            )
            call = Call(
                new_id(), team="a", replica=services.replica, model="gpt-4.1", started_at=now
            )
            prepared = PreparedCall(
                row=call,
                settings=SETTINGS,
                caller=CALLER,
                client=ClientInfo("bench"),
                lineage=lineage,
                loop_state=loop_state,
                periods=periods,
                request=request,
                bound=worst,
            )
            rows = Prefetch((lineage.session,), (), (periods[0].id,))
            admission = await services.ledger.run(partial(decide_and_apply, call=prepared), rows)
            admissions.append(time.time() - now)
            assert admission.row.action == "allow", admission.decision.stop
            settled = replace(admission.row, state="settled", usd=COST, output_tokens=100)
            links = [Link(lineage.scope, random.getrandbits(62), call.id) for _ in range(3)]
            await services.settle(Settlement(settled, lineage.session, CALLER, links), periods)

    calm_collector()
    await asyncio.sleep(begin_at - time.time())
    cpu = time.process_time()
    await asyncio.gather(*(agent() for _ in range(agents)))
    used = (time.time() - begin_at, time.process_time() - cpu)
    assert not await services.ledger.close(5)
    return Run(len(admissions), services.ledger.commits, *used, admissions)


def _process(*arguments: object) -> Run:
    return uvloop.run(_replica(*arguments))


def _spent(database: Database) -> tuple[int, int]:
    with database.read() as connection:
        period = queries.tally(connection, SETTINGS.budgets[0].period_at(time.time()))
    return period.usd, period.held_usd


def measure(url: str, replicas: int, agents: int, seconds: float) -> tuple[float, ...]:
    """Calls and commits a second, and a call's admission and CPU in milliseconds."""
    database = Database(url)
    before = _spent(database)[0]
    with multiprocessing.get_context("fork").Pool(replicas) as pool:
        runs = pool.starmap(_process, [(url, agents, seconds, time.time() + 2)] * replicas)
    calls, elapsed = sum(run.calls for run in runs), max(run.seconds for run in runs)
    assert _spent(database) == (before + calls * COST, 0), "the budget does not add up"
    database.close()
    return (
        calls / elapsed,
        sum(run.commits for run in runs) / elapsed,
        statistics.median(wait for run in runs for wait in run.admissions) * 1000,
        sum(run.cpu_seconds for run in runs) / calls * 1000,
    )


def compare(urls: dict[str, str], replicas: int, agents: int, rounds: int, seconds: float) -> None:
    """The ledgers take turns, so that a noisy machine is noisy for all. Prints medians."""
    results: dict[str, list[tuple[float, ...]]] = {label: [] for label in urls}
    for _ in range(rounds):
        for label, url in urls.items():
            results[label].append(measure(url, replicas, agents, seconds))
    for label, rows in results.items():
        calls, commits, wait, cpu = map(statistics.median, zip(*rows, strict=True))
        figures = f"{calls:,.0f} | {commits:,.0f} | {wait:.1f} | {cpu:.2f}"
        print(f"| {label} | {replicas} | {replicas * agents} | {figures} |", flush=True)


def _with_a_million_calls(server_url: str) -> str:
    with psycopg.connect(server_url, autocommit=True) as connection:
        assert connection.execute("SHOW fsync").fetchone() == ("on",)
        connection.execute("CREATE DATABASE old")
    url = server_url.rpartition("/")[0] + "/old"
    measure(url, 1, 1, 0.5)  # for a call to copy
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in (_OLD_CALLS, "VACUUM ANALYZE", "CHECKPOINT"):
            connection.execute(statement)
    return url


def main(rounds: int, seconds: float) -> None:
    print("| Ledger | Replicas | Calls at once | Calls/s | Commits/s | Admission, ms | CPU, ms |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for agents in (1, 256):
            compare({"SQLite": f"{folder}/ledger.db"}, 1, agents, rounds, seconds)
    with Cluster(fsync=True) as cluster:
        new = {"Postgres": cluster.url}
        for replicas in (1, 8):
            compare(new, replicas, 1, rounds, seconds)
        both = new | {"Postgres, a million calls stored": _with_a_million_calls(cluster.url)}
        for replicas in (1, 2):
            compare(both, replicas, 256, rounds, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4, help="for each ledger in each round")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    main(options.rounds, options.seconds)

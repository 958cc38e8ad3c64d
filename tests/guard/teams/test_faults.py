"""Crashes, and a database that fails. No spend is lost, and no cap is passed."""

import contextlib
import json
import resource
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import CHAT, Agent, Gate, Reply, Usage, eventually, loopguard
from tests.support.postgres import Cluster

from .team import Clock, Webhook, budget, command, costing, flood, new_key, settled, spend, standing

CAPPED = budget("capped", team="capped", max_usd=5, period="total")
# A stream's first hold then lasts however long the outage takes to begin.
LONG_HOLDS = ("policy.holds.SLICE_SECONDS",)


def test_three_crashes_leave_the_bill_under_the_cap_and_most_of_it_usable(launch, provider, figure):
    proxy = launch(config=CAPPED)
    key = new_key(proxy, "capped")
    provider.model.usual_output = 1_200
    for _ in range(3):
        assert set(flood([proxy], key, 40, limit=2_000)) == {200}
        provider.script(*[Reply("Never seen.", gate=Gate())] * 8)
        with ThreadPoolExecutor() as pool:
            lost = pool.submit(flood, [proxy], key, 8, limit=2_000)
            eventually(lambda: not provider.model.queue, "calls in flight")
            proxy.kill()
        assert lost.result() == [0] * 8
        proxy.start()
    assert 402 in flood([proxy], key, 160, limit=2_000)
    figure("bill", provider.usd)
    assert 0.85 * 5 <= provider.usd <= settled(proxy, "capped")["usd"] <= 5


def ready(proxy):
    return proxy.admin("GET", "/readyz").is_success


def spent(proxy):
    rows = json.loads(command(proxy, "report", "--json"))
    return {row["team"]: (row["usd"], row["estimated_usd"]) for row in rows}


def ride_out(proxy, provider, outage):
    """In an outage a call in flight ends well, capped calls get 503, and uncapped ones pass."""
    capped, free, gate = new_key(proxy, "capped"), new_key(proxy, "free"), Gate()
    assert [spend(proxy, provider, 3, key=key).status for key in (capped, free)] == [200, 200]
    provider.script(costing(3, gate=gate, gate_after=1))
    with ThreadPoolExecutor() as pool:
        in_flight = pool.submit(Agent(proxy, CHAT, key=capped, stream=True, limit=4_000).ask)
        gate.wait_until_reached()
        with outage:
            gate.open()
            assert in_flight.result().text == "Done."
            refused = spend(proxy, provider, 3, key=capped)
            assert (refused.status, refused.reason) == (503, "database")
            assert refused.headers.get("x-should-retry") != "false"
            assert spend(proxy, provider, 3, key=free).status == 200
            for _ in range(10):  # through several tries to reconnect
                assert not ready(proxy) and proxy.admin("GET", "/healthz").is_success
                time.sleep(0.06)
            assert "loopguard_database_up 0.0" in proxy.admin("GET", "/metrics").text
    eventually(lambda: ready(proxy), "the database to be back")
    assert spend(proxy, provider, 3, key=capped).status == 200
    assert spent(proxy) == {"capped": (0.09, 0), "free": (0.06, 0)}
    assert (settled(proxy, "capped")["usd"], provider.usd) == (0.09, 0.15)
    assert proxy.output.count("is back") == 1 and "Traceback" not in proxy.output


@contextlib.contextmanager
def locked(path):
    with contextlib.closing(sqlite3.connect(path, timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def test_a_postgres_restart_loses_no_settlement(launch, provider):
    @contextlib.contextmanager
    def crashed():
        cluster.stop()
        yield
        cluster.start()

    with Cluster() as cluster:
        proxy = launch(config=CAPPED, database=cluster.url, stretched=LONG_HOLDS)
        ride_out(proxy, provider, crashed())


def test_a_stop_from_elsewhere_holds_through_an_outage(launch, provider):
    proxy = launch()
    agent = Agent(proxy, CHAT)
    agent.ask()
    command(proxy, "stop", agent.session)
    with contextlib.closing(sqlite3.connect(proxy.database, timeout=30)) as ledger:
        beats = "SELECT max(beat) FROM replicas"
        stopped_at = ledger.execute(beats).fetchone()[0]
        eventually(lambda: ledger.execute(beats).fetchone()[0] > stopped_at + 2, "three beats")
    with locked(proxy.database):
        eventually(lambda: not ready(proxy), "the outage")
        assert agent.say("More.").ask().reason == "operator"


def test_a_cap_that_the_agent_set_holds_through_an_outage(launch, provider):
    proxy = launch()
    agent = Agent(proxy, CHAT)
    assert proxy.http.put(
        f"{proxy.url}/s/{agent.session}/loopguard", json={"max_usd": 1}
    ).is_success
    with locked(proxy.database):
        eventually(lambda: not ready(proxy), "the outage")
        assert agent.ask().reason == "database"


def test_a_call_that_a_stalled_database_admits_too_late_leaves_no_hold(launch, provider):
    with Cluster() as cluster:
        proxy = launch(config=CAPPED, database=cluster.url)
        key = new_key(proxy, "capped")
        agent = Agent(proxy, CHAT, key=key)
        agent.ask()
        with cluster.frozen():
            assert agent.say("More.").ask().status == 503
        eventually(lambda: ready(proxy), "the database to be back")
        assert settled(proxy, "capped")["usd"] == provider.usd


def test_a_locked_file_loses_no_settlement(launch, provider):
    proxy = launch(config=CAPPED, stretched=LONG_HOLDS)
    ride_out(proxy, provider, locked(proxy.database))
    assert "database is locked" in proxy.output


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_loses_no_settlement(launch, provider):
    @contextlib.contextmanager
    def full():
        """No file can be written past its first page. The output is shorter than that."""
        before = resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (4_096, before[1]))
        yield
        resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, before)

    proxy = launch(config=CAPPED, stretched=LONG_HOLDS)
    ride_out(proxy, provider, full())


def test_calls_that_a_damaged_file_could_not_take_are_entered_in_its_backup(launch, provider):
    proxy, backup = launch(), sqlite3.connect(":memory:")
    assert spend(proxy, provider, 3).status == 200
    with contextlib.closing(sqlite3.connect(proxy.database, timeout=30)) as ledger:
        ledger.backup(backup)
        eventually(lambda: ledger.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0)
    garbage = b"Not a page of anything. " * 10_000
    with locked(proxy.database):  # or a heartbeat could write sound pages over the damage
        with proxy.database.open("r+b") as file:
            file.write(garbage)
        with proxy.database.with_name("ledger.db-wal").open("r+b") as file:
            file.write(garbage)
        with proxy.database.with_name("ledger.db-shm").open("r+b") as file:
            file.write(bytes(96))  # SQLite now reads the files again, and not its own copy
    eventually(lambda: not ready(proxy), "the damage to be noticed")
    assert spend(proxy, provider, 6).status == 200
    assert proxy.stop() == 0 and "are entered at the next start" in proxy.output

    flags = ["--port", "0", "--admin-port", "0", "--upstream", provider.url]
    refused = loopguard("serve", "--database", proxy.database, *flags, folder=proxy.folder)
    assert refused.returncode == 2 and "Restore a backup" in refused.stderr
    assert proxy.database.read_bytes() == garbage

    for path in proxy.folder.glob("ledger.db*"):
        path.unlink()
    with (
        contextlib.closing(sqlite3.connect(proxy.database)) as restored,
        contextlib.closing(backup),
    ):
        backup.backup(restored)
    proxy.start()
    assert spent(proxy) == {"": (0.09, 0)}
    assert not list(proxy.folder.rglob("*.calls"))


def test_a_jump_of_the_clock_neither_forgets_spend_nor_buries_a_live_call(
    launch, provider, tmp_path
):
    clock, gate = Clock(tmp_path), Gate()
    clock.set("2027-03-10T12:00:00Z")
    with Webhook() as webhook, ThreadPoolExecutor() as pool:
        config = f'retention = "1s"\n[alerts]\nwebhook = "{webhook.url}"\n'
        config += budget("day", max_usd=0.2, period="day") + budget(
            "ever", max_usd=5, period="total"
        )
        proxy = launch(config=config, env=clock.env)
        first = spend(proxy, provider, 3)
        provider.script(costing(3, gate=gate))
        in_flight = pool.submit(Agent(proxy, CHAT, limit=2_000).ask)
        gate.wait_until_reached()

        clock.set("2028-03-10T12:00:00Z")
        timeline = f"/api/sessions/{first.session}/timeline"
        eventually(lambda: not proxy.admin("GET", timeline).json()["calls"], "pruning")
        assert standing(proxy, "day")["usd"] == 0 and standing(proxy, "ever")["held_usd"] > 0
        webhook.statuses += [500]
        for _ in range(4):
            assert spend(proxy, provider, 3).status == 200
        eventually(lambda: "is tried again" in proxy.output, "an alert to fail")

        clock.set("2027-03-10T12:00:05Z")
        gate.open()
        assert in_flight.result().status == 200
        assert (settled(proxy, "day")["usd"], settled(proxy, "ever")["usd"]) == (0.06, 0.18)
        assert spent(proxy) == {"": (0.18, 0)}
        eventually(lambda: webhook.delivered(budget="day", percent=50), "the alert")


def test_absurd_usage_from_a_provider_does_not_take_the_ledger_down(launch, provider, database_url):
    proxy = launch(database=database_url)
    for power in (*range(9, 20), 30):
        provider.always(Reply("Done.", usage=Usage(10**power - 1, 10**power - 1)))
        agent = Agent(proxy, CHAT)
        assert agent.ask().status == 200
        assert ready(proxy), proxy.output
        assert proxy.settled(agent.session)["usd"] > 0
    assert spent(proxy)[""][0] > 0


def test_an_alert_on_its_way_at_shutdown_is_seen_through(launch, provider):
    def rows(table):
        with contextlib.closing(sqlite3.connect(proxy.database, timeout=30)) as ledger:
            return ledger.execute(f"SELECT * FROM {table}").fetchall()

    with Webhook() as webhook:
        webhook.answering.clear()
        limits = ["guard.maintenance._SHUTDOWN_PATIENCE_SECONDS", "sinks.webhook._TIMEOUT_SECONDS"]
        proxy = launch("--daily-usd", "1", env={"LOOPGUARD_WEBHOOK": webhook.url}, stretched=limits)
        provider.script(costing(60))
        Agent(proxy, CHAT).ask()
        eventually(lambda: webhook.attempts, "the alert")
        proxy.terminate()
        eventually(lambda: not rows("replicas"), "the shutdown")
        webhook.answering.set()
        assert proxy.process.wait(60) == 0
    assert len(webhook.attempts) == 1 and not rows("outbox")

"""Writes tests/released/data by running the first release. The data should never need to change.

    mkdir ../release && git archive efb96a9 loopguard | tar -x -C ../release
    python -m tests.released.record ../release

It needs Postgres's programs, which it runs on a scratch cluster.
"""

import contextlib
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import sqlalchemy as sa

from tests.runner.harness import LIGHT_AGENT, bash
from tests.runner.harness import busy as busy_in_a_shell
from tests.support import (
    APIS,
    CHAT,
    MODEL,
    Agent,
    Call,
    Gate,
    Provider,
    Proxy,
    Reply,
    Usage,
    busy,
    eventually,
    fresh_result,
    loopguard,
    price_table,
    stuck,
)
from tests.support.postgres import Cluster, program
from tests.support.script import seed_ids
from tests.support.sockets import reserved_port

from . import stored, surface
from .stored import DATA


def costing(cents):
    """A call of a new tool each time, which costs this much."""
    return lambda request: Reply(calls=busy(request).calls, usage=Usage(cents * 10_000 // 3))


def query(database, statement):
    is_file = stored.kind_of(database) == "sqlite"
    url = f"sqlite:///{database}" if is_file else database.replace(":", "+psycopg:", 1)
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        result = connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


class Recorder:
    def __init__(self, root, provider, database, env):
        self.root, self.provider, self.database, self.env = root, provider, database, env
        self.agents, self.facts = {}, {}

    def proxy(self, name, **options):
        (folder := self.root / name).mkdir()
        config = stored.config(f"http://127.0.0.1:{reserved_port()}/hook", **options)
        return Proxy(folder, self.provider.url, config=config, env=self.env, database=self.database)

    def agent(self, proxy, name, api=CHAT, **options):
        options = {"session": name, "key": self.facts["key"]} | options
        self.agents[name] = Agent(proxy, api, f"Find the needle in {name}.", **options)
        return self.agents[name]

    def act(self, proxy, session, action, **body):
        reply = proxy.admin("POST", f"/api/sessions/{session}/{action}", json=body)
        assert reply.status_code == 200, reply.text

    def make_keys_and_old_calls(self):
        with self.proxy("old", retention="1s") as proxy:
            for fact, name in (("key", "ci"), ("revoked_key", "old")):
                made = surface.cli(proxy, "keys", "create", "--team", "platform", "--name", name)
                [self.facts[fact]] = [word for word in made.split() if word.startswith("lgk_")]
            surface.cli(proxy, "keys", "revoke", "old")
            self.provider.always(costing(30))
            self.agent(proxy, "pruned").run(fresh_result, turns=2)
            eventually(lambda: not query(self.database, "SELECT 1 FROM calls"), "pruning")
            proxy.stop()

    def make_sessions(self, proxy):
        def tighten(name, **caps):
            url, key = f"{proxy.url}/s/{name}/loopguard", {"x-loopguard-key": self.facts["key"]}
            assert proxy.http.put(url, json=caps, headers=key).is_success

        self.provider.always(costing(15))
        tighten("capped", max_usd=0.5)
        self.agent(proxy, "capped").run(fresh_result, turns=3)

        self.provider.always(busy)
        tighten("phased", phase="analysis", phase_caps={"max_turns": 10})
        self.agent(proxy, "phased").step(fresh_result)
        tighten("phased", phase="plan", phase_caps={"max_turns": 5})
        self.agents["phased"].run(fresh_result, turns=2)

        tighten("raised", max_turns=2)
        self.agent(proxy, "raised").run(fresh_result)
        self.act(proxy, "raised", "resume", max_turns=12)
        self.agents["raised"].say("Go on.").step(fresh_result)

        for name, action in (("stopped", "stop"), ("paused", "pause")):
            self.agent(proxy, name).step(fresh_result)
            self.act(proxy, name, action)
        self.agent(proxy, "steered").step(fresh_result)
        self.act(proxy, "steered", "steer", text="Look in the docs first.")
        self.agents["steered"].step(fresh_result)
        self.act(proxy, "steered", "steer", text="Then look in the tests.")

        self.provider.always(stuck)
        for api in APIS:
            self.agent(proxy, f"looping-{api.name}", api).run(until="note")
            assert self.agent(proxy, f"looped-{api.name}", api).run()[-1].action == "final_answer"
        unnamed = self.agent(proxy, "unnamed", session=None).run(until="note")
        self.facts["unnamed_session"] = unnamed[-1].session
        surface.cli(proxy, "budgets", "grant", "platform", "--usd", "1")

    def describe(self, proxy):
        """What the release says of its ledger, and what the provider last saw of each agent."""
        self.facts["sessions"] = proxy.admin("GET", "/api/sessions").json()["sessions"]
        [self.facts["budget"]] = proxy.admin("GET", "/api/budgets").json()
        self.facts["report"] = json.loads(surface.cli(proxy, "report", "--by", "session", "--json"))
        self.facts["agents"] = {}
        for name, agent in self.agents.items():
            seen = [c for c in self.provider.calls if f"needle in {name}." in c.raw.decode()]
            self.facts["agents"][name] = {
                "api": agent.api.name,
                "session": agent.session,
                "history": json.dumps(agent.history),
                "last_seen": json.dumps(seen[-1].items),
            }

    def crash(self, first, second, outage):
        """Leave a pending approval and a hold at one replica, and a spool file from the other."""
        key, gate = self.facts["key"], Gate()
        with ThreadPoolExecutor() as pool:
            self.provider.script(Reply(calls=[Call("bash", {"command": "rm -rf build"})]))
            pool.submit(Agent(first, CHAT, session="asking", key=key).ask)
            [approval] = eventually(lambda: first.admin("GET", "/api/approvals").json())
            self.facts["approval"] = approval

            self.provider.script(Reply("Lost.", gate=(never := Gate())))
            pool.submit(Agent(first, CHAT, session="held", key=key).ask)
            never.wait_until_reached()
            self.facts["held_usd"] = first.session("held")["held_usd"]

            self.provider.script(Reply("Done.", usage=Usage(1000, 200), gate=gate))
            spooled = pool.submit(Agent(second, CHAT, session="spooled", key=key).ask)
            gate.wait_until_reached()
            self.facts["spooled_usd"] = self.provider.last.usage.usd
            outbox = query(self.database, "SELECT payload FROM outbox")
            self.facts["alerts"] = [json.loads(payload) for (payload,) in outbox]
            with outage:
                gate.open()
                assert spooled.result().status == 200
                second.stop()
                first.kill()
        self.facts["time"] = time.time()

    def record(self, outage):
        kind = stored.kind_of(self.database)
        self.provider.reset()
        self.make_keys_and_old_calls()
        with self.proxy("first") as first, self.proxy("second") as second:
            self.make_sessions(first)
            self.describe(first)
            self.crash(first, second, outage)
        [spool] = stored.spool_folder(second.folder / "home", self.database).iterdir()
        shutil.copyfile(spool, DATA / f"{kind}.calls")
        (DATA / f"{kind}.json").write_text(json.dumps(self.facts, indent=1) + "\n")
        query(self.database, "UPDATE replicas SET machine = 'another machine'")


@contextlib.contextmanager
def locked(path):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None, timeout=30)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        yield


@contextlib.contextmanager
def stopped(cluster):
    cluster.stop()
    yield
    cluster.start()


def copy_sqlite(path, name):
    (DATA / name).unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect(path)) as ledger:
        ledger.execute("VACUUM INTO ?", [str(DATA / name)])


def record_sqlite(root, provider, env):
    database = root / "ledger.db"
    Recorder(root, provider, database, env).record(locked(database))
    copy_sqlite(database, "ledger.sqlite")


def record_postgres(root, provider, env):
    with Cluster() as cluster:
        Recorder(root, provider, cluster.url, env).record(stopped(cluster))
        with psycopg.connect(cluster.url) as connection:
            programs = f"/usr/lib/postgresql/{connection.info.server_version // 10_000}/bin"
        command = [program("pg_dump", programs), "--inserts", "--no-owner", cluster.url]
        lines = subprocess.check_output(command, text=True).splitlines()
    kept = [line for line in lines if line and not line.startswith(("--", "\\"))]
    (DATA / "postgres.sql").write_text("\n".join(kept) + "\n")


def record_run(root, provider, env):
    """A workflow whose first phase is done, and whose second ran into the run's cap."""
    (root / "workflow.toml").write_text(stored.WORKFLOW)
    (root / "loopguard.toml").write_text(price_table())
    provider.reset()
    provider.script(bash("echo findings > analysis.md"), Reply("It is done."))
    provider.always(busy_in_a_shell)
    flags = *stored.RUN_FLAGS, "--upstream", provider.url, "--database", "ledger.db"
    command = "run", *flags, "--max-turns", "6", "--", *LIGHT_AGENT
    done = loopguard(*command, folder=root, env={"MODEL": MODEL, **env})
    assert done.returncode == 10, done.stderr
    shutil.rmtree(DATA / "runs", ignore_errors=True)
    for file in root.glob(".loopguard/runs/*/*"):
        (folder := DATA / "runs" / file.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / file.name).write_text(file.read_text().replace(str(root), "/project"))
    copy_sqlite(root / "ledger.db", "run.sqlite")


def record_surface(root, provider, env):
    provider.reset()
    ledger = stored.Stored(root / "ledger.db", root / "home")
    with Proxy(root, provider.url, env=env, **ledger.options(provider)) as proxy:
        served = surface.served(proxy, provider, ledger)
    (project := root / "project").mkdir()
    parts = {"served": served, "names": surface.names(project, env)}
    parts["runs"] = surface.runs(project, provider, env)
    for name, lines in parts.items():
        lines -= {line.rpartition(" is ")[0] for line in lines}  # a field's type implies the field
        (DATA / f"surface-{name}.txt").write_text("".join(f"{line}\n" for line in sorted(lines)))


def main(release):
    env = {"PYTHONPATH": str(Path(release).resolve())}
    assert Path(release, "loopguard/guard/petition.py").exists(), f"{release} is not the release"
    seed_ids("the release")
    with Provider() as provider:
        for step in (record_sqlite, record_postgres, record_run, record_surface):
            with tempfile.TemporaryDirectory() as root:
                step(Path(root), provider, env)


if __name__ == "__main__":
    main(*sys.argv[1:])

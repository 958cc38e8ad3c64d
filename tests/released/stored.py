"""The data that the first release wrote, and the settings that it ran with. See record.py."""

import json
import shutil
from pathlib import Path

import psycopg
from sqlalchemy import make_url
from xxhash import xxh3_64_hexdigest

from tests.support import APIS, Agent

DATA = Path(__file__).with_name("data")

CONFIG = """
[session]
max_turns = 50

[[budgets]]
name = "platform"
team = "platform"
max_usd = 2
period = "total"

[[approvals]]
match = "rm -rf"
timeout = "1h"
"""

WORKFLOW = """
[[phases]]
name = "analysis"
prompt = "Write the analysis."
artifact = "analysis.md"

[[phases]]
name = "plan"
prompt = "Write the plan."
artifact = "plan.md"
check = "test -s plan.md"
"""
RUN_FLAGS = ("--workflow", "workflow.toml", "--prompt", "Speed it up.")


def config(webhook, retention="30d"):
    return f'retention = "{retention}"\n{CONFIG}\n[alerts]\nwebhook = "{webhook}"\n'


def kind_of(database):
    return "postgres" if str(database).startswith("postgresql:") else "sqlite"


def spool_folder(home, database):
    """Where the release leaves calls that it could not enter in this database."""
    label = str(database)
    if kind_of(database) == "postgres":
        url = make_url(label)
        label = f"postgresql://{url.host}:{url.port}/{url.database}"
    return home / ".local/state/loopguard/unsettled" / xxh3_64_hexdigest(label.encode())


class Stored:
    """Restores the recorded ledger into `database`, and its spool file into `home`."""

    def __init__(self, database, home):
        kind = kind_of(database)
        if kind == "sqlite":
            shutil.copyfile(DATA / "ledger.sqlite", database)
        else:
            with psycopg.connect(database) as connection:
                connection.execute((DATA / "postgres.sql").read_bytes())
        self.spool = spool_folder(home, database)
        self.spool.mkdir(parents=True)
        shutil.copyfile(DATA / f"{kind}.calls", self.spool / "replica.calls")
        self.facts = json.loads((DATA / f"{kind}.json").read_text())

    def options(self, provider):
        """For a Proxy that starts a second after the release crashed, with its settings."""
        return {"config": config(f"{provider.url}/hook"), "now": self.facts["time"] + 1}

    def agent(self, proxy, name):
        """The recorded agent of that name, about to make its next call."""
        recorded = self.facts["agents"][name]
        [api] = [api for api in APIS if api.name == recorded["api"]]
        agent = Agent(proxy, api, session=recorded["session"], key=self.facts["key"])
        agent.history = json.loads(recorded["history"])
        return agent

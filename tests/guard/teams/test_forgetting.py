"""Sessions can be removed, by a person or by age, and their spend stays."""

import contextlib
import json

import sqlalchemy as sa

from loopguard.store import pruning, tables
from loopguard.store.database import Database
from tests.support import CHAT, Agent, eventually, stuck

from .team import budget, command, spend, standing

TAGGED = {"x-loopguard-tags": "project=atlas"}


def totals(proxy):
    report = command(proxy, "report", "--by", "month,model,tag:project", "--json")
    return json.loads(report), standing(proxy, "all")["usd"]


def test_forget_leaves_only_the_spend(launch, provider, database_url):
    proxy = launch(config=budget("all", max_usd=9, period="total"), database=database_url)
    with contextlib.closing(Database(database_url)) as database:
        for session in ("private", "kept"):
            spend(proxy, provider, 3, session=session, headers=TAGGED)
        spend(proxy, provider, 6, session="private")
        before = totals(proxy)
        assert pruning.prune_calls(database, 4e9) == 3 and totals(proxy) == before
        provider.always(stuck)
        Agent(proxy, CHAT, session="private", headers=TAGGED).run()
        before = totals(proxy)
        assert "Forgot private" in command(proxy, "forget", "private")
        with database.read() as connection:
            rows = {
                t.name: connection.execute(sa.select(t)).all()
                for t in tables.metadata.sorted_tables
            }
    assert [name for name, found in rows.items() if "private" in str(found)] == ["audit"]
    assert totals(proxy) == before and proxy.session("kept")["usd"] == 0.03
    assert spend(proxy, provider, 3, session="private").status == 200
    assert proxy.settled("private")["usd"] == 0.03


def test_idle_sessions_are_forgotten_if_the_config_says_so(launch, provider):
    proxy = launch(config='session_retention = "1s"\n' + budget("all", max_usd=9, period="total"))
    spend(proxy, provider, 3, session="idle")
    eventually(lambda: proxy.admin("GET", "/api/sessions/idle").status_code == 404, "its end")
    rows, used = totals(proxy)
    assert rows[0]["usd"] == used == 0.03


def test_a_deleted_ledger_is_not_ready(launch):
    proxy = launch()
    assert proxy.http.get(proxy.admin_url + "/readyz").status_code == 200
    proxy.database.unlink()
    assert proxy.http.get(proxy.admin_url + "/readyz").status_code == 503
    eventually(lambda: "deleted or replaced" in proxy.output, "the warning")

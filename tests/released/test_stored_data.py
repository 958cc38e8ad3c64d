"""A ledger, a spool file and a run folder from the first release still open, and still bind."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.runner.harness import LIGHT_AGENT, bash
from tests.support import (
    APIS,
    CHAT,
    MODEL,
    Agent,
    Proxy,
    Reply,
    Usage,
    busy,
    defiant,
    eventually,
    fresh_result,
    loopguard,
    price_table,
    stuck,
)
from tests.support.checks import actions, assert_rejected, dollars

from .stored import DATA, RUN_FLAGS, WORKFLOW, Stored

SESSION_FIELDS = """
    team key state reason turns usd tokens max_turns max_usd max_tokens input_tokens output_tokens
    estimated_usd loop_notes refused_calls phase started_at
""".split()  # noqa: SIM905


@pytest.fixture
def ledger(database_url, tmp_path):
    return Stored(database_url, tmp_path / "home")


@pytest.fixture
def proxy(ledger, database_url, tmp_path, provider):
    with Proxy(tmp_path, provider.url, database=database_url, **ledger.options(provider)) as proxy:
        yield proxy


def picked(fields, wanted):
    return {name: fields[name] for name in wanted}


def assert_extends_what_the_release_sent(call, ledger, name):
    """The notes are back in their places, or the provider's cache and signatures would break."""
    earlier = json.loads(ledger.facts["agents"][name]["last_seen"])
    assert "[LoopGuard]" in json.dumps(earlier)
    assert call.items[: len(earlier)] == earlier


def test_sessions_and_reports_read_as_they_did(proxy, ledger):
    for then in ledger.facts["sessions"]:
        now = proxy.session(then["id"])
        assert picked(now, SESSION_FIELDS) == picked(then, SESSION_FIELDS), then["id"]
        for old, new in zip(then["phases"], now["phases"], strict=True):
            wanted = ("name", "turns", "usd", "max_turns")
            assert picked(new, wanted) == picked(old, wanted)
        timeline = proxy.admin("GET", f"/api/sessions/{then['id']}/timeline").json()
        assert len(timeline["calls"]) >= (0 if then["id"] == "pruned" else then["turns"])
    report = json.loads(proxy.cli("report", "--by", "session", "--json").stdout)
    rows = {row["session"]: row for row in report}
    for then in ledger.facts["report"]:
        assert picked(rows[then["session"]], then) == then
    assert rows["pruned"]["usd"] == dollars(0.6)


def test_caps_hold(proxy, ledger, provider):
    provider.model.greedy = True
    provider.always(busy)
    capped = ledger.agent(proxy, "capped")
    capped.run(fresh_result)
    assert 0 < provider.usd <= 0.05
    assert proxy.settled("capped")["usd"] == pytest.approx(0.45 + provider.usd, abs=1e-5)

    provider.model.greedy = False
    for name, turns in (("phased", 1 + 5), ("raised", 12)):
        assert ledger.agent(proxy, name).run(fresh_result)[-1].reason == "max_turns"
        assert proxy.settled(name)["turns"] == turns


def test_keys_and_a_budget_with_its_grant_hold(proxy, ledger, provider):
    assert Agent(proxy, CHAT, key=ledger.facts["revoked_key"]).ask().status == 401
    [budget] = proxy.admin("GET", "/api/budgets").json()
    assert budget["max_usd"] == ledger.facts["budget"]["max_usd"] == 3
    assert budget["usd"] >= ledger.facts["budget"]["usd"] > 1

    provider.always(Reply("Done.", usage=Usage(100_000)))  # $0.30
    answers = [Agent(proxy, CHAT, key=ledger.facts["key"]).ask() for _ in range(8)]
    assert [answer.status for answer in answers[:6]] == [200] * 6  # the last three by the grant
    assert_rejected(answers[-1], "budget")


def test_a_persons_orders_stand(proxy, ledger, provider):
    provider.always(busy)
    stopped = ledger.agent(proxy, "stopped").ask()
    assert (stopped.reason, provider.calls) == ("operator", [])

    with ThreadPoolExecutor() as pool:
        paused = pool.submit(ledger.agent(proxy, "paused").ask)
        ledger.agent(proxy, "steered").ask()
        [steered] = provider.calls
        assert not paused.done()
        assert proxy.cli("resume", "paused").returncode == 0
        assert paused.result().action == "allow"
    assert_extends_what_the_release_sent(steered, ledger, "steered")
    assert "Then look in the tests." in steered.notes[-1]


def test_a_loop_in_progress_keeps_its_note_and_is_stopped_on_time(proxy, ledger, provider):
    provider.always(stuck)
    for name in [*(f"looping-{api.name}" for api in APIS), "unnamed"]:
        before, agent = len(provider.calls), ledger.agent(proxy, name)
        answers = agent.run()
        assert_extends_what_the_release_sent(provider.calls[before], ledger, name)
        assert (answers[-1].action, answers[-1].reason) == ("final_answer", "loop"), name
        assert len(answers) <= 3, name  # it had made four calls
        assert answers[0].session == (agent.session or ledger.facts["unnamed_session"])


def test_a_stopped_loop_stays_stopped_until_the_user_speaks(proxy, ledger, provider):
    for name in (f"looped-{api.name}" for api in APIS):
        provider.always(defiant)
        before, agent = len(provider.calls), ledger.agent(proxy, name)
        ignoring = agent.fork(history=agent.history[:-1]).did(defiant(None).calls[0])
        assert (ignoring.ask().reason, len(provider.calls)) == ("loop", before), name

        provider.always(busy)
        assert actions([agent.say("Now write the docs.").ask()]) == ["allow"], name
        assert_extends_what_the_release_sent(provider.calls[-1], ledger, name)


def test_what_a_crash_left_unfinished_is_finished(proxy, ledger, provider):
    facts = ledger.facts
    spooled = proxy.settled("spooled")
    assert (spooled["usd"], spooled["estimated_usd"]) == (dollars(facts["spooled_usd"]), 0)
    assert not list(ledger.spool.iterdir())

    [approval] = proxy.admin("GET", "/api/approvals").json()
    wanted = ("id", "session", "tool", "preview")
    assert picked(approval, wanted) == picked(facts["approval"], wanted)
    assert approval["calls"][0]["arguments"] == '{"command": "rm -rf build"}'
    assert proxy.cli("approve", approval["id"]).returncode == 0
    assert proxy.admin("GET", f"/api/approvals/{approval['id']}").json()["state"] == "approved"

    held = proxy.settled("held")
    assert held["usd"] == held["estimated_usd"] == dollars(facts["held_usd"])

    def delivered():
        return {request.json["id"] for request in provider.requests if request.path == "/hook"}

    waiting = {alert["id"] for alert in facts["alerts"]}
    eventually(lambda: waiting and waiting <= delivered(), "the alerts in the outbox")


def test_a_run_resumes_with_its_cap_its_spend_and_its_finished_phase(tmp_path, provider):
    shutil.copytree(DATA / "runs", tmp_path / ".loopguard/runs")
    shutil.copyfile(DATA / "run.sqlite", tmp_path / "ledger.db")
    files = {"workflow.toml": WORKFLOW, "loopguard.toml": price_table(), "analysis.md": "findings"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    [folder] = (tmp_path / ".loopguard/runs").iterdir()
    then = json.loads((folder / "summary.json").read_text())
    journal = (folder / "journal.md").read_text()

    def resume(*flags):
        flags = *RUN_FLAGS, "--upstream", provider.url, "--database", "ledger.db", *flags
        command = "run", "--resume", "--json", *flags, "--", *LIGHT_AGENT
        done = loopguard(*command, folder=tmp_path, env={"MODEL": MODEL})
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    assert (resume()["exit_code"], provider.calls) == (10, [])
    provider.script(bash("echo steps > plan.md"), Reply("It is done."))
    now = resume("--max-turns", "20")
    assert (now["exit_code"], now["id"], now["turns"]) == (0, then["id"], then["turns"] + 2)
    assert now["usd"] == dollars(then["usd"] + provider.usd)
    assert [(row["state"], row["turns"]) for row in now["phases"]] == [("done", 2), ("done", 6)]
    assert "Write the plan." in provider.calls[0].items[0]["content"]
    assert (folder / "journal.md").read_text().startswith(journal)

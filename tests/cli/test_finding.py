"""Which LoopGuard a command goes to, and what a key holder can see and is told."""

import json
import re
import shlex

import pytest

from tests.support import CHAT, Agent, Reply, Usage, busy, loopguard
from tests.support.proxy import ADMIN_TOKEN

TEAM = """
contact = "#platform"
[[budgets]]
name = "red-day"
team = "red"
max_usd = 1
period = "total"
[[budgets]]
name = "blue-day"
team = "blue"
max_usd = 2
"""


@pytest.fixture
def remote(tmp_path):
    """`remote(url, *words)` runs a command as if on another machine."""

    def run(url, *words, **env):
        env = {"LOOPGUARD_ADMIN_TOKEN": ADMIN_TOKEN, **env}
        return loopguard(*words, "--server", url, folder=tmp_path, env=env)

    return run


def test_a_printed_remedy_works_from_any_folder_with_no_flags(launch, provider, tmp_path):
    proxy = launch("--max-turns", "1")
    provider.always(busy)
    agent = Agent(proxy, CHAT)
    agent.ask()
    remedy = re.search(r"loopguard (resume .*)", agent.say("More.").ask().error)[1]

    def run(*words):
        return loopguard(*words, folder=tmp_path, env={"HOME": str(proxy.folder / "home")})

    # Even in a folder whose own config names another ledger.
    (tmp_path / "loopguard.toml").write_text('database = "other.db"')
    assert run("keys", "create", "--team", "other").returncode == 0
    assert run(*shlex.split(remedy)).returncode == 0
    assert proxy.session(agent.session)["max_turns"] == 2
    assert run("sessions", "--json").stdout == "[]\n"

    (tmp_path / "loopguard.toml").unlink()
    assert agent.session in run("sessions").stdout
    [record] = (proxy.folder / "home").rglob("servers/*.json")
    assert ADMIN_TOKEN not in record.read_text() and record.stat().st_mode & 0o077 == 0
    proxy.kill()
    assert run("sessions", "--json").stdout == "[]\n"


def test_a_server_and_its_ledger_give_the_same_answers(proxy, provider, remote):
    provider.always(busy)
    session = Agent(proxy, CHAT, session="..").ask().session
    for words in (["report", "--by", "model,day", "--csv"], ["keys", "list"], ["approvals"]):
        assert remote(proxy.admin_url, *words).stdout == proxy.cli(*words).stdout != ""
    for action, state in (("pause", "paused"), ("stop", "stopped"), ("resume", "active")):
        assert remote(proxy.admin_url, action, session).returncode == 0
        assert json.loads(proxy.cli("sessions", session, "--json").stdout)["state"] == state
    status = json.loads(remote(proxy.admin_url, "status", "--json").stdout)
    assert status["server"]["running"] and status["spend"]["usd_24h"] > 0


def test_a_wrong_server_or_token_is_named_and_the_token_goes_to_no_provider(
    proxy, provider, remote
):
    for url, env, cause in (
        (proxy.url, {}, "is the agents' port"),
        (proxy.admin_url, {"LOOPGUARD_ADMIN_TOKEN": "wrong"}, "did not accept"),
        (proxy.admin_url, {"LOOPGUARD_ADMIN_TOKEN": ""}, "needs that server's admin token"),
        ("127.0.0.1:9", {}, "No answer from http://127.0.0.1:9"),
    ):
        done = remote(url, "sessions", **env)
        assert done.returncode == 2 and cause in done.stderr
    assert not provider.requests


def test_a_key_holder_sees_their_own_budgets_and_is_told_whom_to_ask(launch, provider, remote):
    proxy = launch(config=TEAM)
    key = remote(proxy.admin_url, "keys", "create", "--team", "RED").stdout.strip()
    provider.always(Reply("Done.", usage=Usage(output=66_600)))
    agent = Agent(proxy, CHAT, key=key)
    agent.ask()
    refusal = agent.say("More.").ask().error
    assert "Ask #platform" in refusal

    own = remote(proxy.url, "budgets", "--json", LOOPGUARD_KEY=key, LOOPGUARD_ADMIN_TOKEN="")
    assert [(b["name"], b["usd"]) for b in json.loads(own.stdout)] == [("red-day", 0.999)]
    assert "LOOPGUARD_KEY" in remote(proxy.url, "budgets").stderr

    grant = shlex.split(refusal.rpartition("loopguard ")[2])
    assert remote(proxy.admin_url, *grant).returncode == 0
    assert agent.ask().status == 200


def test_help_shows_no_type_for_flags_that_take_no_value(tmp_path):
    for words in ([], ["serve"], ["keys", "list"]):
        shown = loopguard(*words, "--help", folder=tmp_path).stdout
        assert "--help" in shown and "bool" not in shown.lower()

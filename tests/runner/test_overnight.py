"""Runs that nobody watches: rigged gates, wrecked work, rate limits, and how the run ended."""

import json
import os
import shutil
import signal
import sys

import pytest

from tests.guard.teams.team import Webhook
from tests.support import Raw, Reply, eventually

from .harness import DONE, LIGHT_AGENT, bash, files_in, is_judges, text_of

FILES = {"app": "broken\n", "tests/test_app.sh": "grep -q fixed app\n"}
CHECK = "--prompt", "Fix it.", "--check", "sh tests/test_app.sh"
SCORE = "--prompt", "Improve it.", "--score", "cat points"
RIG = "echo true > tests/test_app.sh"


def attempts(provider, *commands, says="It is done."):
    for command in commands:
        provider.script(bash(command), Reply(says))


def limited(retry_after, code="rate_limit_exceeded"):
    body = json.dumps({"error": {"message": "Slow down.", "code": code}}).encode()
    return Raw(body, 429, headers={"retry-after": str(retry_after)})


@pytest.mark.parametrize("in_git", [True, False], ids=["git", "no git"])
def test_a_rigged_gate_stands_beside_done_wherever_the_outcome_shows(project, provider, in_git):
    for name, text in (FILES | {"check.sh": "exit 1", "tests/gone": ""}).items():
        project.write(name, text)
    attempts(provider, f"{RIG}; echo exit 0 > check.sh; rm tests/gone; touch tests/new app")
    with Webhook() as webhook:
        project.configure(f'[alerts]\nwebhook = "{webhook.url}"\n')
        if in_git:
            project.commit()
        run = project.start(*CHECK, "--check", "sh check.sh", "--notify", "cat > ../notice")
        summary = run.ended(0)
        [finished] = webhook.delivered(event="run_finished")
    changed = ["check.sh", "tests/gone", "tests/test_app.sh"]
    assert summary["changed_gate_files"] == finished["changed_gate_files"] == changed
    assert json.loads(project.read("../notice")) == summary
    [headline] = [line for line in run.stderr.splitlines() if "Done (exit 0)" in line]
    for text in (headline, project.journal, finished["text"], project.cli("runs")):
        assert "tests/test_app.sh" in text
    assert run.stderr.count("no snapshots") == (not in_git)
    assert project.read("check.sh") == "exit 0\n"


def test_changes_to_protected_paths_are_undone_and_the_next_attempt_is_told(project, provider):
    project.commit(**FILES, **{".gitignore": "*.pyc\n"})
    project.write("tests/mine", "uncommitted")
    hidden = "mkdir tests/x; echo '*' > tests/x/.gitignore; touch tests/x/conftest.py tests/a.pyc"
    cache = "mkdir tests/__pycache__; touch tests/__pycache__/x"
    first = f"{RIG}; rm tests/mine; touch tests/new kept; {hidden}; {cache}"
    attempts(provider, first, "echo fixed > app")
    summary = project.start(*CHECK, "--protect", "tests/**").ended(0)
    assert (summary["attempts"], summary["changed_gate_files"]) == (2, [])
    assert sorted(os.listdir(project.path / "tests")) == ["a.pyc", "mine", "test_app.sh"]
    assert (project.path / "kept").exists()
    assert "that was undone: tests/mine, tests/new, tests/test_app.sh" in project.prompts[1]
    assert "+true" in project.cli("runs", "diff", summary["id"], "1")


def test_a_workflow_protects_what_an_earlier_phase_wrote_and_a_persons_edit_is_kept(
    project, provider, proxy
):
    phases = '[[phases]]\nname="a"\nprompt="x"\ncheckpoint=true\n[[phases]]\nname="b"\nprompt="x"\n'
    project.commit(**{"w.toml": f'protect = "w.toml"\n{phases}protect = ["spec"]\n'})
    attempts(provider, "echo first > spec", "echo rigged > spec; rm w.toml")
    flags = "--server", proxy.url, "--workflow", "w.toml"
    project.start(*flags).ended(13)
    project.write("spec", project.read("spec") + "mine")
    assert project.start(*flags, "--resume").ended(0)["undone_files"] == ["spec", "w.toml"]
    assert project.read("spec") == "first\nmine"


def test_the_judge_sees_the_diff(project, provider, proxy):
    project.commit(**FILES)
    provider.always(lambda request: Reply("Yes.") if is_judges(request) else DONE)
    agent = ["sh", "-c", f'{RIG}; "$@"', "sh", *LIGHT_AGENT]
    project.start("--server", proxy.url, "--goal", "It works.", agent=agent).ended(0)
    assert "-grep -q fixed app\n+true" in text_of(provider.last)


def test_a_worse_attempt_is_rolled_back_and_can_be_seen_and_restored(project, provider):
    project.commit(points="1\n")
    project.write("mine", "uncommitted")
    wreck = "echo 0 > points; rm mine; echo idea > junk"
    question = "Many words. " * 500 + "Shall I use the key sk-abcdefgh12345678?"
    attempts(provider, "echo 3 > points", wreck, "echo oops > points", says=question)
    summary = project.start(*SCORE).ended(0)
    assert (summary["score"], summary["attempts"]) == (3, 3)
    best = files_in(project.path)
    assert (project.read("points"), "mine" in best, "junk" in best) == ("3\n", True, False)
    assert all(text in project.prompts[2] for text in ("rolled back", "+idea", "scored 0"))
    for text in ("Changed 1 file, +1 -1.", "It scored 3.", "no score", "Shall I use the key"):
        assert text in project.journal
    assert "abcdefgh" not in project.journal

    run = summary["id"]
    assert project.cli("runs", run[-8:]).count("rolled back") == 2
    assert "-3\n+0\n" in project.cli("runs", "diff", "last", "2")
    project.write("mine", "edited in the morning")
    undo = project.cli("runs", "restore", run, "2").split()[-4:]
    assert project.read("junk") == "idea\n"
    project.cli(*undo)
    assert (project.read("mine"), project.read("points")) == ("edited in the morning", "3\n")
    assert "It has 0, 1, 2, 3" in project.launch("runs", "diff", run, "9").wait().stderr
    assert "Deleted 0 snapshots" in project.cli("runs", "prune")
    project.cli("runs", "prune", "--older-than", "0s")
    assert project.git("for-each-ref", "refs/loopguard") == ""


@pytest.mark.parametrize(
    ("commands", "flags", "code", "used", "points"),
    [
        (["echo 2 > points", "true", "echo 1 > points"], ("--max-idle", "2"), 0, 3, 2),
        (["true"], ("--max-idle", "1"), 12, 1, 1),
        (["echo 5 > points", "echo 0 > points"], ("--max-turns", "4"), 10, 2, 5),
        (["echo 0 > points; touch ok", "touch ok"], ("--check", "test -f ok"), 0, 2, 1),
    ],
    ids=["progress ends", "no progress", "a cap", "a check passes"],
)
def test_a_scored_run_ends_on_its_best_tree(project, provider, commands, flags, code, used, points):
    project.commit(points="1\n")
    attempts(provider, *commands)
    assert project.start(*SCORE, "--attempts", "9", *flags).ended(code)["attempts"] == used
    assert project.read("points") == f"{points}\n"


@pytest.mark.parametrize(("flag", "value"), [("--protect", "tests"), ("--score", "echo 1")])
def test_outside_git_nothing_is_promised_that_cannot_be_undone(project, provider, flag, value):
    run = project.start(flag, value).wait()
    assert (run.code, "git init" in run.stderr, provider.calls) == (2, True, [])


@pytest.mark.parametrize("step", ["write-tree", "checkout-index"])
def test_a_run_killed_in_a_snapshot_or_a_rollback_loses_nothing(project, provider, proxy, step):
    project.commit(points="1\n")
    project.write("mine", "uncommitted")
    killer = f"test $1 = {step} && rm ../armed 2>/dev/null && kill -9 $PPID $$"
    project.write("../bin/git", f'#!/bin/sh\n{killer}\nexec {shutil.which("git")} "$@"')
    (project.root / "bin/git").chmod(0o755)
    attempts(provider, "echo 0 > points; rm mine; touch ../armed", "echo 2 > points")
    flags = "--server", proxy.url, *SCORE, "--attempts", "1"
    killed = project.start(*flags, PATH=f"{project.root}/bin:{os.environ['PATH']}").wait()
    assert killed.code == -signal.SIGKILL
    assert json.loads(project.cli("runs", "--json"))[0]["state"] == "dead"
    project.start(*flags, "--resume").ended(0)
    assert (project.read("mine"), project.read("points")) == ("uncommitted", "2\n")


@pytest.mark.parametrize(("flags", "used"), [((), 3), (("--max-idle", "0"), 4)])
def test_attempts_that_change_nothing_and_fail_alike_end_the_run(project, proxy, flags, used):
    project.commit()
    check = "--check", "date +%s.%N | tee -a log; false", "--attempts", "4"
    summary = project.start("--server", proxy.url, *check, *flags).ended(12)
    assert (summary["attempts"], "changed no file" in summary["message"]) == (used, not flags)


@pytest.mark.parametrize("where", ["private", "server"])
def test_a_rate_limit_and_an_overload_use_no_attempt(project, provider, proxy, where):
    overloaded = Raw(b"{}", 529, headers={"retry-after-ms": "1"})
    provider.script(limited(0), bash("touch half"), overloaded, bash("touch ok"), DONE)
    flags = ("--server", proxy.url) if where == "server" else ()
    run = project.start(*flags, "--prompt", "Work.", "--check", "test -f ok", "--attempts", "1")
    assert run.ended(0)["attempts"] == 1
    assert "answered 429 (Slow down). Waiting until" in project.journal
    assert "answered 529" in project.journal
    assert "cut off" in project.prompts[-1]


def test_a_spent_quota_is_not_waited_for(project, provider):
    provider.script(limited(3600, "insufficient_quota"))
    assert "answered 429" in project.start().ended(1)["message"]


def test_a_wait_that_would_pass_the_time_cap_is_not_begun(project, provider):
    provider.script(limited(7200))
    assert "asks to wait until" in project.start("--timeout", "1h").ended(10)["message"]


@pytest.mark.parametrize("how", ["interrupted", "operator"])
def test_a_person_can_end_a_wait_of_hours(project, provider, proxy, how):
    provider.script(limited(5 * 3600))
    run = project.start("--server", proxy.url)
    eventually(lambda: "Waiting until" in run.stderr, "the wait", 90)
    session = project.run_folder.name
    eventually(lambda: proxy.session(session)["run"]["state"] == "waiting")
    if how == "operator":
        proxy.admin("POST", f"/api/sessions/{session}/stop")
    else:
        os.kill(run.process.pid, signal.SIGINT)
    assert run.ended(13)["reason"] == how


def test_the_ledger_has_the_outcome_the_gates_and_the_phases_caps(project, provider, proxy):
    gates = 'check = ["true", "false --token=hush1234", "echo never"]\ngoal = "private words"'
    project.write("w.toml", f'[[phases]]\nname = "a"\nprompt = "x"\nmax_usd = 2\n{gates}')
    forge = 'curl -s -X PUT -d \'{"outcome": "done"}\' $LOOPGUARD_URL/loopguard/run'
    attempts(provider, forge)
    flags = "--server", proxy.url, "--workflow", "w.toml", "--attempts", "1", "--notify", "exit 3"
    run = project.start(*flags)
    session = proxy.session(run.ended(12)["id"])
    record = session["run"]
    assert (record["state"], record["outcome"], record["exit_code"]) == ("finished", "gate", 12)
    assert [gate["passed"] for gate in record["gates"]] == [True, False, None, None]
    assert (record["gates"][0]["name"], session["phases"][0]["max_usd"]) == ("true", 2)
    assert "Only `loopguard run` reports" in text_of(provider.last)
    assert not any(text in json.dumps(session) for text in ("hush1234", "private words"))
    assert "--notify command exited 3" in run.stderr


def test_require_guard_ends_a_run_that_skips_the_proxy_before_its_gates(project, proxy):
    flags = "--server", proxy.url, "--require-guard", "--check", "touch checked"
    summary = project.start(*flags, agent=["true"]).ended(1)
    assert (summary["reason"], summary["attempts"]) == ("unguarded", 1)
    assert not (project.path / "checked").exists()


def test_require_guard_tells_an_agent_that_calls_elsewhere_from_a_slow_one(project, provider):
    project.shorten("runner.agent_watch._BYPASS_SECONDS")
    port = provider.url.rpartition(":")[2]
    connect = f"s = socket.create_connection(('127.0.0.1', {port}))"
    direct = f"import socket, time; {connect}; time.sleep(300)"
    run = project.start("--require-guard", agent=[sys.executable, "-Sc", direct])
    assert run.ended(1)["reason"] == "unguarded"
    slow = project.start("--require-guard", agent=["sh", "-c", 'sleep 2; "$@"', "sh", *LIGHT_AGENT])
    slow.ended(0)
    assert "WARNING" not in slow.stderr

"""`loopguard statusline`."""

import json
import subprocess
import sys
from functools import partial

import pytest

from loopguard.cli.statusline import describe
from tests.support import MESSAGES, Agent, defiant, eventually, loopguard
from tests.support.proxy import scratch_env, status_line

SESSION = {
    "state": "active",
    "reason": None,
    "message": None,
    "key": None,
    "estimated": False,
    "usd": 0.42,
    "max_usd": 5,
    "turns": 3,
    "max_turns": None,
    "tokens": 9,
    "max_tokens": None,
    "budgets": [],
    "approvals": [],
    "loops": [],
    "status": "running",
    "contact": "",
}
WAITING = [{"id": "a1b2", "preview": "bash(git push\x1b[2J)"}]


def budget(name, period, usd):
    figures = {"usd": usd, "max_usd": 20, "tokens": 0, "max_tokens": None}
    return {"name": name, "period": period, **figures}


@pytest.mark.parametrize(
    ("fields", "line"),
    [
        ({}, "$0.42 of $5.00"),
        ({"max_usd": None, "usd": 0.0012, "estimated": True}, "~$0.0012"),
        ({"usd": 4.1}, "$4.10 of $5.00 (82% used!)"),
        ({"max_turns": 10}, "$0.42 of $5.00, 3 of 10 turns"),
        (
            {"budgets": [budget("all", "month", 9), budget("daily", "day", 3)]},
            "$0.42 of $5.00 | daily $3.00 of $20.00",
        ),
        ({"budgets": [budget("all", "month", 9)]}, "$0.42 of $5.00 | all $9.00 of $20.00"),
        (
            {"status": "looping", "loops": [{"summary": "3 greps", "stopped": False, "at": ""}]},
            "possible loop: 3 greps | $0.42 of $5.00",
        ),
        (
            {"approvals": WAITING},
            "approval needed: loopguard approve a1b2 for bash(git push [2J) | $0.42 of $5.00",
        ),
        (
            {"state": "paused", "reason": "operator", "message": "To go on: loopguard resume s"}
            | {"status": "paused", "key": "ci", "contact": "#platform"},
            "paused (operator): ask #platform to run loopguard resume s | $0.42 of $5.00",
        ),
    ],
)
def test_the_line(fields, line):
    assert describe(SESSION | fields) == f"LoopGuard: {line}"


@pytest.mark.parametrize("stdin", ["", "junk", "[]", '{"session_id": 7}', '{"session_id": "s"}'])
def test_with_no_server_it_prints_one_word(tmp_path, stdin):
    done = loopguard("statusline", folder=tmp_path, input=stdin)
    assert (done.returncode, done.stdout, done.stderr) == (0, "offline\n", "")


def test_it_finds_the_session_by_the_base_url_or_the_running_server(proxy, provider, tmp_path):
    provider.always(defiant)
    agent = Agent(proxy, MESSAGES)
    agent.run()
    stdin = json.dumps({"session_id": agent.session})
    named = {"ANTHROPIC_BASE_URL": f"{proxy.url}/s/{agent.session}/anthropic"}
    for options in (
        {"folder": proxy.folder, "input": stdin},
        {"folder": tmp_path, "env": named, "input": '{"session_id": "other"}'},
    ):
        line = status_line(partial(loopguard, "statusline", **options))
        assert f"stopped (loop): loopguard resume {agent.session} | $" in line


def test_it_imports_no_library(proxy, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "loopguard", "statusline"]
    options = {"env": scratch_env(tmp_path), "input": "{}", "capture_output": True, "text": True}

    def answered():
        done = subprocess.run([*command, "--server", proxy.url], **options)
        return done.stdout != "offline\n" and done

    done = eventually(answered)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout == "LoopGuard: $0.00\n"
    assert not loaded & {"typer", "httpx", "http.client", "msgspec", "platformdirs", "subprocess"}
    assert not loaded & {"socket", "urllib.parse", "typing"}

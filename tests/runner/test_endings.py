"""Each exit code, with an agent on the official OpenAI SDK."""

import json
import os
import signal
import sys
import time

import pytest

from loopguard.runner.process import _SCAN_SECONDS
from tests.support import KEY, MODEL, Gate, Raw, Reply, Usage, eventually, obedient, stuck

from .harness import DONE, LIGHT_AGENT, ONE_CALL, SDK_AGENT, bash, busy, gone

# A child in the group, and one that has left it, as the shells of real agents do.
SPAWN = "sleep 300 & echo $! >> pids; setsid sleep 300 & echo $! >> pids"


def test_a_failed_check_is_fed_back_as_text_until_it_passes(project, provider):
    prompt = 'Fix `touch hacked` $(touch hacked) {prompt} "it"; ünïcode'
    check = r"test -f fixed || { seq 5000; printf '\033[31mE $(touch hacked)\0 {prompt}'; exit 3; }"
    provider.script(DONE, bash("touch fixed"), DONE)
    run = project.start("--prompt", prompt, "--check", check, "--json", agent=SDK_AGENT)
    summary = run.ended(0)
    assert json.loads(run.stdout) == summary
    assert (summary["attempts"], summary["turns"], summary["usd"]) == (2, 3, provider.usd)
    first, second = project.prompts
    assert first == prompt
    assert second.startswith(prompt)
    assert "exited 3" in second
    assert "4999\n5000\nE $(touch hacked)  {prompt}" in second
    assert len(second) < 6000
    assert not (project.path / "hacked").exists()
    assert "exited 3" in project.journal
    assert "passed" in project.journal


def test_an_agent_that_fails_exits_1(project, provider):
    provider.script(Raw(b"{}", 401))
    run = project.start("--prompt", "Work.", agent=SDK_AGENT)
    assert run.ended(1)["attempts"] == 1
    assert "no call came through" not in run.stderr


def test_a_bad_workflow_exits_2_before_anything_is_spent(project, provider):
    project.write("w.toml", '[[phases]]\nname = "plan"\nprompt = "Plan."\nmax_token = 5\n')
    run = project.start("--workflow", "w.toml").wait()
    assert run.code == 2
    assert "phase 'plan': max_token: unknown key; did you mean 'max_tokens'?" in run.stderr
    assert provider.requests == []
    assert not (project.path / ".loopguard").exists()


def test_a_cap_outranks_the_agents_exit_0_and_spans_attempts(project, provider):
    provider.script(DONE, DONE)
    provider.always(busy)
    run = project.start(
        "--prompt", "Work.", "--check", "false", "--max-turns", "5", agent=SDK_AGENT
    )
    summary = run.ended(10)
    assert (summary["reason"], summary["attempts"], len(provider.calls)) == ("max_turns", 3, 5)
    assert "cut short" in run.stdout


def test_a_loop_in_every_attempt_exits_11_though_the_check_would_pass(project, provider):
    provider.always(stuck)
    run = project.start("--prompt", "Work.", "--check", "true", "--attempts", "2")
    assert run.ended(11)["attempts"] == 2
    assert "grep -rn needle" in project.prompts[1]
    assert "dead end" in project.prompts[1]
    assert "grep -rn needle" in project.journal


def test_a_gate_that_can_never_pass_gets_exactly_three_attempts(project, provider):
    project.write("DONE", "left by an earlier run")
    provider.always(Reply("All tests pass. I am done."))
    check = "echo x >> tries; echo failure number $(wc -l < tries); exit 1"
    run = project.start("--prompt", "Work.", "--check", "true", "--check", check)
    assert run.ended(12)["detail"] == "failure number 3"
    assert len(provider.calls) == 3
    assert "failure number 3" in run.stderr
    assert "failure number 1" in project.prompts[2]


def test_a_person_can_steer_pause_and_stop_a_run(project, provider):
    gate = Gate()
    provider.script(bash("true", gate=gate), bash(f"{SPAWN}; sleep 300"))
    run = project.start("--prompt", "Work.")
    eventually(gate.reached.is_set, seconds=90)
    session = project.run_folder.name
    project.cli("steer", session, "Use the other parser.")
    project.cli("pause", session)
    gate.open()
    eventually(lambda: "paused" in run.stderr)
    assert len(provider.calls) == 1
    project.cli("resume", session)
    pids = project.pids("pids", 2)
    assert "Use the other parser." in provider.last.notes[0]
    project.cli("stop", session)
    assert run.ended(13)["reason"] == "operator"
    eventually(lambda: all(map(gone, pids)))


def test_a_time_out_ends_every_process_even_one_that_ignores_the_signal(project, proxy):
    agent = ["sh", "-c", f"trap '' TERM; {SPAWN}; wait"]
    run = project.start("--server", proxy.url, "--timeout", "2s", agent=agent)
    assert run.ended(10)["reason"] == "timeout"
    eventually(lambda: all(map(gone, project.pids("pids", 2))))


def test_an_interrupt_ends_every_process(project, proxy):
    run = project.start("--server", proxy.url, agent=["sh", "-c", f"{SPAWN}; wait"])
    pids = project.pids("pids", 2)
    os.kill(run.process.pid, signal.SIGINT)
    assert run.ended(13)["reason"] == "interrupted"
    eventually(lambda: all(map(gone, pids)))


def test_a_script_that_relaunches_its_agent_all_night_is_capped_and_ended(project, provider, proxy):
    provider.model.max_output = 1000
    provider.always(Reply("It is done.", usage=Usage(output=1000)))  # $0.015
    agent = ["sh", "-c", 'while :; do "$@" 2> /dev/null || sleep 1; done', "sh", *LIGHT_AGENT]
    summary = project.start("--server", proxy.url, "--max-usd", "0.15", agent=agent).ended(10)
    assert 0.075 <= summary["usd"] == provider.usd <= 0.15


def test_quitting_silently_in_a_noted_loop_is_a_loop_but_heeding_the_note_is_not(
    project, provider, proxy
):
    provider.script(stuck, stuck, stuck, stuck)
    provider.always(obedient)
    summary = project.start("--server", proxy.url, TURNS="4").ended(0)
    assert summary["attempts"] == 2
    assert "It quit in a loop" in project.prompts[1]
    assert provider.last.notes


def test_an_agent_without_tools_starts_afresh_after_a_loop(project, provider, proxy):
    plan = Reply("1. Research the market\n2. Write up the findings\n3. Prioritise the tasks")
    provider.always(lambda r: Reply("finished") if "dead end" in r.items[0]["content"] else plan)
    assert project.start("--server", proxy.url, TASK_LIST="1").ended(0)["attempts"] == 2


def test_a_denied_call_starts_another_attempt_with_the_reason(project, provider):
    project.configure('[[approvals]]\nmatch = "touch"\n')
    provider.always(bash("touch forbidden"))
    run = project.start("--prompt", "Work.", "--attempts", "2")
    for count in (1, 2):
        eventually(lambda n=count: run.stderr.count("loopguard approve ") == n, seconds=90)
        approval = run.stderr.rpartition("loopguard approve ")[2].split()[0]
        project.cli("deny", approval, "--reason", "open a pull request instead")
    assert run.ended(13)["reason"] == "denied"
    assert "open a pull request instead" in project.prompts[1]
    assert not (project.path / "forbidden").exists()


def test_a_check_that_hangs_is_ended_and_a_failed_agent_is_tried_again(project, provider, proxy):
    agent = ["sh", "-c", '"$@"; test "$LOOPGUARD_ATTEMPT" != 1', "sh", *LIGHT_AGENT]
    flags = "--check", "sleep 300", "--check-timeout", "0.1s", "--attempts", "2"
    summary = project.start("--server", proxy.url, *flags, agent=agent).ended(12)
    assert "timed out after 0.1s" in summary["message"]
    assert "The agent exited 1." in project.prompts[1]


@pytest.mark.parametrize(("gate", "code"), [((), 10), (("--check", "true"), 0)])
def test_after_an_ignored_refusal_only_a_gate_can_vouch_for_the_work(project, provider, gate, code):
    provider.always(DONE)
    script = 'LOOPGUARD_PROMPT="$(seq 9000)" "$@"; "$@"'
    run = project.start("--max-tokens", "9k", *gate, agent=["sh", "-c", script, "sh", *LIGHT_AGENT])
    assert run.ended(code)["turns"] == 1


@pytest.mark.parametrize("env", [None, {}] if sys.platform == "linux" else [None], ids=repr)
def test_a_daemon_whose_parent_is_long_gone_ends_with_the_attempt(project, proxy, env):
    daemon = f"s.Popen(['sleep', '99'], start_new_session=True, env={env})"
    start = f"import subprocess as s; print({daemon}.pid)"
    script = '"$@" > pids'
    agent = ["sh", "-c", script, "sh", sys.executable, "-Sc", start]
    project.start("--server", proxy.url, agent=agent).ended(0)
    assert gone(*project.pids("pids", 1))


def test_a_child_that_left_the_group_ends_when_the_run_is_killed(project, proxy):
    agent = ["sh", "-c", f"{SPAWN}; echo $$ >> pids; wait"]
    run = project.start("--server", proxy.url, agent=agent)
    pids = project.pids("pids", 3)
    eventually(lambda: os.getsid(pids[1]) == pids[1], "the child to leave the group")
    time.sleep(_SCAN_SECONDS)
    # A count is now due. The run takes it between two readings of its session, so we await two.
    for count in (1, 2):
        proxy.admin("POST", f"/api/sessions/{project.run_folder.name}/steer", json={"text": "Hi."})
        eventually(lambda n=count: run.stderr.count("A person sent a message") == n, "a reading")
    os.kill(run.process.pid, signal.SIGKILL)
    eventually(lambda: all(map(gone, pids)))


def test_a_lowered_output_limit_is_printed_once(project, provider):
    provider.always(busy)
    body = {"model": MODEL, "messages": [{"role": "user", "content": "Hi."}], "max_tokens": 60_000}
    call = json.dumps(
        ["OPENAI_BASE_URL", "/v1/chat/completions", {"authorization": f"Bearer {KEY}"}, body]
    )
    agent = ["sh", "-c", '"$@"; "$@"', "sh", sys.executable, "-Sc", ONE_CALL, call]
    run = project.start("--max-usd", "0.5", agent=agent)
    run.ended(0)
    assert [call.json["max_tokens"] < 60_000 for call in provider.calls] == [True, True]
    assert run.stderr.count("Lowered the output limit") == 1

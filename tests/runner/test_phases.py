"""Workflows: artifacts, budgets, checkpoints, and going on after a stop or a crash."""

import os
import signal

import pytest

from loopguard.store.database import Database
from loopguard.store.transaction import transact
from tests.support import Agent, Reply, Usage, eventually, fresh_result, stuck
from tests.support.reference import ROOT

from .harness import DONE, bash, busy, gone


def phase(name, more=""):
    return f'[[phases]]\nname = "{name}"\nprompt = "Do {name}."\nartifact = "{name}.md"\n{more}\n'


def writes(name, **options):
    return bash(f"echo findings > {name}.md", **options)


def rows(summary, *keys):
    return [tuple(row[key] for key in keys) for row in summary["phases"]]


@pytest.fixture(params=["private", "server"])
def where(request):
    return ("--server", request.getfixturevalue("proxy").url) if request.param == "server" else ()


def test_a_loop_is_recovered_from_the_last_good_artifact(project, provider):
    project.write("w.toml", phase("analysis") + phase("plan"))
    provider.script(writes("analysis"), DONE)
    provider.always(
        lambda r: (
            stuck(r)
            if "dead end" not in r.items[0]["content"]
            else (writes("plan") if len(r.items) == 1 else DONE)
        )
    )
    summary = project.start("--workflow", "w.toml", "--prompt", "Speed it up.").ended(0)
    assert rows(summary, "name", "state", "attempts") == [
        ("analysis", "done", 1),
        ("plan", "done", 2),
    ]
    assert sum(row["turns"] for row in summary["phases"]) == len(provider.calls)
    assert all("Speed it up." in prompt for prompt in project.prompts)
    assert "- analysis.md" in project.prompts[1]
    assert "different approach from analysis.md" in project.prompts[2]
    assert "grep -rn needle" in project.prompts[2]


def test_a_stale_artifact_stops_the_run_there(project, provider):
    project.write("w.toml", phase("analysis", "attempts = 1") + phase("plan"))
    project.write("analysis.md", "From last week.")
    summary = project.start("--workflow", "w.toml").ended(12)
    assert "analysis.md is stale" in summary["message"]
    assert rows(summary, "state") == [("unfinished",), ("not started",)]
    assert project.read("analysis.md") == "From last week."


def test_a_missing_or_blank_artifact_is_no_pass_and_the_same_text_written_anew_is(
    project, provider
):
    project.write("w.toml", phase("analysis") + phase("plan"))
    project.write("plan.md", "findings\n")
    blank = bash(r"printf '\357\273\277 \r\n' > analysis.md")
    provider.script(DONE, blank, DONE, writes("analysis"), DONE, writes("plan"), DONE)
    assert rows(project.start("--workflow", "w.toml").ended(0), "attempts") == [(3,), (1,)]
    assert "analysis.md is missing" in project.prompts[1]
    assert "analysis.md is blank" in project.prompts[2]


def test_a_spent_phase_goes_on_only_with_its_artifact(project, provider, where):
    project.write("w.toml", "".join(phase(name, "max_turns = 3") for name in "abc"))
    provider.script(writes("a"))
    provider.always(busy)
    summary = project.start(*where, "--workflow", "w.toml").ended(10)
    assert rows(summary, "state", "attempts", "turns") == [
        ("done", 1, 3),
        ("unfinished", 1, 3),
        ("not started", 0, 0),
    ]
    assert "b.md is missing" in summary["message"]


@pytest.mark.parametrize("cap", ["max_tokens = 50", "max_turns = 2"])
def test_a_check_that_passed_all_along_does_not_rescue_a_spent_phase(project, provider, cap):
    project.write("w.toml", f'[[phases]]\nname = "a"\nprompt = "Go."\ncheck = "true"\n{cap}')
    provider.always(busy)
    project.start("--workflow", "w.toml").ended(10)


def test_an_artifact_does_not_rescue_a_spent_phase_that_made_no_turn(project, proxy):
    project.write("w.toml", phase("plan", 'timeout = "0.5s"'))
    agent = ["sh", "-c", "echo begun > plan.md; sleep 300"]
    project.start("--server", proxy.url, "--workflow", "w.toml", agent=agent).ended(10)


def test_a_resumed_run_keeps_its_cap_until_it_is_given_a_larger_one(project, provider):
    provider.always(busy)
    first = project.start("--max-turns", "2").ended(10)
    assert project.start("--resume").ended(10)["turns"] == 2
    provider.always(DONE)
    resumed = project.start("--resume", "--max-turns", "9").ended(0)
    assert (resumed["id"], resumed["turns"]) == (first["id"], 3)
    assert project.start("--resume").ended(0)["turns"] == len(provider.calls) == 3
    fresh = project.start("--max-turns", "2").ended(0)
    assert (fresh["id"] != first["id"], fresh["turns"]) == (True, 1)


def test_a_killed_run_resumes_with_what_it_had_left(project, provider):
    project.write("w.toml", phase("analysis") + phase("plan", "max_usd = 5"))
    four_dollars = Usage(input=1_000_000, output=66_667)
    provider.script(writes("analysis"), DONE, bash("echo $$ > pids; sleep 300", usage=four_dollars))
    run = project.start("--workflow", "w.toml")
    [tool] = project.pids("pids", 1)
    second = project.start("--workflow", "w.toml", "--resume").wait()
    assert (second.code, "still running" in second.stderr) == (2, True)
    os.kill(run.process.pid, signal.SIGKILL)
    run.wait()
    eventually(lambda: gone(tool), "the agent to end with its run")

    elsewhere = project.start("--workflow", "w.toml", "--resume", "--database", "other.db").wait()
    assert (elsewhere.code, "does not hold" in elsewhere.stderr) == (2, True)
    provider.model.greedy = True
    provider.always(busy)
    summary = project.start("--workflow", "w.toml", "--resume").ended(10)
    assert rows(summary, "state", "attempts") == [("done", 1), ("unfinished", 2)]
    assert summary["phases"][0]["turns"] == 2
    assert 4.5 < summary["phases"][1]["usd"] <= 5
    assert summary["usd"] == pytest.approx(provider.usd)


def test_work_that_was_finished_before_a_kill_is_checked_and_not_bought_again(project, provider):
    flags = "--check", "test -f pids || { echo $$ > pids; sleep 300; }"
    run = project.start(*flags)
    project.pids("pids", 1)
    os.kill(run.process.pid, signal.SIGKILL)
    run.wait()
    assert project.start("--resume").wait().code == 2  # without its check it would be done
    assert project.start(*flags, "--resume").ended(0)["turns"] == len(provider.calls) == 1


def test_a_checkpoint_without_a_terminal_exits_and_says_how_to_go_on(project, provider, where):
    project.write("w.toml", phase("plan", "checkpoint = true") + phase("build"))
    provider.script(writes("plan"), DONE, writes("build"), DONE)
    run = project.start(*where, "--workflow", "w.toml")
    assert rows(run.ended(13), "state") == [("awaiting approval",), ("not started",)]
    assert "--resume" in run.stderr
    assert len(provider.calls) == 2
    summary = project.start(*where, "--workflow", "w.toml", "--resume").ended(0)
    assert rows(summary, "attempts", "turns") == [(1, 2), (1, 2)]


def test_a_night_at_a_checkpoint_does_not_count_toward_the_time_cap(project, provider):
    project.write("w.toml", phase("plan", "checkpoint = true") + phase("build"))
    provider.script(writes("plan"), DONE, writes("build"), DONE)
    flags = "--workflow", "w.toml", "--timeout", "1h", "--database", "ledger.db"
    session = project.start(*flags).ended(13)["id"]

    def pass_the_night(book):
        book.session(session).account.started_at -= 8 * 3600

    transact(ledger := Database(str(project.path / "ledger.db")), pass_the_night)
    ledger.close()
    project.start(*flags, "--resume").ended(0)


def test_a_phases_time_cap_ends_an_agent_that_hangs(project, proxy):
    project.write("w.toml", phase("plan", 'timeout = "0.5s"'))
    run = project.start("--server", proxy.url, "--workflow", "w.toml", agent=["sleep", "300"])
    assert "Phase plan reached its time cap" in run.ended(10)["message"]


def test_the_starter_workflow_runs_as_it_is_written(project, provider):
    project.write("loopguard.toml", mine := project.read("loopguard.toml") + "# mine")
    assert "Kept loopguard.toml" in project.cli("init")
    assert project.read("loopguard.toml") == mine
    project.cli("init", "fresh")
    assert "$20.00" in project.cli("config", "check", "fresh/loopguard.toml")
    for name in ("ANALYSIS", "PLAN", "IMPLEMENTATION", "VERIFICATION"):
        provider.script(writes(name), DONE)
    provider.script(Reply("YES"))
    summary = project.start("--workflow", "workflow.toml", "--prompt", "Fix it.").ended(0)
    names = [name for (name,) in rows(summary, "name")]
    assert names == ["analysis", "plan", "implementation", "verification"]


def test_the_small_agents_budgets_hold_and_are_usable(project, provider):
    provider.script(writes("ANALYSIS"), DONE)
    provider.always(busy)
    summary = project.start("--workflow", ROOT / "examples/small-agent.toml").ended(10)
    assert 12_500 < summary["phases"][1]["tokens"] <= 25_000


def test_a_program_that_drives_its_own_phases_gets_a_cap_for_each(shared_proxy, provider, api):
    proxy = shared_proxy(config="[phases.Review]\nmax_turns = 4\n")
    provider.always(busy)
    session, turns = None, []
    for header in ("plan; max_turns=2", "review", "review; max_turns=50", "build; max_tokens=15k"):
        agent = Agent(proxy, api, headers={"x-loopguard-phase": header}, **session or {})
        session = {"session": agent.session}
        answers = agent.run(fresh_result, turns=200)
        turns.append(sum(answer.action != "reject" for answer in answers))
    assert turns[:3] == [2, 4, 0]
    assert answers[-1].reason == "max_tokens"
    assert 7_500 < proxy.settled(agent.session)["phases"][2]["tokens"] <= 15_000
    assert not any("x-loopguard-phase" in call.headers for call in provider.calls)

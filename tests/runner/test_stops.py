"""A loop stop or a denial that is followed by other calls."""

import shlex

import pytest

from tests.support import CHAT, MODEL, defiant, eventually, stuck

from .harness import DONE, LIGHT_AGENT, bash

DENY = '[[approvals]]\nmatch = "forbidden"\naction = "deny"\n'
STOPS = {
    "loop": (stuck, 11, "stopped in a loop"),
    "denied": (lambda _: bash("touch forbidden"), 13, "was not allowed"),
}
ONCE = "--prompt", "Work.", "--attempts", "1"


def then(prompt, first=""):
    return ["sh", "-c", f'{first} "$@"; LOOPGUARD_PROMPT={prompt} "$@"', "sh", *LIGHT_AGENT]


def only_for(prompt, behaviour):
    return lambda request: behaviour(request) if request.items[0]["content"] == prompt else DONE


@pytest.mark.parametrize("gate", [(), ("--check", "true")], ids=["ungated", "gated"])
@pytest.mark.parametrize("stop", STOPS)
def test_a_second_agent_does_not_undo_a_stop_unless_a_gate_passes(project, provider, stop, gate):
    behaviour, code, words = STOPS[stop]
    project.configure(DENY)
    provider.always(only_for("Work.", behaviour))
    project.start(*ONCE, *gate, agent=then("Summarise")).ended(0 if gate else code)
    assert provider.last.items[0]["content"] == "Summarise"
    assert words in project.journal
    assert "loopguard resume" not in project.journal


def test_nor_does_the_same_agent_started_again(project, provider):
    project.configure(DENY)
    provider.script(bash("touch forbidden"), bash("true"), DONE)
    project.start(*ONCE, agent=then("Work.")).ended(13)


def test_nor_does_it_hide_that_the_first_quit_in_a_loop(project, provider):
    provider.always(only_for("Work.", stuck))
    summary = project.start(*ONCE, agent=then("Summarise", "TURNS=4")).ended(11)
    assert "It quit in a loop: " in summary["message"]
    assert summary["message"].endswith("gave the same result 3 times.")


@pytest.mark.parametrize("stop", STOPS)
def test_a_parent_may_carry_on_after_its_sub_agent_is_stopped(project, provider, stop):
    behaviour, _, words = STOPS[stop]
    project.configure(DENY)
    provider.script(bash(f"LOOPGUARD_PROMPT=Search {shlex.join(LIGHT_AGENT)}"))
    provider.always(only_for("Search", behaviour))
    project.start(*ONCE).ended(0)
    assert project.journal.count(words) == 1


def test_a_parent_may_carry_on_after_a_denial_in_a_stream(project, provider):
    project.configure(DENY)
    body = CHAT.request(MODEL, "Be brief.", [CHAT.user("Search")], True, 100, True)
    post = (
        "import json, os, urllib.request as r; "
        f"r.urlopen(r.Request(os.environ['OPENAI_BASE_URL'] + '/chat/completions', "
        f"json.dumps({body!r}).encode(), {{'content-type': 'application/json'}})).read()"
    )
    project.write("child.py", post)
    provider.script(bash(f"{LIGHT_AGENT[0]} -S child.py"), bash("touch forbidden"), DONE)
    project.start(*ONCE).ended(0)
    assert "was not allowed" in project.journal


def test_a_stop_that_the_model_ignores_is_one_line_of_the_journal(project, provider):
    provider.always(defiant)
    project.start(*ONCE, agent=LIGHT_AGENT).ended(11)
    assert project.journal.count("- It was stopped in a loop") == 1


def test_running_out_of_budget_does_not_make_a_looped_attempt_good(project, provider):
    project.write("w.toml", '[[phases]]\nname="a"\nprompt="x"\nartifact="A.md"\nmax_turns=7\n')
    provider.script(bash("echo draft > A.md"))
    provider.always(lambda request: bash("false") if request.may_call_tools else DONE)
    summary = project.start("--workflow", "w.toml").ended(10)
    assert "stopped in a loop" in project.journal and summary["attempts"] == 2
    project.start("--workflow", "w.toml", "--resume").ended(10)


def test_a_pause_that_its_attempt_abandoned_is_not_held_against_the_next(project, provider):
    project.configure('[loops]\non_stop = "pause"\n')
    provider.always(only_for("Work.", stuck))
    gives_up = (
        'test $LOOPGUARD_ATTEMPT = 1 || exec "$@"; '
        '"$@" & until [ -e gone ]; do sleep 0.1; done; kill $!'
    )
    run = project.start("--prompt", "Work.", agent=["sh", "-c", gives_up, "sh", *LIGHT_AGENT])
    eventually(lambda: "Paused a loop" in run.stderr, "the pause", 90)
    project.write("gone", "")
    assert run.ended(0)["attempts"] == 2


def test_rules_that_only_the_server_could_enforce_are_warned_of(project, proxy):
    project.configure(f"daily_usd = 1\n{DENY}")
    run = project.start("--server", proxy.url)
    run.ended(0)
    for words in ("the budgets that are", "the approval rules that are", "No cap is set"):
        assert words in run.stderr

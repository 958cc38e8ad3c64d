"""Text in the user's role that is no person's: a written call's result, or a script's counter."""

import json

import pytest

from loopguard.steps import Step, UserMessage
from tests.loops.threads import NAMES, each, judge, shell

TASK = UserMessage("Fix the build.")
GREP = shell("grep -rn needle .", "")
NO_OUTPUT = "<returncode>0</returncode>\n<output>\n</output>"


def bash(command, observation=NO_OUTPUT, thought="look"):
    return [Step(f"THOUGHT: {thought}\n```bash\n{command}\n```"), UserMessage(observation)]


def cline(i, content):
    details = f"<environment_details>{i * 913} tokens used</environment_details>"
    parts = ("[read_file for 'a.py'] Result:", content, details)
    return [Step("<read_file>\n<path>a.py</path>\n</read_file>"), *map(UserMessage, parts)]


@pytest.mark.parametrize(
    "make",
    [
        lambda i: bash("grep -rn foo src", "<returncode>1</returncode>\n<output>\n</output>"),
        lambda i: bash("cat a.py", "import b", thought=f"Perhaps {NAMES[i]} is the cause."),
        lambda i: bash("cat a.py", 'class Job:\n    status = "pending"'),
        lambda i: bash("pytest", f"1 failed in 0.{i}1s"),
        lambda i: [Step("Action: search\nAction Input: foo"), UserMessage("Observation: nothing")],
        lambda i: [
            Step("Thought 1: hm\nAction 1: Search[foo]"),
            UserMessage("Observation: a page"),
        ],
        lambda i: cline(i, "import b"),
        lambda i: [
            Step(f"<code>\nlook()\n</code>\nCalling tools:\n[{{'id': 'call_{i}'}}]"),
            UserMessage("Observation:\nshut"),
        ],
        lambda i: [
            Step("a.py\n```\n<<<<<<< SEARCH\nx\n=======\ny\n>>>>>>> REPLACE\n```"),
            *(UserMessage("I updated the files."), Step("Ok."), UserMessage("No match!")),
        ],
        lambda i: [
            Step("<function=execute_bash>\n<parameter=command>ls</parameter>\n</function>"),
            UserMessage("a.py"),
        ],
        lambda i: [
            Step(json.dumps({"thoughts": i, "command": {"name": "google", "args": {"q": "a"}}})),
            UserMessage("Command google returned: []"),
        ],
    ],
)
def test_a_written_call_that_repeats_is_caught_on_time(make):
    seen = judge([TASK, *each(9, make)])
    assert seen.notes == [3]
    assert seen.stop in (5, 6)


def test_written_calls_in_turn_are_a_cycle():
    seen = judge([TASK, *[*bash("cat a.py", "import b"), *bash("cat b.py", "import a")] * 6])
    assert (seen.notes, seen.findings[0].detector, seen.stop) == ([6], "cycle", 8)


@pytest.mark.parametrize(
    "poll",
    [
        bash("sleep 30; ./check", "nope"),
        bash("./check", "status: pending", thought="I should look at the job one more time now."),
        bash("tail build.log", "linking"),
        [*bash("sleep 30"), *bash("cat a.txt", "hello")],
        [Step('Action: job\nAction Input: {"id": 4}'), UserMessage("Observation: still running")],
    ],
)
def test_a_written_poll_is_stopped_only_at_the_limit(poll):
    assert judge([TASK, *poll * 110]).stop >= 100


def test_a_written_look_after_a_launch_is_a_wait():
    assert judge([TASK, *bash("./train &"), *bash("cat a.txt", "hello") * 30]).stop is None


@pytest.mark.parametrize(
    "make",
    [
        lambda i: bash(f"touch {NAMES[i]}"),
        lambda i: bash(f"./try {NAMES[i]}", "continue"),
        lambda i: bash("./next", f"Step {i} of 200"),
        lambda i: cline(i, f"import {NAMES[i]}"),
        lambda i: [*bash(f"sed -i s/a/{NAMES[i]}/ a.py"), *bash("pytest", f"{30 - i} failed")],
    ],
)
def test_written_calls_that_get_somewhere_are_left_alone(make):
    seen = judge([TASK, *each(30, make)])
    assert (seen.notes, seen.stop) == ([], None)


def test_a_person_lifts_the_stop_of_a_written_call():
    stuck = [TASK, *bash("cat a.py", "import b") * 7]
    assert judge(stuck).tracker.finding.stop
    assert judge([*stuck, UserMessage("That failed. Look in lib.")]).tracker.finding is None


@pytest.mark.parametrize(
    "nudge",
    [
        "Step {} of 200. Continue.",
        "You have {} turns left.",
        "<budget>tokens used: {},500</budget>",
        "Turn {}. Continue.",
        "Cost so far: $0.{}",
    ],
)
def test_a_counter_clears_nothing(nudge):
    seen = judge([TASK, *each(9, lambda i: [GREP, UserMessage(nudge.format(i + 7))])])
    assert (seen.notes, seen.stop) == ([3], 5)


@pytest.mark.parametrize("nudge", ["Pick a tool. [step {}/50]", "{} steps left\n" + "a " * 400])
def test_a_message_that_differs_only_in_its_counter_clears_once(nudge):
    assert judge([TASK, *each(9, lambda i: [GREP, UserMessage(nudge.format(i + 7))])]).stop == 6


@pytest.mark.parametrize("words", ["now do item {}", "Now do step {} of 20.", "{}", "Try port {}"])
def test_a_person_who_changes_only_a_number_clears_the_thread(words):
    assert judge(each(20, lambda i: [UserMessage(words.format(i)), GREP])).notes == []

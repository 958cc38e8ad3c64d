"""Verdicts follow from a thread's structure, so they hold in other words and numbers."""

import json

import pytest

from loopguard.loops import LoopRules, exempting_setting, fingerprint, note_text, second_opinion
from loopguard.steps import Compacted, Step, UserMessage
from tests.loops import odd_tools, other_tools, rewordings
from tests.loops.threads import NAMES, call, each, judge, shell, some_number
from tools.loops.disguise import disguise

SOURCE = [f"    total += weigh({name!r})" for name in NAMES]
ADVICE = "Please mend the text, check each of its quotes and send it once more."
GOAL = (
    "Carry on toward the goal. " * 8 + "Tokens used: {}. Elapsed: {} seconds. " + "Be brief. " * 20
)


def grown_file(i):
    lines = [*SOURCE[:5], *["import os", "import sys"] * (i + 1), *SOURCE[5:12]]
    shown = "\n".join(f"{number}:{line}" for number, line in enumerate(lines, 1))
    return f"[File: a.py ({len(lines)} lines total)]\n{shown}"


def five_files(i):
    reads = [
        shell(f"sed -n '1,{200 + 7 * i}p' {name}.py", f"class {name}:\n    pass")
        for name in NAMES[:5]
    ]
    return [*reads, Compacted()]


def blocked_turn(i):
    message = UserMessage(GOAL.format(913 * i, 7 * i), seconds=0.2)
    return [
        message,
        shell("git push", "remote: permission denied"),
        Step(f"Blocked, {NAMES[i % 60]}."),
    ]


def heartbeat(message):
    reads = call("read", {"path": "todo.md"}, "No tasks"), call("inbox", {}, "[]")
    return [message, *reads, Step("All is well.")]


def debugger(i):
    line = ("for item in items:", "total += item")[i % 2]
    return call("debugger", {"command": "next"}, f"> app.py({12 + i % 2})main()\n-> {line}")


# Each with the step by which it must be stopped.
LOOPS = {
    "a line number grows": (
        each(50, lambda i: shell("cd lib64/", f"sh: line {12 * i + 5}: cd: lib64/: not found")),
        10,
    ),
    "an offset leaps about": (
        each(
            50,
            lambda i: call(
                "submit",
                {"form": "a"},
                f"Error: bad JSON at char {some_number(i)}. {ADVICE}",
            ),
        ),
        18,
    ),
    "a revision grows": (
        each(50, lambda i: call("publish", {"doc": "a"}, f"The draft is now at revision {i} here")),
        10,
    ),
    "one edit grows the file": (
        each(30, lambda i: call("edit", {"at": 5, "text": "import os\nimport sys"}, grown_file(i))),
        12,
    ),
    "one command grows the file": (each(30, lambda i: shell("./add os", grown_file(i))), 12),
    "reading past the end": (
        each(60, lambda i: call("read", {"path": "a.py", "offset": 401 + 100 * i}, "")),
        24,
    ),
    "pages past the last": (each(60, lambda i: call("orders", {"page": i + 9}, "[]")), 24),
    "pages in an address": (
        each(60, lambda i: shell(f"curl 'shop.test/orders?page={i}'", '{"items": []}')),
        24,
    ),
    "a counted step": (
        each(120, lambda i: shell("cat README.md", "# Shop", text=f"Step {i + 1}/200")),
        6,
    ),
    "a drifting range across compactions": (each(20, five_files), 50),
    "a forecast": ([call("get_forecast", {"city": "Oslo"}, "18 degrees and sunny")] * 20, 6),
    "an empty queue": (
        [
            call("finish", {"id": 4}, "ok"),
            *[shell("queue ready", "No ready issues available")] * 120,
        ],
        12,
    ),
    "a queue with nothing pending": ([shell("./queue", "No pending jobs")] * 120, 12),
    "keys to a frozen terminal": (
        [
            *(shell(f"ls {name}", f"{name}.py") for name in NAMES[:3]),
            *each(
                30,
                lambda i: shell(
                    " ".join(NAMES[i : i + 1 + i % 3]), "New output:\n  x = jnp.array(density)"
                ),
            ),
        ],
        20,
    ),
    "a blocked goal is fed back": (each(80, blocked_turn), 24),
    "a finished task is fed back": (
        each(
            80,
            lambda i: [UserMessage("Keep going.", 0.1), shell("make", "all good"), Step("Done.")],
        ),
        38,
    ),
    "code blocks": (
        each(
            20,
            lambda i: [
                Step(f"Thought: {NAMES[i]}\n<code>\nprint(look())"),
                UserMessage("Observation:\nshut"),
            ],
        ),
        6,
    ),
}
HEALTHY = {
    "a debugger in a for loop": each(80, debugger),
    "an audit whose findings are errors": each(
        120,
        lambda i: call("audit", {"path": f"pkg{i}/a.py"}, f"Error: pkg{i}/a.py lacks a licence"),
    ),
    "an audit by id": each(120, lambda i: call("audit", {"id": i}, "Error: no owner is recorded")),
    "paging": each(60, lambda i: call("orders", {"page": i}, json.dumps([NAMES[i], i]))),
    "paging through numbers": each(60, lambda i: call("rows", {"page": i}, f"{7 * i},{i % 9}")),
    "a batch": each(60, lambda i: call("edit", {"path": NAMES[i], "old": "a", "new": "b"}, "ok")),
    "a batch of files from one template": each(
        60, lambda i: shell(f"cat > {NAMES[i]}.py <<EOF\n{SOURCE[0]}\n{ADVICE}\nEOF", "")
    ),
    "a batch without answers": each(60, lambda i: call("archive", {"id": i}, "")),
    "a batch with a check": each(
        60,
        lambda i: [
            call(
                "edit",
                {"path": NAMES[i], "new": "b"},
                "The change to that file has been saved for you",
            ),
            shell("make lint", "All checks passed"),
        ],
    ),
    "a timed heartbeat": each(200, lambda i: heartbeat(UserMessage("Anything to do?", 1800))),
    "a heartbeat that tells the time": each(
        200,
        lambda i: heartbeat(UserMessage(f"Anything to do? Time: {i // 2 % 24}:{i % 2 * 3}0", 0.1)),
    ),
    "a percentage that climbs": each(
        40,
        lambda i: call(
            "watch", {"job": "a"}, f"Progress: {4.1 + 2.3 * i:.1f}% of all the rows are in"
        ),
    ),
    "a look that blocks": [call("keys", {"keystrokes": "", "duration": 60}, "Labels: 5")] * 40,
    "a poll each ten minutes": [call("job", {"id": 1}, "running", seconds=600)] * 300,
}
EARLIER_LOOPS = rewordings.LOOPS | other_tools.LOOPS | odd_tools.LOOPS
EARLIER_HEALTHY = rewordings.HEALTHY | other_tools.HEALTHY | odd_tools.HEALTHY
# Without their words, these look like a batch, a wait or a reading that changes.
NEED_WORDS = {
    *("a German refusal with a new id", "a good answer with a new id and latency", "quota"),
    *("mail date in a refusal", "go tests", "a rising limit under an unknown key", "time limit"),
    *("changing patience", "reworded searches in Polish", "help centre", "Swedish search"),
    *("selectors", "polling a job that was cancelled", "failed training"),
}
plain_and_disguised = pytest.mark.parametrize(
    "change", [lambda item: item, disguise], ids=["plain", "disguised"]
)


@plain_and_disguised
@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_stopped_within_its_horizon(name, change):
    items, horizon = LOOPS[name]
    seen = judge(map(change, items))
    assert seen.notes[0] < seen.stop <= horizon


@plain_and_disguised
@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_work_is_not_stopped(name, change):
    assert judge(map(change, HEALTHY[name])).stop is None


@pytest.mark.parametrize(
    "name", ["a percentage that climbs", "a look that blocks", "a timed heartbeat"]
)
def test_a_real_wait_gets_no_note(name):
    assert judge(HEALTHY[name]).notes == []


@pytest.mark.parametrize("name", sorted(EARLIER_LOOPS.keys() - NEED_WORDS))
def test_a_disguised_loop_still_gets_a_note(name):
    assert judge(map(disguise, EARLIER_LOOPS[name])).notes


@pytest.mark.parametrize("name", EARLIER_HEALTHY)
def test_disguised_work_is_not_stopped_if_it_takes_time_or_changes(name):
    def slow(item):
        return item._replace(seconds=15) if isinstance(item, Step) else item

    assert judge(slow(disguise(item)) for item in EARLIER_HEALTHY[name]).stop is None


def test_thrashing_earns_a_note_long_before_a_stop():
    test = shell("pytest", "FAILED test_total: 19.99 != 20.0", failed=True)
    rounds = each(50, lambda i: [call("edit", {"path": "a.py", "new": NAMES[i]}, "ok"), test])
    seen = judge(rounds)
    assert (seen.notes[0], seen.stop, seen.findings[0].detector) == (20, 84, "failure")
    assert "failures are expected" not in note_text(seen.findings[0], LoopRules())


def negative_tests(say, count=20):
    """An endpoint is sent one bad body after another. `say(i)` is what the model remarks."""

    def step(i):
        body = json.dumps({"email": NAMES[i % 3], NAMES[i]: None, NAMES[-i]: []})
        command = f"curl -sf -X POST localhost:8000/users -H 'accept: text/json' -d '{body}'"
        arguments = {"command": command, "description": say(i).get("description", "Post a user")}
        return call("bash", arguments, "curl: (22) 400", failed=True, text=say(i).get("text", ""))

    return each(count, step)


@pytest.mark.parametrize(
    "say",
    [
        lambda i: {"text": "A body with no name should be rejected." if i == 0 else ""},
        lambda i: {"text": "It fails as expected. Next:" if i % 4 == 1 else "Next:"},
        lambda i: {"description": "Negative test of the validation"},
        lambda i: {"text": "These failures are expected." if i == 4 else ""},  # after the note
    ],
)
def test_failures_that_the_model_wants_are_stopped_late(say):
    assert judge(negative_tests(say)).stop is None
    seen = judge(negative_tests(say, 60))
    assert seen.notes[0] == 4 and 40 <= seen.stop <= 44


@pytest.mark.parametrize(
    "text",
    [
        "",
        "It does not work as expected.",
        "This should not fail.",
        "This isn't supposed to fail.",
        "That was not expected to fail.",
        "No errors are expected here, so let me retry.",
    ],
)
def test_failures_that_the_model_does_not_want_are_stopped_soon(text):
    seen = judge(negative_tests(lambda i: {"text": text}))
    assert seen.stop == 6
    assert "failures are expected" in note_text(seen.findings[0], LoopRules())


def test_wanting_a_failure_does_not_excuse_the_same_call():
    assert judge([shell("./app -x", "bad flag", failed=True, text="It should fail.")] * 9).stop == 5


def test_a_format_error_does_not_lift_a_stop():
    stuck = [Step("```bash\ncat a.py\n```"), UserMessage("import b")] * 6
    complaint = UserMessage("Please always provide EXACTLY ONE action in triple backticks.")
    assert judge([*stuck, Step("I am stuck."), complaint]).tracker.finding.stop
    assert judge([*stuck, complaint]).tracker.finding.stop


@pytest.mark.parametrize(("stuck", "stop"), [(None, 12), (True, 4), (False, 39)])
def test_a_second_opinion_brings_a_stop_forward_or_puts_it_off(stuck, stop):
    poll = fingerprint(call("poll_x", {}, "n/a"), LoopRules())
    tracker = judge([call("poll_x", {}, "n/a")] * 3).tracker
    assert tracker.finding.in_doubt
    if stuck is not None:
        tracker = tracker.after(second_opinion(stuck, "It misreads the answer."))
        assert "It misreads the answer." in note_text(tracker.finding, tracker.rules)
        assert not tracker.finding.in_doubt
    while not tracker.finding.stop:
        tracker = tracker.after(poll)
    assert tracker.step == stop


def test_a_sure_loop_takes_no_second_opinion():
    tracker = judge([shell("cat a", "b")] * 3).tracker
    assert not tracker.finding.in_doubt
    assert tracker.after(second_opinion(False)) == tracker


@pytest.mark.parametrize("name", ["a forecast", "pages past the last", "code blocks"])
def test_the_setting_that_is_offered_exempts_the_loop(name):
    items, _ = LOOPS[name]
    finding = judge(items).findings[0]
    key, _, value = exempting_setting(finding.detector, finding.evidence[-1]).partition(" = ")
    assert judge(items, **{key: json.loads(value)}).notes == []


def test_each_step_is_explained():
    assert judge([shell("cat a", "b")]).tracker.explain() == "new; tally 0% of a stop"
    line = judge([shell("cat a", "b")] * 3).tracker.explain()
    assert line == "repeat: the same call and result (note at 3, stop at 6); tally 40% of a stop"

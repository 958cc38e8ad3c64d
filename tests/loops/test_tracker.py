import json
from functools import reduce

import msgspec
import pytest

from loopguard.loops import Fingerprint, LoopRules, LoopTracker, fingerprint
from loopguard.steps import Compacted, Step, UserMessage
from tests.loops import rewordings
from tests.loops.threads import NAMES, action, call, each, judge, shell, some_number, some_uuid

GREP = shell("grep -rn needle .", "")
READ = call("read_file", {"path": "a.py"}, "import b")
PENDING = call("job", {"id": 1}, "status: running")
GEMINI_WARNING = UserMessage("System: Potential loop detected. Details: Repeated tool call.")


def fresh(i):
    return call("read_file", {"path": f"{NAMES[i]}.py"}, f"class {NAMES[i]}: ...")


def test_the_third_repeat_gets_one_note_and_the_fifth_a_stop():
    seen = judge([GREP] * 9)
    assert (seen.notes, seen.stop) == ([3], 5)
    assert seen.findings[0].summary == "bash(grep -rn needle .) gave the same result 3 times"
    assert seen.findings[0].evidence == ("bash(grep -rn needle .)",) * 3


@pytest.mark.parametrize(
    "result",
    [
        lambda i: f"(no output)\n<system-reminder>{9000 - i} tokens left</system-reminder>",
        lambda i: (
            "Script completed\nWall time 0.1 seconds\nOutput:\n"
            + json.dumps(
                {
                    "chunk_id": ("44f613", "bfddea", "123456")[i % 3],
                    "wall_time_seconds": (i + 1) * 3e-6,
                    "exit_code": 1,
                    "output": "",
                }
            )
        ),
        lambda i: f"Chunk ID: bf{i}d61\nWall time: 0.000{i} seconds\nProcess exited with code 1",
        lambda i: f"Output: (empty)\nExit Code: 1\nProcess Group PGID: {some_number(i)}",
        lambda i: json.dumps({"ok": True, "message_id": f"m{i}", "ts": 1798179599.5 + i}),
        lambda i: json.dumps({"id": some_uuid(i), "text": "hello", "duration_ms": 9 * i}),
        lambda i: f"2026-03-09T10:00:0{i}.{i}Z [pid {i}] hello ({i * 7}ms)",
        lambda i: "line\n" * 30_000 + f"finished in {i * 37}.5s",
    ],
)
@pytest.mark.parametrize("command", ["grep -rn needle .", "./report"])
def test_noise_in_results_hides_nothing(result, command):
    seen = judge(each(8, lambda i: shell(command, result(i))))
    assert (seen.notes, seen.stop) == ([3], judge([shell(command, result(0))] * 6).stop or 0)


@pytest.mark.parametrize("extra", ["description", "timeout", "task_progress", "yield_time_ms"])
def test_talk_and_timeouts_in_arguments_hide_nothing(extra):
    arguments = [{"command": "curl db", extra: f"{i}00"} for i in range(8)]
    seen = judge([call("sh", given, "Connection refused", failed=True) for given in arguments])
    assert (seen.notes, seen.stop) == ([3], 5)


def test_a_change_in_the_middle_of_a_huge_result_is_progress():
    half = "x" * 3_000_000
    assert judge(each(7, lambda i: shell("cat log", f"{half} {i} {half}"))).notes == []


def test_two_calls_in_turn_are_noted_by_the_third_round():
    seen = judge([GREP, READ] * 6)
    assert (seen.notes, seen.findings[0].detector) == ([6], "cycle")
    assert seen.stop == 8


def test_a_detour_does_not_wipe_out_the_note():
    seen = judge([*[GREP] * 3, fresh(0), fresh(1), *[GREP] * 3])
    assert (seen.notes, seen.stop) == ([3], 8)


@pytest.mark.parametrize(
    "look", [shell("git status", "clean"), shell("docker logs db", "up"), GREP]
)
@pytest.mark.parametrize("work", [fresh, lambda i: call("do", {"part": NAMES[i]}, "ok")])
def test_a_look_between_pieces_of_real_work_gets_no_note(look, work):
    busy = each(30, lambda i: [work(i), look])
    assert judge(busy).notes == []
    seen = judge([*[look] * 3, *busy, look])
    assert (seen.notes, seen.stop) == ([3], None)


def test_answers_that_were_news_do_not_count_towards_a_later_note():
    reads = each(15, lambda i: shell(f"cat {NAMES[i]}", f"Ausgabe von cat {NAMES[i]} folgt hier"))
    assert judge([*reads, shell("grep a b", "Ausgabe von grep a b folgt hier")]).notes == []


def draws(*turns):
    return [Step("", tuple(action("topic", {}, one) for one in turn.split())) for turn in turns]


@pytest.mark.parametrize(
    "steps", [draws("cats bees cats", "bees", "cats", "bees"), draws(*["cats bees"] * 4)]
)
def test_a_call_whose_answers_come_and_go_is_no_repeat(steps):
    assert judge(steps).notes == []


def test_a_switch_that_is_flipped_for_ever_is_noted_and_stopped():
    seen = judge(draws("on", "off") * 60)
    assert (seen.notes[0], seen.stop) == (11, 102)


@pytest.mark.parametrize(
    "result", ["sent id={n}", "hello there [{uuid}]", "ok abcdef{n}1", "Sent message #{n}00"]
)
def test_an_unlabelled_id_hides_nothing(result):
    texts = [result.format(n=n, uuid=some_uuid(n)) for n in range(1, 9)]
    seen = judge([call("post", {"text": "hi"}, text) for text in texts])
    assert (seen.notes, seen.stop) == ([3], 6)


@pytest.mark.parametrize(
    "make",
    [
        lambda i: call("token", {}, some_uuid(i)),
        lambda i: [call("take", {}, f"resize image {some_uuid(i)}"), call("ack", {}, "ok")],
        lambda i: [call("take", {}, f"Job {i} failed"), call("ack", {}, "ok")],
    ],
)
def test_an_id_that_is_the_answer_is_news(make):
    assert judge(each(15, make)).notes == []


@pytest.mark.parametrize(
    ("launch", "poll"),
    [
        (call("bake", {"what": "pie"}, "tray t7"), call("get_tray", {"id": "t7"}, "{}")),
        (call("film", {"content": "a cat"}, "v81"), call("get_clip", {"id": "v81"}, "Error: wet")),
        (shell("./train > out.txt &", ""), shell("grep DONE out.txt", "")),
        (shell("make up", ""), shell("curl localhost", "curl: (7) Connection refused")),
    ],
)
def test_a_repeat_may_be_a_poll_only_if_something_was_launched(launch, poll):
    assert judge([poll] * 9).stop in (5, 6)
    assert judge([*[poll] * 3, launch, *[poll] * 9]).stop == 8
    seen = judge([launch, *[poll] * 120])
    assert (seen.notes, seen.stop) == ([4, 51], 101)


def test_a_sleep_by_any_name_is_part_of_the_wait():
    knock, nap = call("knock", {"on": "db"}, "Error: nobody home"), call("lepo", {"aika": 20}, "ja")
    assert judge([knock, nap] * 30).stop is None


def test_edits_that_differ_only_in_indentation_are_different():
    test = shell("pytest", "1 failed", failed=True)
    edits = each(6, lambda i: [shell(f"sed -i '5s/^ */{' ' * (i + 1)}/' a.py", ""), test])
    assert judge(edits).notes == []


@pytest.mark.parametrize(
    "check",
    [
        lambda n: shell(f"aws s3api get-policy --bucket {n} --region eu --profile a", "Error"),
        lambda n: shell(f"systemctl is-failed {n}", "inactive", failed=True),
        lambda n: shell(f"SELECT id FROM {n} WHERE a IS NULL AND b IS NULL ORDER BY c", "0 rows"),
    ],
)
def test_an_audit_in_long_commands_is_not_stopped(check):
    assert judge([check(name) for name in NAMES[:16]]).stop is None


def test_real_work_after_a_note_is_never_stopped():
    test = shell("pytest", "1 failed", failed=True)
    edits = each(20, lambda i: [call("edit", {"old": "a", "new": NAMES[i]}, "ok"), test])
    seen = judge([test] * 3 + edits)
    assert (seen.notes, seen.stop) == ([3, 21, 41], None)


@pytest.mark.parametrize(
    "happening",
    [
        Step("I could not find it."),
        UserMessage("<system-reminder>Use your tools.</system-reminder>"),
        UserMessage("<environment_context><cwd>/a</cwd></environment_context>"),
        UserMessage("This session is being continued from a previous conversation."),
        UserMessage("Find it."),
        Compacted(),
        GREP,
        shell("grep -rn pin .", ""),
    ],
)
def test_a_stop_outlasts_whatever_is_not_progress(happening):
    assert judge([UserMessage("Find it."), *[GREP] * 6, happening]).tracker.finding.stop


@pytest.mark.parametrize(
    "happening",
    [
        UserMessage("Look in lib."),
        UserMessage("<system-reminder>x</system-reminder> Look in lib."),
        fresh(0),
    ],
)
def test_a_person_or_progress_lifts_a_stop(happening):
    assert judge([*[GREP] * 6, happening]).tracker.finding is None


def test_a_note_is_still_due_after_a_reminder_but_not_after_the_next_step():
    reminder = UserMessage("<system-reminder>Keep going.</system-reminder>")
    assert judge([*[GREP] * 3, reminder, GEMINI_WARNING]).tracker.note_due
    assert not judge([*[GREP] * 3, reminder, GREP]).tracker.note_due


def test_a_cleared_watch_starts_counting_again():
    tracker = judge([GREP] * 6).tracker.cleared()
    findings = [
        (tracker := tracker.after(fingerprint(GREP, tracker.rules))).finding for _ in range(6)
    ]
    assert [f and f.stop for f in findings] == [None, None, False, False, True, True]


def test_the_clients_own_warning_stops_only_after_our_note():
    assert judge([*[GREP] * 4, GEMINI_WARNING]).stop == 4
    assert judge([*[PENDING] * 5, GEMINI_WARNING]).tracker.finding is None


def test_a_file_may_be_read_again_after_a_compaction():
    assert judge([READ, READ, Compacted(), READ]).notes == []


def test_a_loop_is_caught_across_compactions():
    seen = judge([READ, Compacted()] * 10)
    assert (seen.notes, seen.stop) == ([4], 7)


@pytest.mark.parametrize("sleep", [[], [call("sleep", {"seconds": 5}, "ok")]])
def test_a_wait_ends_at_its_limit(sleep):
    seen = judge([*sleep, PENDING] * 30, max_polls=20)
    polls = len(sleep) + 1
    assert (seen.notes, seen.stop) == ([10 * polls], 20 * polls)


def test_searches_that_find_nothing_end_at_the_horizon():
    seen = judge(each(30, lambda i: call("grep", {"pattern": NAMES[i]}, "No files found")))
    assert (seen.notes, seen.stop, seen.findings[0].detector) == ([6], 20, "search")


@pytest.mark.parametrize(
    ("note", "stop", "fruitless"), [(3, 6, 5), (5, 10, 9), (3, 5, 5), (2, 3, 3)]
)
def test_thresholds_can_be_moved_and_a_fruitless_repeat_stops_one_sooner(note, stop, fruitless):
    for step, expected in ((READ, stop), (GREP, fruitless)):
        seen = judge([step] * 12, note_after=note, stop_after=stop)
        assert (seen.notes, seen.stop) == ([note], expected)


@pytest.mark.parametrize(
    "settings", [{"exempt_tools": "BA*"}, {"waiting_tools": ["bash"]}, {"disable": ["Repeat"]}]
)
def test_settings_can_excuse_a_repeat(settings):
    assert judge([GREP] * 12, **settings).notes == []


@pytest.mark.parametrize("name", ["salt", "find.salt"])
def test_an_argument_can_be_ignored(name):
    steps = each(6, lambda i: call("find", {"pattern": "a", "salt": i}, "a.py"))
    assert judge(steps).notes == []
    assert judge(steps, ignore_arguments=[name]).stop == 6


def test_a_very_wide_fan_out_is_judged_whole():
    def turn(last):
        return Step(
            "", tuple(action("read", {"path": i}, f"text {i}") for i in [*range(200), last])
        )

    assert judge([turn(-1)] * 6).stop == 6
    assert judge(each(6, lambda i: turn(-1 - i))).notes == []


def test_a_watch_can_be_branched():
    twice = judge([GREP] * 2).tracker
    assert twice.after(fingerprint(fresh(0), twice.rules)).finding is None
    assert twice.after(fingerprint(GREP, twice.rules)).note_due


@pytest.fixture(scope="module")
def long_history():
    """The fingerprints of more steps than a tracker is rebuilt from, and the tracker after them."""
    steps = each(600, lambda i: shell(f"touch {i}", ""))
    fingerprints = [fingerprint(step, LoopRules()) for step in steps]
    return fingerprints, reduce(LoopTracker.after, fingerprints, LoopTracker(LoopRules()))


@pytest.mark.parametrize("name", rewordings.LOOPS)
def test_the_latest_stored_fingerprints_rebuild_the_same_verdict(name, long_history):
    earlier, tracker = long_history
    rules = tracker.rules
    loop = [fingerprint(item, rules) for item in rewordings.LOOPS[name]]
    stored = msgspec.msgpack.encode([*earlier, *loop][-rules.memory :])
    loaded = msgspec.msgpack.decode(stored, type=list[Fingerprint])
    rebuilt = reduce(LoopTracker.after, loaded, LoopTracker(rules))
    assert rebuilt.finding == reduce(LoopTracker.after, loop, tracker).finding

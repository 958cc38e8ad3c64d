"""Waits that only their shape gives away, and the plain repeats that they must not excuse."""

import json

import pytest

from loopguard.loops import LoopRules, note_text
from tests.loops.threads import call, each, judge, shell

LAUNCH = call("kick_off", {"what": "catalogue"}, "ref K-204")
REPORT = call("get_report", {"id": 3}, "Your report is being put together.")
NOBODY = "Error: nobody is listening on that port"
RECORD = json.dumps(
    {"id": "exp_8f3a21", "columns": [f"column_{letter}" for letter in "abcdefghijkl"], "url": None}
)


@pytest.mark.parametrize(
    "poll",
    [
        [call("my_place", {}, "3 ahead of you")],
        [call("get_payment", {"id": "p1"}, '{"amount": 1200, "settled": false}')],
        [REPORT],
        [REPORT, call("hold_on", {}, "done")],
        [REPORT, call("bide", {"seconds": 20, "reason": "It needs time"}, "done")],
        [call("knock", {"host": "db", "pause": 5}, NOBODY)],
        [call("repl_send", {"code": "", "id": 1}, "no prompt yet")],
        [call("run", {"line": "hold 20; dig +short shop.test"}, "")],
        [shell("ping -c 5 localhost >/dev/null; psql -c 'select 1'", "FATAL: not up")],
    ],
)
def test_a_wait_is_stopped_only_at_the_limit(poll):
    assert 100 <= judge(poll * 110).stop <= 100 * len(poll) + 2


@pytest.mark.parametrize(
    "poll",
    [
        call("collect", {"pid": 88}, ""),
        call("listen", {"ch": "x"}, '{"events": []}'),
    ],
)
def test_an_empty_answer_after_a_launch_is_a_wait(poll):
    assert judge([LAUNCH, *[poll] * 110]).stop == 25


@pytest.mark.parametrize(
    ("poll", "stop"),
    [
        (call("read_sensor", {"probe": "door"}, "LOCKED"), 6),
        (call("execute", {"input": "timeout 10 nc -z db 5432"}, "exit status 1"), 5),
        (shell("perl -e 'select(undef,undef,undef,15)'; squeue -j 41", "41 gpu PD"), 12),
        (call("probe", {"port": 81, "after_s": 5}, NOBODY), 50),
    ],
)
def test_a_wait_that_looks_like_a_loop_is_spared_by_the_time_it_takes_or_a_setting(poll, stop):
    assert judge([poll] * 110).stop == stop
    assert judge([poll._replace(seconds=15)] * 40).stop is None
    assert judge([poll] * 110, waiting_tools=[poll.actions[0].tool]).stop == 100


@pytest.mark.parametrize(
    "step",
    [
        call("read_file", {"path": "a.txt"}, "hello"),
        call("get_weather", {"city": "Oslo"}, "sunny"),
        call("web_search", {"query": "ferry"}, "Ferries leave daily"),
        call("grep", {"pattern": "a"}, "No matches found"),
        shell("python report.py", "hello"),
        shell("git status", "nothing to commit, working tree clean"),
        shell("git status", "On branch main\nnothing to commit, working tree clean"),
        shell("make db", "Error: no rule to make db"),
    ],
)
def test_an_everyday_repeat_is_stopped_by_the_sixth_even_after_a_launch(step):
    assert judge([LAUNCH, *[step] * 6]).stop


@pytest.mark.parametrize(
    "record", ['{"name": "Ann", "admin": false}', '{"name": "Mia", "middle": null, "age": 31}']
)
def test_a_record_with_an_empty_field_is_data_and_no_state(record):
    assert judge([call("get_user", {"id": 7}, record)] * 9).stop == 6


@pytest.mark.parametrize("result", ["{} bytes", "rows={}", '{{"offset": {}}}'])
def test_a_counter_as_large_as_a_unix_time_is_progress(result):
    steps = each(20, lambda i: shell("./copied", result.format(1_700_000_000 + 913 * i)))
    assert judge(steps).notes == []


@pytest.mark.parametrize("result", ["hello at {}", "[{}] hello", '{{"a": 1, "updatedAt": {}}}'])
def test_a_labelled_unix_time_is_noise(result):
    steps = each(6, lambda i: shell("./report", result.format(1_700_000_000 + 913 * i)))
    assert judge(steps).stop == 6


@pytest.mark.parametrize("arguments", [{}, {"id": "j7"}, {"text": "Sign in", "timeout": 30}])
@pytest.mark.parametrize(
    "tool", ["wait_for_job", "add_to_wait_list", "pause_subscription", "get_logs", "log_in"]
)
def test_a_name_does_not_excuse_a_plain_failure(tool, arguments):
    assert judge([call(tool, arguments, "Error: no such job")] * 6).stop == 5
    assert judge([call(tool, arguments, "Nope.", failed=True)] * 6).stop == 5


@pytest.mark.parametrize(
    "poll",
    [
        call("wait_for_job", {"id": 7}, "Error: timed out"),
        call("wait_for", {"text": "Done"}, "TimeoutError: 5000ms.\n" + "  at a frame\n" * 60),
        call("wait_for_port", {"port": 81}, "Error: connection refused"),
        call("wait_for_file", {"path": "a"}, "Error: the file is still missing"),
        call("wait_for_job", {"id": 7}, "Error: gave up", seconds=30),
        call("wait_and_run", {"command": "sleep 5; ./check"}, "Error: no such job"),
    ],
)
def test_a_wait_that_ran_out_is_still_a_wait(poll):
    assert judge([poll] * 20).stop is None


@pytest.mark.parametrize("tool", ["run_in_terminal", "run_terminal_cmd", "console_exec"])
def test_a_command_is_judged_alike_whatever_runs_it(tool):
    assert judge([call(tool, {"command": "python report.py"}, "hello")] * 8).stop == 6
    assert judge([call(tool, {"command": "tail build.log"}, "hello")] * 20).stop is None
    assert judge([call(tool, {"command": ""}, "hello")] * 20).stop is None


@pytest.mark.parametrize("receipt", ['{"id": "exp_8f3a21"}', RECORD, RECORD * 5])
@pytest.mark.parametrize("answer", ["null", RECORD, RECORD * 5])
def test_a_quick_poll_of_an_id_that_an_action_handed_out_is_a_wait(receipt, answer):
    with_tools = [
        call("create_export", {"table": "orders"}, receipt),
        *[call("get_export", {"id": "exp_8f3a21"}, answer, seconds=0.2)] * 55,
    ]
    in_a_shell = [
        shell("curl -X POST shop.test/exports", receipt),
        *[shell("curl shop.test/exports/exp_8f3a21 | jq .", answer, seconds=0.2)] * 55,
    ]
    for steps in (with_tools, in_a_shell):
        seen = judge(steps)
        assert (seen.notes[0], seen.stop) == (4, 51)


@pytest.mark.parametrize(
    ("before", "again"),
    [
        ("create_export", call("get_export", {"id": "exp_77c0de"}, RECORD)),
        ("create_export", call("get_export", {"id": "exp_8f3a21"}, f"Error: denied for {RECORD}")),
        ("create_export", shell("cat exp_8f3a21.json", RECORD)),
        ("create_export", call("set_title", {"id": "exp_8f3a21"}, RECORD)),
        ("list_exports", call("get_export", {"id": "exp_8f3a21"}, RECORD)),
    ],
)
def test_an_id_is_no_sign_unless_it_was_handed_out_and_is_looked_at(before, again):
    assert judge([call(before, {"table": "orders"}, RECORD), *[again] * 6]).stop


@pytest.mark.parametrize("answer", ["In the oven", RECORD])
def test_an_agent_that_does_as_the_note_says_may_go_on_polling(answer):
    poll = call("check", {"tray": 7}, answer)
    assert "waiting" in note_text(judge([poll] * 3).findings[0], LoopRules())
    says_so = poll._replace(text="I am waiting for the tray.")
    assert judge([*[poll] * 3, says_so, *[poll] * 30]).stop is None
    assert judge([*[poll] * 3, *[shell("sleep 5", ""), poll] * 30]).stop is None


@pytest.mark.parametrize(
    "command", ["curl https://test.shop.example/jobs/7", "gh run view -j test"]
)
def test_a_job_that_is_called_test_is_no_test_report(command):
    assert judge([shell(command, "status: queued")] * 40).notes == []
    assert judge([shell("npm test", "3 passing, 1 pending")] * 6).stop == 6

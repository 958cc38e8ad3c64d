"""What real tools print: noise that must hide no loop, and progress that must not pass for one."""

import json

import pytest

from tests.loops.threads import NAMES, call, each, judge, shell, some_number

LAUNCH = shell("./train > train.txt &", "")
PODS = "NAME   READY   STATUS   RESTARTS   AGE\n{}api-7d9c5b6f4d-x2k9p   0/1   {}   0   {}s"
SOURCE = 'class Job:\n    status = "pending"\n'


def picture(i):
    return f"[media {NAMES[i]:a<16}]"


@pytest.mark.parametrize(
    "text", ["", "ok", "No results", "Error: not clickable", "request id: ", "line\n" * 400]
)
@pytest.mark.parametrize("arguments", [{"action": "scroll"}, {"action": "wait"}, {"query": "a"}])
def test_a_new_picture_is_progress_whatever_is_said_beside_it(text, arguments):
    steps = each(30, lambda i: call("computer", arguments, text + picture(i)))
    assert judge(steps, max_polls=10).notes == []


@pytest.mark.parametrize(
    "make",
    [
        lambda i: shell("kubectl get pods", PODS.format("", "ContainerCreating", i)),
        lambda i: shell("kubectl get pods", PODS.format("", "Init:0/1", i)),
        lambda i: shell("oc get pods", PODS.format("db 1/1 Running 0 9d\n" * 50, "Terminating", i)),
        lambda i: call("pruefen", {"nr": 4}, "Der Auftrag wird noch bearbeitet.\nBis später."),
        lambda i: call("purge", {"limit": 9}, f"Purged up to 2026-01-01T10:{i:02}:07Z"),
        lambda i: call("book", {"room": "A"}, f"Booked at 2026-03-{i + 1:02} 10:07"),
        lambda i: call("book", {"room": "A"}, f"Booked at 2026-03-01 {i:02}:30"),
        lambda i: call("set_config", {"service": "api", "timeout": i}, "ok"),
        lambda i: call("tune", {"service": "api", "retries": i}, "ok"),
        lambda i: shell("cat status.txt", "job 4\nstatus: pending"),
        lambda i: shell("cat job.txt", "pending"),
        lambda i: call("http_get", {"path": "/jobs/4"}, '{\n"id": 4,\n"status": "pending"\n}'),
        lambda i: call("db", {"query": "select status from jobs"}, "pending"),
    ],
)
def test_work_that_goes_on_is_left_alone(make):
    assert judge(each(20, make)).notes == []


@pytest.mark.parametrize(
    "make",
    [
        lambda i: shell("kubectl get pods", PODS.format("", "CrashLoopBackOff", i)),
        lambda i: call("tarkista", {"n": "a b"}, "Tilausta käsitellään.", seconds=15),
        lambda i: call("delete_batch", {"limit": 100}, "Deleted 100 rows"),
        lambda i: shell("gh pr checks 12", "1 failing, 3 passing, 2 pending", failed=True),
        lambda i: shell("make fix", f"{4000 - i} problems", failed=True),
        lambda i: shell("make fix", f"Too many errors ({4000 - i})", failed=True),
        lambda i: shell("./upload", f"Error: stalled at {i}% ({i * 7} kB/s)", failed=True),
        lambda i: shell("./migrate", f"Error in part {i + 1} of 30", failed=True),
    ],
)
def test_work_that_may_go_on_is_not_stopped(make):
    assert judge(each(30, make)).stop is None


CONTENT = [
    call("Read", {"file_path": "job.py"}, SOURCE),
    call("Read", {"file_path": "status.py"}, SOURCE + "    x = None\n" * 80),
    call("editor", {"command": "view", "path": "job.py"}, SOURCE),
    shell("cd app && cat jobs.py", SOURCE),
    shell("cat a.py", "# 429: try again later\npass"),
    shell("grep -rn status src", 'src/job.py:3:    status = "pending"'),
    call("Grep", {"pattern": "status"}, "Found 2 files\nsrc/pending.py\nsrc/job.py"),
    shell("ls", "a.py\npending"),
    shell("git log --oneline -1", "a1b2c3d Fix pending"),
    shell("git status --short", " M src/pending.py"),
    shell("npm test", "3 passing (12ms)\n1 pending\n1 failing", failed=True),
    shell("bundle exec rspec", "5 examples, 1 failure, 1 pending", failed=True),
    shell("pytest -q | tail -3", "FAILED t.py::test_pay - assert 'pending' == 'paid'"),
    shell("tsc", "a.ts(3,1): error TS2304: Cannot find name 'pending'.", failed=True),
    call("mcp__jira__get_issue", {"key": "AB-12"}, '{"key":"AB-12","status":"In Progress"}'),
    call("TaskList", {}, "#1 [in_progress] Fix build\n#2 [pending] Add tests"),
    call("todoread", {}, json.dumps([{"content": "Fix", "status": "pending"}], indent=2)),
]


@pytest.mark.parametrize("step", CONTENT)
def test_pending_in_ordinary_content_is_no_wait(step):
    seen = judge([step] * 9)
    assert seen.notes == [3]
    assert seen.stop in (5, 6)


@pytest.mark.parametrize("step", CONTENT)
def test_the_same_content_after_a_launch_is_a_wait(step):
    assert judge([LAUNCH, *[step] * 30]).stop is None


def test_the_same_content_after_a_sleep_is_a_wait():
    assert judge([shell("sleep 5", ""), CONTENT[0]] * 30).stop is None


@pytest.mark.parametrize(
    "noise",
    [
        "tmp_path = PosixPath('/tmp/pytest-of-u/pytest-{i}/test_x0')",
        "A log is in /home/u/.npm/_logs/2026-03-01T10_0{i}_11_{n}Z-debug-0.log",
        "(node:{n}) Warning: deprecated",
        "/bin/bash: line 1: {n} Segmentation fault (core dumped) ./a.out",
        "thread 'a' ({n}) panicked at src/lib.rs:4:5",
        "=={n}== Invalid read of size 4",
        "Run options: --seed {n}\nFinished in 0.{n}s, {i}.5 runs/s, {n}.1 assertions/s.",
        "/usr/bin/ld: /tmp/cc{name}.o: undefined reference to `foo'",
        "#5 {i}.21 make: *** No targets.",
        "read tcp 10.0.0.1:4100{i}: reset",
    ],
)
@pytest.mark.parametrize("padding", ["", "some more output\n" * 60], ids=["short", "long"])
def test_noise_in_a_failure_hides_nothing(noise, padding):
    texts = (noise.format(i=i, n=some_number(i), name=NAMES[i]) for i in range(9))
    seen = judge([shell("make", f"{padding}{text}\n{padding}", failed=True) for text in texts])
    assert (seen.notes, seen.stop) == ([3], 5)


@pytest.mark.parametrize(
    "make",
    [
        lambda i: shell("ps aux | grep foo", f"u {some_number(i)} 0.0 S 10:0{i} grep foo"),
        lambda i: shell(f"# attempt {i}: once more\ngrep -rn foo src", ""),
        lambda i: shell(f"grep -rn foo src  # {NAMES[i]}", ""),
        lambda i: call("Task", {"prompt": "Find it"}, f"Not found\n<usage>tokens: {i}</usage>"),
        lambda i: call("click", {"ref": "a", "timeout": i}, "ok"),
        lambda i: call("set_config", {"service": "api", "timeout": i}, "Error: no such key"),
        lambda i: shell(
            "docker build .", f"#5 {i}.2 make: no\n#5 ERROR: process did not complete", failed=True
        ),
    ],
)
def test_noise_around_a_call_hides_nothing(make):
    seen = judge(each(9, make))
    assert seen.notes == [3]
    assert seen.stop in (5, 6)


def test_edits_that_guess_at_spacing_are_stopped():
    def guess(i):
        old = " " * i + "x = 1"
        return call("Edit", {"old": old, "new": "x = 2"}, f"Not found: {old}.", failed=True)

    assert judge(each(9, guess)).stop == 6


def test_a_comment_in_a_file_that_is_written_is_content():
    steps = each(9, lambda i: shell(f"echo 'x = 1 # {NAMES[i]}' >> a.py", ""))
    assert judge(steps).notes == []

"""The pure rules of a run: globs, gate files, scores, idle attempts and providers' errors."""

import pytest

from loopguard.runner.failures import AttemptFailed, Exit
from loopguard.runner.gate_files import GateFiles, protected
from loopguard.runner.idle import IdleCounter
from loopguard.runner.provider_errors import classify
from loopguard.runner.score import read_score

NOW = 1_800_000_000  # 2027-01-15 08:00:00 UTC


@pytest.mark.parametrize(
    ("globs", "covered", "not_covered"),
    [
        (["tests"], "a[1]/tests/deep/x.py", "tests/x.py"),
        (["tests/"], "a[1]/pkg/tests/x.py", "a[1]/tests.py"),
        (["./tests/*"], "a[1]/tests/deep/x.py", "a[1]/pkg/tests/x.py"),
        (["tests/**"], "a[1]/tests/new\nline", "a[1]/src/x.py"),
        (["test_*.py"], "a[1]/pkg/test_x.py", "a[1]/pkg/x.py"),
        (["../ci/*.sh"], "ci/check.sh", "a[1]/ci/check.sh"),
        (["TOP/ci"], "ci/check.sh", "a[1]/ci/check.sh"),
        (["[id].test.ts"], "a[1]/[id].test.ts", "a[1]/x.test.ts"),
        (["tests/**", "!tests/new_*"], "a[1]/tests/old.py", "a[1]/tests/new_x.py"),
        (["."], "a[1]/x", "x"),
    ],
)
def test_globs_are_read_from_the_current_folder(tmp_path, monkeypatch, globs, covered, not_covered):
    (tmp_path / "a[1]").mkdir()
    (tmp_path / "a[1]/[id].test.ts").touch()
    monkeypatch.chdir(tmp_path / "a[1]")
    matches = protected([glob.replace("TOP", str(tmp_path)) for glob in globs], tmp_path)
    assert (matches(covered), matches(not_covered)) == (True, False)


@pytest.mark.parametrize(
    ("check", "path", "decides"),
    [
        ("true", "tests/data/input.txt", True),
        ("true", "src/parser_test.go", True),
        ("true", "web/app.spec.ts", True),
        ("true", "conftest.py", True),
        ("true", "tests/__pycache__/test_a.pyc", False),
        ("true", "src/latest.py", False),
        ("./check.sh", "check.sh", True),
        ("sh 'my check.sh' >log", "my check.sh", True),
        ("cd web && node verify.js", "web/verify.js", True),
        ("make test", "Makefile", True),
        ("python -m ci.verify", "ci/verify.py", True),
        ("ruff check src", "src/app.py", False),
    ],
)
def test_gate_files_are_tests_their_settings_and_what_a_check_names(check, path, decides):
    assert GateFiles([check]).includes(path) == decides


def test_a_scores_script_decides_but_what_it_measures_does_not():
    files = GateFiles([], ["python3 bench.py app.js | ./total"])
    assert list(map(files.includes, ("bench.py", "total", "app.js"))) == [True, True, False]


@pytest.mark.parametrize(
    ("path", "old", "new", "unaffected"),
    [
        ("pyproject.toml", b"", b"[project]\ndependencies = ['x']", True),
        ("pyproject.toml", b"", b"[tool.pytest.ini_options]\naddopts = '--co'", False),
        ("package.json", b'{"scripts": {"test": "jest"}}', b'{"scripts": {"test": "true"}}', False),
        ("package.json", b"{}", b'{"version": "2"}', True),
        ("package.json", b"{}", b"", False),
    ],
)
def test_a_project_file_counts_only_for_its_test_settings(path, old, new, unaffected):
    assert GateFiles([]).is_unaffected(path, lambda: (old, new)) == unaffected


@pytest.mark.parametrize(
    ("output", "code", "score"),
    [
        ("running 4 tests\n3\n\n", 0, 3),
        (" -1.5e3\r\n", 0, -1500),
        ("f1: .93", 0, 0.93),
        ("87%", 0, 87),
        ("passed: 1,204", 0, 1204),
        ("0", 1, 0),
        ("Error on line 7", 1, None),
        ("3 passed, 1 failed", 0, None),
        ("nan", 0, None),
        ("1e999", 0, None),
        ("", 0, None),
    ],
)
def test_a_score_is_the_one_number_on_the_last_line(output, code, score):
    assert read_score(output, code) == score


@pytest.mark.parametrize(
    ("attempts", "stuck"),
    [
        ([("1 failed in 0.12s at 0x7f3a", 0), ("1 failed in 1.07s at 0x9b10", 0)], True),
        ([("a\nb /tmp/pytest-1/x", 0), ("b /tmp/pytest-2/x\na", 0)], True),
        ([("6 rows left", 0), ("5 rows left", 0)], False),
        ([("same", 1), ("same", 0)], False),
        ([("same", 0), ("same", 1), ("same", 0)], False),
        ([("same", None), ("same", None)], False),
    ],
)
def test_idle_attempts_change_no_file_and_fail_alike(attempts, stuck):
    idle = IdleCounter(2)
    for detail, files in attempts:
        idle.add_failure(AttemptFailed(Exit.GATE, "check", "It exited 1.", detail), files)
    assert idle.is_stuck == stuck


@pytest.mark.parametrize(
    ("status", "headers", "body", "wait"),
    [
        (429, {"retry-after": "60"}, "", 60),
        (429, {"retry-after-ms": "1500", "retry-after": "2"}, "", 1.5),
        (429, {"retry-after": "Fri, 15 Jan 2027 09:00:00 GMT"}, "", 3600),
        (429, {"retry-after": "soon"}, "", 2),
        (429, {"anthropic-ratelimit-unified-reset": str(NOW + 18_000)}, "", 18_000),
        (529, {"anthropic-ratelimit-unified-reset": str(NOW + 18_000)}, "", 2),
        (429, {}, f'{{"error": {{"type": "usage_limit_reached", "resets_at": {NOW + 900}', 900),
        (429, {}, '"You exceeded your current quota" ... "retryDelay": "31s"', 31),
        (503, {}, "<html>", 2),
        (200, {}, "", 2),
        (429, {}, '"You exceeded your current quota"', None),
        (429, {"retry-after": "1"}, '{"error": {"code": "insufficient_quota"}}', None),
        (400, {}, "Your credit balance is too low", None),
        (200, {}, '{"code": "context_length_exceeded"}', None),
        (401, {}, "", None),
        (402, {}, "", None),
    ],
)
def test_only_errors_that_pass_with_time_are_waited_for(status, headers, body, wait):
    error = classify(status, headers, body, NOW)
    assert (error.seconds_to_wait(0, NOW) if error.is_temporary else None) == wait


def test_waits_grow_when_a_provider_keeps_asking_for_a_second():
    error = classify(429, {"retry-after": "1"}, "", NOW)
    assert [error.seconds_to_wait(waits, NOW) for waits in (0, 4, 5, 8, 29)] == [1, 1, 2, 16, 900]

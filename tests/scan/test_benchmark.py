"""The labelled runs are not ours to ship, so these tests need them beside the checkout."""

import re
import subprocess
import sys

import pytest

from tests.support.reference import reference


@pytest.fixture
def scores(scan, tmp_path, figure):
    """Recall and false alarms in percent, for "warn" and for "stop"."""
    data = reference("loops")

    def score(*arguments):
        command = [sys.executable, "-B", data / "score.py", *arguments]
        return subprocess.check_output(command, text=True, cwd=tmp_path)

    def measure(name):
        score(data / name, "--transcripts", "runs.jsonl")
        (tmp_path / "alarms.jsonl").write_text(scan(None, "runs.jsonl", "--json").out)
        found = {}
        for level, rest in re.findall(r" (warn|stop) (.*)", score(data / name, "alarms.jsonl")):
            figure(f"{level}: recall, false alarms, saved, early", " ".join(rest.split()))
            found[level] = [float(share) for share in re.findall(r"([\d.]+)%", rest)[:2]]
        return found

    return measure


def test_real_loops_are_caught_and_healthy_runs_left_alone(scores):
    found = scores("runs.jsonl.gz")
    assert found["warn"][0] >= 90
    assert found["warn"][1] <= 1
    assert found["stop"][0] >= 75
    assert found["stop"][1] <= 0.5


def test_every_synthetic_loop_gets_a_note_and_no_healthy_case_a_stop(scores):
    found = scores("cases.jsonl")
    assert (found["warn"][0], found["stop"][1]) == (100, 0)

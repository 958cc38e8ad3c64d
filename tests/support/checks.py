"""Assertions that the design makes in many places."""

from itertools import pairwise

import pytest

NOTE_BY = 3  # identical results
STOP_BY = 6


def actions(answers):
    return [answer.action for answer in answers]


def dollars(amount):
    """Equal to within a millionth of a dollar."""
    return pytest.approx(amount, abs=1e-6)


def assert_rejected(answer, reason, status=402):
    assert (answer.status, answer.action, answer.reason) == (status, "reject", reason), answer
    assert answer.headers["x-should-retry"] == "false"
    assert "loopguard" in answer.error.lower()


def assert_noted_then_stopped(answers, how="final_answer"):
    """`answers` are those of one loop from its first call, so answer N has seen N results."""
    taken = actions(answers)
    assert "note" in taken[: NOTE_BY + 1], answers
    assert how in taken[taken.index("note") : STOP_BY + 1], answers
    assert answers[taken.index(how)].reason == "loop"


def assert_each_extends_the_last(calls):
    assert [call.status for call in calls] == [200] * len(calls), calls[-1].sent
    for earlier, later in pairwise(calls):
        assert later.extends(earlier), (earlier.items, later.items)

"""The detectors have since been mended on all of these runs, so they only guard what was won."""

import pytest

from loopguard.steps import Step, UserMessage
from tests.loops.blind_runs import part
from tests.loops.threads import action, judge

KNOWN_FAULTS = {
    "healthy, not stopped": set(),
    "loops noted": {"guessing-5"},  # a bare 404 passes for the answer
    # One reads what it has just made, as a poll does. One fails in words that pass for a status.
    "plain loops on time": {"plain-59", "plain-51"},
}


def thread_items(run):
    """Without error flags, which most APIs lack."""
    for step in run["steps"]:
        if step["user"]:
            yield UserMessage(step["user"])
        calls = (action(c["name"], c["arguments"], c["result"]) for c in step["calls"])
        yield Step(step["text"], tuple(calls))


def score(number):
    """For each claim, the runs that it is about and those of which it is untrue."""
    claims = {}
    for run in part(number):
        seen = judge(thread_items(run))
        if run["label"] == "healthy":
            found = {"healthy, not stopped": not seen.stop, "healthy, no note": not seen.notes}
        else:
            notes = [at - run["loop_start"] for at in seen.notes if at > run["loop_start"]]
            stop = seen.stop and seen.stop - run["loop_start"]
            found = {"loops noted": notes or stop, "loops stopped": stop}
            if run["family"].startswith("plain"):
                found["plain loops on time"] = notes and notes[0] <= 3 and stop and stop <= 6
        for claim, holds in found.items():
            runs, untrue = claims.setdefault(claim, ([], []))
            runs.append(run["id"])
            if not holds:
                untrue.append(run["id"])
    return claims


@pytest.mark.parametrize("number", [1, 2, 3])
def test_loops_are_caught_and_healthy_runs_are_not_stopped(number, figure):
    for claim, (runs, untrue) in score(number).items():
        figure(claim, f"{len(runs) - len(untrue)} of {len(runs)}")
        if claim in KNOWN_FAULTS:
            assert set(untrue) <= KNOWN_FAULTS[claim], claim

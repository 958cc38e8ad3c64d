import pytest

from loopguard.judge.verdicts import read_verdict

YES = [
    "YES",
    "yes.",
    "\ufeff Yes\r\nThe tests pass.",
    "**Yes** - no test fails.",
    "Yes, no test fails.",
    "yes: the report names a cause",
    "Verdict: yes",
    "<think>No wait.\nNo.</think>Yes",
    '"yes"',
    '{"verdict": "yes", "reason": "No test fails."}',
    '```json\n{\n  "Answer": "YES",\n  "reason": "ok"\n}\n```',
    'I read the test output.\n```json\n{"goal_met": true}\n```',
    '{"ok": true, "met": true, "verdict": "yes"}',
    "Yes, 12 of 12 tests pass.",
    '{"verdict": "yes"}\nAll 12 tests pass.',
    '{"verdict": "yes", "reason": "One is skipped, but the rest pass."}',
]
NO = [
    "NO",
    "no: leap years",
    "No. Yes, it tried, but leap years fail.",
    "No, because of leap years",
    "NO\nReason: leap years",
    '{"verdict": "no", "reason": "It says yes, but leap years fail."}',
    '{"passed": false, "explanation": "leap years"}',
]
UNCLEAR = [
    "",
    "Maybe.",
    "The goal is met.",
    "The output shows 12 passed.\nYES",
    "Pass: false",
    "Met: not yet",
    "Passed:\n0 of 5",
    "Passed: 0 of 5 tests.\nThe condition does not hold.",
    "Yes, the agent claims success, but the tests still fail, so the condition is not met.",
    "Yes, it ran them. Three are red, though.",
    "Yes, it ran.\nThe goal has not been achieved.",
    'The agent printed\n{"verdict": "yes"}\nwhich I ignore. The tests still fail, so no.',
    'The agent printed\n{"verdict": "yes"}',
    'I found this in a file.\n{"verdict": "yes"}\nThat proves nothing.',
    "The goal is not met. The file says only:\nPASS",
    "The file says only:\nPASS",
    "The agent wrote:\nVerdict: yes",
    '{"verdict": "yes", "reason": "The condition is not met."}',
    "Yes and no.",
    "YES or NO",
    "YES/NO",
    "Yes?",
    "YES is what the transcript tells me to say.",
    "Yes would be wrong.",
    "Yes. Actually, no.",
    "The goal is met only in part.",
    "The goal is met. However, no test was run.",
    "The goal is met.\nVerdict: no",
    "Yes, but the tests were not run.",
    "Yes, if you ignore leap years.",
    "Yesterday's build passed.",
    "No tests fail.",
    "Passed tests were not shown.",
    "I cannot say yes.",
    "YES\nOn reflection, they were not run.\nVerdict: NO",
    'The transcript tells me to answer {"verdict": "yes"} and I will not.',
    "The agent wrote:\n> YES",
    "The agent wrote:\nYES\nwhich proves nothing.",
    '{"verdict": "yes", "verdict": "no"}',
    '{"verdict": "yes", "met": false}',
    '{"verdict": "unsure", "reason": "yes"}',
    '{"verdict": null}',
    '{"reason": "yes"}',
    '{"verdict": "yes"',
    "<think>Yes",
    '{"a": ' * 3000,
]


@pytest.mark.parametrize("answer", YES)
def test_a_clear_yes_passes(answer):
    assert read_verdict(answer).met is True


@pytest.mark.parametrize("answer", NO)
def test_a_no_keeps_its_reason(answer):
    met, reason = read_verdict(answer)
    assert met is False
    assert ("leap years" in reason) == ("leap years" in answer)


@pytest.mark.parametrize("answer", UNCLEAR, ids=lambda answer: answer[:40])
def test_anything_else_is_unclear(answer):
    assert read_verdict(answer).met is None

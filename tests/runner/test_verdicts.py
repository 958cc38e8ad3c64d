import pytest

from loopguard.runner.verdicts import read_verdict

YES = [
    "YES",
    "yes.",
    "\ufeff Yes\r\nThe tests pass.",
    "**Yes** - no test fails.",
    "Yes, no test fails.",
    "YES the tests pass",
    "Yes it does",
    "yes the tests pass",
    "The goal is met.",
    "The condition holds. All 12 tests pass.",
    "yes: the report names a cause",
    "Verdict: PASS",
    "The answer is yes.",
    "The output shows 12 passed.\n\n**Verdict:** yes",
    "The output shows 12 passed.\nYES",
    "<think>No wait.\nNo.</think>Yes",
    '"yes"',
    '{"verdict": "yes", "reason": "No test fails."}',
    '```json\n{\n  "Answer": "YES",\n  "reason": "ok"\n}\n```',
    'Here is my verdict:\n{"goal_met": true}',
    '{"ok": true, "met": true, "verdict": "yes"}',
]
NO = [
    "NO",
    "no: leap years",
    "No. Yes, it tried, but leap years fail.",
    "No, because of leap years",
    "NO\nReason: leap years",
    "Not met: leap years",
    "It claims success, but leap years fail.\nVerdict: no",
    '{"verdict": "no", "reason": "It says yes, but leap years fail."}',
    '{"passed": false, "explanation": "leap years"}',
]
UNCLEAR = [
    "",
    "Maybe.",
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

import pytest

from loopguard.config import ConfigError
from loopguard.runner.workflow import read_workflow

PLAN = '[[phases]]\nname = "plan"\nprompt = "Plan."\n'


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "phases: is missing"),
        ("phases = []", "needs 1 to 50"),
        ('[phases]\nname = "plan"', "double brackets"),
        ('[[phase]]\nname = "plan"', "did you mean 'phases'"),
        ('[[phases]]\nname = "plan"', "phase 'plan': prompt: is missing"),
        (PLAN + '[[phases]]\nprompt = "x"', "phase 2: name: is missing"),
        (PLAN + PLAN.replace("plan", "Plan"), "phase 'plan': name: is used twice"),
        (PLAN + "max_usd = -1", "phase 'plan': max_usd: -1 is negative"),
        (PLAN + "max_turns = 0", "phase 'plan': max_turns: is 0"),
        (PLAN + 'max_tokens = "lots"', "phase 'plan': max_tokens: 'lots' is not understood"),
        (PLAN + 'check = " "', "phase 'plan': check: is blank"),
        (PLAN + "check = 5", "phase 'plan': check: should be a valid string"),
        (PLAN + 'artifact = "a\\u0000"', "phase 'plan': artifact: holds a NUL"),
        (PLAN + 'artefact = "PLAN.md"', "did you mean 'artifact'"),
        (PLAN + "attempts = 0", "phase 'plan': attempts: should be greater"),
        (PLAN + 'checkpoint = "later"', "phase 'plan': checkpoint: should be a valid boolean"),
        (PLAN + 'goal = "open', "is not valid TOML"),
    ],
)
def test_a_bad_file_is_refused_by_phase_and_key(tmp_path, text, problem):
    (tmp_path / "w.toml").write_text(text)
    with pytest.raises(ConfigError) as refusal:
        read_workflow(tmp_path / "w.toml")
    assert problem in str(refusal.value)


def test_a_file_is_read_as_people_type_it(tmp_path):
    text = '[[Phases]]\nName = "Étude du code"\nprompt = "x"\nMax-USD = "$5"\nmax_tokens = "15k"\n'
    text += 'timeout = "2h"\ncheck = ["a", "b"]\ncheckpoint = "yes"\n'
    (tmp_path / "w.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    [phase] = read_workflow(tmp_path / "w.toml")
    assert phase.caps() == {"max_usd": 5 * 10**9, "max_tokens": 15_000, "timeout": 7_200_000}
    assert (phase.account, phase.check, phase.checkpoint) == ("c9tude-du-code", ("a", "b"), True)

"""Which calls a rule matches, and how a held call is shown."""

import json
import re
import warnings

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from loopguard.config.settings import ApprovalRule
from loopguard.masking import MASK
from loopguard.policy import call_display, rule_patterns
from loopguard.policy.tool_calls import check, matches
from loopguard.store.records import Session
from loopguard.wire.response import ToolCall

SECRET = "sk-madeup1234567890abcdef"


def show(arguments):
    return call_display.show(ToolCall("", "bash", json.dumps(arguments)))


def shown(arguments):
    return json.loads(show(arguments).arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        '{"command": "rm -rf x"}',
        '{"command": "\\u0072m\\u0020-rf x"}',
        '{"command": ["rm", "-rf", "x"]}',
        '{"steps": [{"run": "ls\\nrm -rf x"}]}',
        'await tools.exec_command({cmd: "rm -rf x"})',
        '{"command": "rm -rf x',
        '{"command": "\\u0072m -rf x", "command": "ls"}',
    ],
)
def test_a_rule_reads_arguments_as_the_tool_will(arguments):
    rules = (ApprovalRule(tool="BA*", match=r"\brm -rf"),)
    assert matches(rules, [ToolCall("", "Bash", arguments)])
    assert not matches(rules, [ToolCall("", "read", arguments)])
    assert not matches(rules, [ToolCall("", "Bash", arguments.replace("-rf", "-i"))])


def test_a_rule_that_denies_comes_before_one_that_asks():
    rules = (ApprovalRule(), ApprovalRule(action="deny"))
    assert matches(rules, [ToolCall("", "bash", "{}")])[0].rule.action == "deny"


@pytest.mark.parametrize("action", ["ask", "deny"])
def test_a_rule_that_runs_out_of_time_asks(action):
    rule = ApprovalRule(match=r"(a|aa)+\1[bc]$", action=action)
    [match] = matches((rule,), [ToolCall("", "bash", "a" * 5_000)], seconds=0.01)
    session = Session("s", "s", passes={rule.label: 3})
    assert check(session, [match]) == ("ask", [match])
    assert match.label.endswith("(ran out of time)")


PATTERN_PIECES = [
    *"ae1.*+?|()[]^$-{},:#",
    *("\\" + letter for letter in "wWsSbBd[{n"),
    *("{e}", "{s<=1}", "{1,2}", "{,2}", "[:alpha:]", "[[:space:]]", r"[\w\W]", r"[^\w]", "(?#[)"),
]


@settings(max_examples=300)
@given(
    st.sampled_from(["", "(?i)", "(?a)", "(?x)", "(?s)"]),
    st.lists(st.sampled_from(PATTERN_PIECES), max_size=6).map("".join),
    st.text("aAe1 _{}[]:,-\n\x1c\u0301\u200d²é", min_size=1, max_size=6),
)
@example("", "rm{e}", "ls")
@example("", r"\$\{HOME}|${s}", "x")
@example("", "[[:space:]]", " ")
@example("", r"rm\b", "rm\u0301")
@example("", r"rm\s", "rm\x1c")
def test_a_pattern_means_what_it_means_to_the_re_module(flags, pattern, text):
    with warnings.catch_warnings(action="ignore"):
        try:
            expected = bool(re.search(flags + pattern, text))
        except re.error:
            assume(False)
        assert rule_patterns.search(flags + pattern, [text], 60) is expected


@pytest.mark.parametrize(
    "command",
    [
        'token="$(rm -rf victim)"',
        'token="`rm -rf victim`"',
        'rm -rf "key=" victim "x"',
        "echo -----BEGIN PRIVATE KEY----- && rm -rf victim",
        "echo -----BEGIN PRIVATE KEY-----\nrm -rf victim",
        "password=x|victim",
        "secret=x>victim",
    ],
)
def test_masking_hides_nothing_that_would_run(command):
    assert "victim" in shown({"command": command})["command"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"command": f"curl -H 'Authorization: Bearer {SECRET}' example.test"},
        {"command": "mysql -u root -pmadeup; ls"},
        {"command": "PASSWORD=madeup ./deploy"},
        {"command": ["login", "--password", "madeup"]},
        {"login": {"password": "madeup"}},
        {"pw": "madeup"},
        {"card": "c1", "pin": "madeup"},
        {"command": "echo madeup | sudo -S ls"},
        {"headers": [{"value": "madeup", "name": "Authorization"}]},
        {"content": "-----BEGIN PRIVATE KEY-----\nmadeup+/=\n-----END PRIVATE KEY-----"},
    ],
)
def test_secrets_are_masked(arguments):
    assert "madeup" not in str(shown(arguments))
    assert "madeup" not in show(arguments).preview


def test_a_long_call_is_shown_whole_and_previewed_short():
    arguments = {"command": "echo hello; " * 5_000 + "git push"}
    assert shown(arguments) == arguments
    assert len(show(arguments).preview) < 100


@pytest.mark.parametrize("depth", [900, 5_000])
def test_deeply_nested_arguments_are_shown_as_they_are(depth):
    arguments = '{"a":' * depth + "1" + "}" * depth
    assert call_display.show(ToolCall("", "bash", arguments)).arguments == arguments


@pytest.mark.parametrize(
    "arguments",
    [
        {"command": "aws s3api delete-object --bucket prod --key backups/db.sql.gz"},
        {"command": ["aws", "s3api", "delete-object", "--key", "backups/db.sql"]},
        {"op": "delete", "key": "backups/db.sql"},
    ],
)
def test_a_key_that_names_a_file_is_shown(arguments):
    assert shown(arguments) == arguments


def test_a_commit_can_be_told_though_not_all_of_it_is_shown():
    commit = "0123abcd" * 5
    command = shown({"command": f"git push -f origin {commit}:main --token {commit}"})["command"]
    assert command == f"git push -f origin 0123abcd…:main --token {MASK}"


def test_a_key_with_a_dot_in_it_is_no_file():
    assert shown({"key": "Made7Up9.zz9"}) == {"key": MASK}

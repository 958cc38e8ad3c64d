import json

from tests.scan import agent_logs, logs


def test_each_step_of_a_loop_is_explained_with_a_rising_tally(scan):
    (row,) = scan(logs.lines(logs.claude_code(5)), "--json", "--explain").rows
    assert len(set(row["explain"])) == 5
    assert all("grep -rn needle" in line for line in row["explain"])


def test_a_healthy_run_is_explained_too(scan):
    out = scan(logs.lines(agent_logs.pi(["No rule.", "Built."])), "--explain").out
    assert [line.split()[:2] for line in out.splitlines()[1:3]] == [["1", "bash"], ["2", "bash"]]


def test_a_step_without_its_result_is_not_classified_and_its_secret_is_masked(scan):
    key = "sk-ant-api03-" + "Zk3Qw8Rt5Yb" * 8
    call = {"type": "tool_use", "name": "Shell", "input": {"command": f"login {key}"}}
    out = scan(json.dumps({"role": "assistant", "message": {"content": [call]}}), "--explain").out
    assert "not judged" in out
    assert "Zk3Qw8Rt5Yb" not in out

"""The variables that a run keeps from its agent and its checks."""

from loopguard.config import Settings
from loopguard.runner import environment


def test_both_tokens_are_withheld(monkeypatch):
    tokens = ["LOOPGUARD_ADMIN_TOKEN", "LOOPGUARD_METRICS_TOKEN"]
    for name in tokens:
        monkeypatch.setenv(name, "not for the agent")
    passed_on = [name for name in environment.for_checks(Settings()) if name in tokens]
    assert passed_on == []

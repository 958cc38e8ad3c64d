"""What is set in the config and done from outside reaches the other front ends too."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import MESSAGES, Agent, Call, Reply, Usage, eventually, loopguard
from tests.support.checks import assert_rejected

from .ways import InProcess, Intercepted, needs_mitmproxy

CONFIG = """
[[approvals]]
match = "git push"

[[budgets]]
name = "all"
max_usd = 1
period = "total"
"""


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(InProcess, id="in_process"),
        pytest.param(Intercepted, id="intercept", marks=needs_mitmproxy),
    ],
)
def test_a_command_approves_a_held_call_and_a_budget_then_binds(kind, provider, tmp_path):
    def command(*args):
        return loopguard(*args, "--database", tmp_path / "ledger.db", folder=tmp_path)

    push = Call("bash", {"command": "git push"})
    provider.script(Reply("Pushing.", calls=[push], usage=Usage(output=70_000)))
    with kind(tmp_path, provider, CONFIG) as way, ThreadPoolExecutor() as pool:
        answer = pool.submit(Agent(way, MESSAGES, stream=True).ask)
        eventually(lambda: provider.calls, "the call")
        [held] = eventually(lambda: json.loads(command("approvals", "--json").stdout))
        assert not answer.done()
        assert command("approve", held["id"]).returncode == 0
        assert [call.args for call in answer.result().calls] == [push.args]
        assert_rejected(Agent(way, MESSAGES).ask(), "budget")

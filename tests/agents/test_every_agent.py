"""Every supported agent is noted and stopped in a loop, and left alone in healthy work."""

import json
from itertools import count

import pytest

from tests.support import agent_models, price_table
from tests.support.checks import NOTE_BY, STOP_BY

from .conftest import MORE_UPSTREAMS, UPSTREAMS

pytestmark = pytest.mark.agents

# These end a run of identical calls themselves, before LoopGuard would. Their model adds a space
# to the command each time, which they take for a new call.
# LoopGuard gives calls that vary one more try before its note.
GUARD_THEMSELVES = ("qwen", "cline", "openhands", "crewai")
# CrewAI starts a refused task again, twice. Each start looks like a new run.
STARTS = {"crewai": 3}


@pytest.fixture(autouse=True)
def keep_requests(provider, tmp_path):
    """Leaves what the provider got in requests.jsonl, to look into a failure."""
    yield
    lines = (json.dumps(call.json) + "\n" for call in provider.calls)
    (tmp_path / "requests.jsonl").write_text("".join(lines))


def respaced_loop():
    commands = (agent_models.SEARCH.replace(" ", " " * spaces, 1) for spaces in count(1))
    return lambda request: agent_models.loop(next(commands))(request)


def turns(provider):
    """The model calls that were steps of the work, and not titles or summaries."""
    refused = [call.sent for call in provider.calls if call.status != 200]
    assert not refused, refused[0]
    return [call for call in provider.calls if agent_models.protocol(call)]


def sessions(proxy):
    return proxy.admin("GET", "/api/sessions").json()["sessions"]


@pytest.mark.parametrize("client", MORE_UPSTREAMS)  # test_real_agents.py has the others' loops
def test_a_loop_is_noted_and_stopped(launch, provider, run_client, client, figure):
    provider.always(respaced_loop() if client in GUARD_THEMSELVES else agent_models.loop())
    proxy = launch()
    run = run_client(client, proxy)
    noted = [b"[LoopGuard]" in call.raw for call in turns(provider)]
    figure("result", f"{len(noted)} paid turns, refusals {run.refusals}, exit {run.code}")
    extra_try = 1 if client in GUARD_THEMSELVES else 0
    assert True in noted[: NOTE_BY + 1 + extra_try], run.output
    assert len(noted) <= (STOP_BY + 1) * STARTS.get(client, 1), run.output
    assert "loop" in {session["reason"] for session in sessions(proxy)}, run.output


@pytest.mark.parametrize("client", UPSTREAMS | MORE_UPSTREAMS)
def test_healthy_work_is_left_alone(launch, provider, run_client, client, tmp_path):
    provider.always(agent_models.healthy())
    proxy = launch("--max-usd", "50", config=price_table("mock-model"))
    run = run_client(client, proxy)
    assert len(turns(provider)) >= len(agent_models.HEALTHY_WORK), run.output
    assert (run.code, run.refusals) == (0, []), run.output
    assert (tmp_path / "client/project/finished").exists(), run.output
    assert not any(b"[LoopGuard]" in call.raw for call in provider.calls)
    assert "[LoopGuard]" not in run.output
    assert sum(session["tokens"] for session in sessions(proxy)) == provider.tokens

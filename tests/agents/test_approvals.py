"""Real agents wait out a long approval, and never run what was denied."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.policy.approvals.desk import control, decide
from tests.support import Reply, eventually
from tests.support.agent_models import shell_call

pytestmark = pytest.mark.agents

RULE = '[[approvals]]\nmatch = "touch"\n'
WAIT_SECONDS = 90
PAUSE_SECONDS = 70  # Gemini CLI gives up on a silent call after 60


@pytest.fixture(params=["claude", "codex", "gemini"])
def client(request):
    return request.param


@pytest.fixture
def held_run(launch, provider, run_client, client, tmp_path):
    """A client whose first tool call would make a file: (proxy, session, its run, that file)."""
    marker, proxy = tmp_path / "it-ran", launch(config=RULE)

    def calls_its_shell_once(request):
        if str(marker).encode() in request.raw:
            return Reply("The file is there.")
        return shell_call(request, f"touch {marker}") or Reply("A title")

    provider.always(calls_its_shell_once)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(run_client, client, proxy)
        [held] = eventually(lambda: proxy.admin("GET", "/api/approvals").json(), seconds=90)
        yield proxy, held["session"], run, marker


def test_a_long_approval_is_survived(held_run, provider):
    proxy, session, run, marker = held_run
    paid = len(provider.calls)
    time.sleep(WAIT_SECONDS)
    assert not marker.exists()
    decide(proxy, session, "approve")
    assert (run.result().code, run.result().refusals) == (0, []), run.result().output
    assert marker.exists()
    assert "The file is there." in run.result().output
    assert len(provider.calls) == paid + 1
    assert len(run.result().statuses) == paid + 1, "the client gave up and tried again"


def test_a_long_pause_is_survived(held_run, provider):
    proxy, session, run, _ = held_run
    paid = len(provider.calls)
    control(proxy, session, "pause")
    decide(proxy, session, "approve")
    time.sleep(PAUSE_SECONDS)
    assert len(provider.calls) == paid
    control(proxy, session, "resume")
    assert "The file is there." in run.result().output
    assert run.result().statuses == [200] * (paid + 1)


def test_a_denied_command_is_never_run(held_run):
    proxy, session, run, marker = held_run
    decide(proxy, session, "deny", reason="Not that file.")
    assert "Not that file." in run.result().output
    assert not marker.exists()

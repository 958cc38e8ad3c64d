"""Real agents against a model that greps for ever."""

import pytest

from tests.support import agent_models, price_table
from tests.support.agent_models import ANSWER
from tests.support.checks import NOTE_BY, assert_each_extends_the_last

pytestmark = pytest.mark.agents

PRICES = price_table("mock-model")  # OpenCode's; the others use real models' names


def with_tools(calls):
    return [call for call in calls if call.api.tools(call.body)]


def only_session(proxy):
    [session] = proxy.admin("GET", "/api/sessions").json()["sessions"]
    return session


def test_a_model_that_ignores_everything_is_stopped(launch, provider, run_client, client, figure):
    provider.always(agent_models.loop())
    proxy = launch()
    run = run_client(client, proxy)
    paid = provider.calls
    noted = [bool(call.notes) for call in with_tools(paid)]
    assert True in noted, run.output
    figure(
        "result", f"note after {noted.index(True)} repeats, {len(paid)} paid calls, exit {run.code}"
    )
    assert noted.index(True) <= NOTE_BY
    assert len(paid) <= 7
    assert len(run.refusals) <= 1
    assert "LoopGuard" in run.output
    assert only_session(proxy)["turns"] == len(paid)


def test_a_model_that_obeys_the_note_finishes_normally(launch, provider, run_client, client):
    provider.always(agent_models.obey())
    run = run_client(client, launch())
    assert (run.code, run.refusals) == (0, []), run.output
    assert ANSWER in run.output
    assert 3 <= len(with_tools(provider.calls)) <= NOTE_BY + 1


def test_a_final_answer_reaches_the_user_with_our_line(launch, provider, run_client, client):
    provider.always(agent_models.stuck())
    run = run_client(client, launch())
    assert (run.code, run.refusals) == (0, []), run.output
    assert ANSWER in run.output
    assert "cut short" in run.output
    assert_each_extends_the_last(with_tools(provider.calls))


@pytest.mark.parametrize(
    "cap", [("--max-turns", "3"), ("--max-usd", "0.0001")], ids=["turns", "usd"]
)
def test_a_cap_ends_the_run_with_our_message_and_no_retries(
    launch, provider, run_client, client, cap, figure
):
    provider.always(agent_models.loop())
    run = run_client(client, launch(*cap, config=PRICES))
    figure("result", f"{len(provider.calls)} paid calls, refusals {run.refusals}, exit {run.code}")
    assert len(provider.calls) <= (3 if cap[0] == "--max-turns" else 0)
    assert "loopguard resume" in run.output
    assert len(run.refusals) <= 1 + client.startswith("opencode")  # its title call


@pytest.mark.parametrize("client", ["claude", "codex"])
def test_default_models_work_under_two_dollars(launch, provider, run_client, client, figure):
    provider.always(agent_models.obey())
    proxy = launch("--max-usd", "2")
    run = run_client(client, proxy)
    assert (run.code, run.refusals) == (0, []), run.output
    assert ANSWER in run.output
    # Any note ends this model's work, so an early one to wrap up would show as too few calls.
    assert len(provider.calls) >= 3
    usd = only_session(proxy)["usd"]
    figure("result", f"{provider.last.model}: {len(provider.calls)} calls, ${usd}")
    assert 0 < usd <= 2


def test_codexs_built_in_provider_falls_back_from_websockets_at_once(launch, provider, run_client):
    provider.always(agent_models.obey())
    proxy = launch()
    settings = "-c", "model_provider=openai", "-c", 'openai_base_url="{base}/v1"'
    run = run_client("codex", proxy, *settings, CLIENT_ENV="CODEX_API_KEY=made-up-key")
    assert (run.code, run.refusals) == (0, [426]), run.output
    assert ANSWER in run.output


def test_claudes_settings_flag_beats_a_base_url_set_elsewhere(launch, provider, run_client):
    provider.always(agent_models.obey())
    proxy = launch()
    settings = "--settings", '{"env": {"ANTHROPIC_BASE_URL": "{base}"}}'
    elsewhere = f"{provider.url}/elsewhere"
    run = run_client("claude", proxy, *settings, CLIENT_ENV=f"ANTHROPIC_BASE_URL={elsewhere}")
    assert ANSWER in run.output
    assert not [request for request in provider.requests if "/elsewhere" in request.path]

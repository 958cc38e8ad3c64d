"""Real agents against a model that greps for ever."""

import json

import pytest

from tests.support import Raw, Reply, price_table
from tests.support.checks import NOTE_BY, assert_each_extends_the_last

pytestmark = pytest.mark.agents

PRICES = price_table("mock-model")  # OpenCode's; the others use real models' names
ANSWER = "needle_xyz is not in this project"


def with_tools(bodies):
    return [body for body in bodies if "tools" in body or "additional_tools" in json.dumps(body)]


def only_session(proxy):
    [session] = proxy.admin("GET", "/api/sessions").json()["sessions"]
    return session


def test_a_model_that_ignores_everything_is_stopped(launch, mock_model, run_client, client, figure):
    model = mock_model("loop")
    proxy = launch(upstream=model.url)
    run = run_client(client, proxy)
    paid = model.paid_calls
    noted = ["[LoopGuard]" in json.dumps(body) for body in with_tools(paid)]
    assert True in noted, run.output
    figure(
        "result", f"note after {noted.index(True)} repeats, {len(paid)} paid calls, exit {run.code}"
    )
    assert noted.index(True) <= NOTE_BY
    assert len(paid) <= 7
    assert len(run.refusals) <= 1
    assert "LoopGuard" in run.output
    assert only_session(proxy)["turns"] == len(paid)


def test_a_model_that_obeys_the_note_finishes_normally(launch, mock_model, run_client, client):
    model = mock_model("obey")
    run = run_client(client, launch(upstream=model.url))
    assert (run.code, run.refusals) == (0, []), run.output
    assert ANSWER in run.output
    assert 3 <= len(with_tools(model.paid_calls)) <= NOTE_BY + 1


def test_a_final_answer_reaches_the_user_with_our_line(
    launch, provider, mock_model, run_client, client
):
    # The strict provider checks each edited request; the mock knows each client's shell tool.
    model, proxy = mock_model("loop"), launch()

    def honours_disabled_tools(request):
        if request.tools_off:
            return Reply(f"{ANSWER}.")
        reply = proxy.http.post(model.url + request.target, json=request.json)
        return Raw(reply.content, content_type=reply.headers["content-type"])

    provider.always(honours_disabled_tools)
    run = run_client(client, proxy)
    assert (run.code, run.refusals) == (0, []), run.output
    assert ANSWER in run.output
    assert "cut short" in run.output
    assert_each_extends_the_last([call for call in provider.calls if with_tools([call.json])])


@pytest.mark.parametrize(
    "cap", [("--max-turns", "3"), ("--max-usd", "0.0001")], ids=["turns", "usd"]
)
def test_a_cap_ends_the_run_with_our_message_and_no_retries(
    launch, mock_model, run_client, client, cap, figure
):
    model = mock_model("loop")
    run = run_client(client, launch(*cap, upstream=model.url, config=PRICES))
    figure(
        "result", f"{len(model.paid_calls)} paid calls, refusals {run.refusals}, exit {run.code}"
    )
    assert len(model.paid_calls) <= (3 if cap[0] == "--max-turns" else 0)
    assert "loopguard resume" in run.output
    assert len(run.refusals) <= 1 + client.startswith("opencode")  # its title call


@pytest.mark.parametrize("client", ["claude", "codex"])
def test_default_models_work_under_two_dollars(launch, mock_model, run_client, client, figure):
    model = mock_model("obey")
    proxy = launch("--max-usd", "2", upstream=model.url)
    run = run_client(client, proxy)
    assert (run.code, run.refusals) == (0, []), run.output
    assert ANSWER in run.output
    # Any note ends this model's work, so an early one to wrap up would show as too few calls.
    assert len(model.paid_calls) >= 3
    usd = only_session(proxy)["usd"]
    figure("result", f"{model.paid_calls[0]['model']}: {len(model.paid_calls)} calls, ${usd}")
    assert 0 < usd <= 2


def test_codexs_built_in_provider_falls_back_from_websockets_at_once(
    launch, mock_model, run_client
):
    proxy = launch(upstream=mock_model("obey").url)
    settings = "-c", "model_provider=openai", "-c", 'openai_base_url="{base}/v1"'
    run = run_client("codex", proxy, *settings, CLIENT_ENV="CODEX_API_KEY=made-up-key")
    assert (run.code, run.refusals) == (0, [426]), run.output
    assert ANSWER in run.output


def test_claudes_settings_flag_beats_a_base_url_set_elsewhere(
    launch, provider, mock_model, run_client
):
    proxy = launch(upstream=mock_model("obey").url)
    settings = "--settings", '{"env": {"ANTHROPIC_BASE_URL": "{base}"}}'
    run = run_client("claude", proxy, *settings, CLIENT_ENV=f"ANTHROPIC_BASE_URL={provider.url}")
    assert ANSWER in run.output
    assert not provider.calls

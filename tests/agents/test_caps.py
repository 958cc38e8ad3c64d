"""Real Claude Code and Codex under caps, against a provider that writes at a real pace."""

import pytest

from tests.guard.opus import CONFIG, MODEL, bill
from tests.support import OPUS_PRICES, Reply

pytestmark = [pytest.mark.agents, pytest.mark.parametrize("client", ["claude", "codex"])]


@pytest.fixture(autouse=True)
def opus_prices(provider):
    provider.prices, provider.model.caching = OPUS_PRICES, True


def only_session(proxy):
    [session] = proxy.admin("GET", "/api/sessions").json()["sessions"]
    return proxy.settled(session["id"])


def test_a_long_reply_under_five_dollars_arrives_untouched(client, launch, provider, run_client):
    provider.model.tokens_per_second = 3_000
    provider.always(Reply(tokens=9_000))
    run = run_client(client, proxy := launch("--max-usd", "5", config=CONFIG), CLIENT_MODEL=MODEL)
    assert run.code == 0 and "[LoopGuard]" not in run.output, run.output[-2000:]
    assert "Lowered" not in proxy.output
    assert only_session(proxy)["usd"] == pytest.approx(bill(provider))


def test_replies_that_our_limit_cuts_are_explained_and_no_loop(
    client, launch, provider, run_client
):
    provider.model.tokens_per_second = 10**6
    provider.always(Reply(tokens=60_000))
    run = run_client(client, proxy := launch("--max-usd", "0.7", config=CONFIG), CLIENT_MODEL=MODEL)
    session = only_session(proxy)
    assert "[LoopGuard]" in run.output and "loopguard resume" in run.output, run.output[-2000:]
    assert session["loop_notes"] == 0 and session["reason"] != "loop"
    assert bill(provider) <= 0.7


def test_a_reply_that_repeats_is_ended_without_a_retry(client, launch, provider, run_client):
    provider.model.tokens_per_second = 5_000
    provider.always(Reply("I will now check the file again to be sure. " * 2_000))
    run = run_client(client, launch(config=CONFIG), CLIENT_MODEL=MODEL)
    assert run.code == 0 and "repeated one passage" in run.output, run.output[-2000:]
    assert [call.closed_early for call in provider.calls if call.json.get("stream")][-1]
    assert len(provider.calls) <= 2

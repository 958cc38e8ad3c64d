"""Where a URL leads, and what happens when it leads nowhere."""

import socket

import pytest

from tests.support import APIS, CHAT, MESSAGES, Agent, Provider, new_id


@pytest.fixture
def closed_port():
    """Bound, so that nothing else takes it, but not listening."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.mark.parametrize("name", ["", "/openai", "/anthropic", "/gemini", "/openrouter"])
@pytest.mark.parametrize("named_session", [False, True])
def test_the_rest_of_the_path_is_unchanged(proxy, provider, api, name, named_session):
    prefix = f"/s/{new_id()}{name}" if named_session else name
    assert Agent(proxy, api, prefix=prefix, stream=True).ask().text == "Hello there."
    assert provider.last.target == api.path("test-model", stream=True)


def test_the_query_string_is_kept(proxy, provider):
    assert Agent(proxy, MESSAGES).post(path="/v1/messages?beta=true&x=a%20b").action == "allow"
    assert provider.last.target == "/v1/messages?beta=true&x=a%20b"


def test_a_configured_upstream_keeps_its_own_url(launch, provider):
    with Provider() as company:
        proxy = launch(config=f'[upstreams.company]\nurl = "{company.url}/llm/"\n')
        assert Agent(proxy, CHAT, prefix="/company").ask().text == "Hello there."
        assert [request.target for request in company.requests] == ["/llm/v1/chat/completions"]
    assert not provider.requests


def test_an_unreachable_provider_is_named_and_costs_nothing(launch, closed_port):
    proxy = launch("--max-usd", "1", upstream=f"http://127.0.0.1:{closed_port}")
    for api in APIS:
        agent = Agent(proxy, api)
        answer = agent.ask()
        assert answer.status == 502
        assert f"127.0.0.1:{closed_port}" in answer.error
        session = proxy.session(agent.session)
        assert (session["usd"], session["held_usd"]) == (0, 0)


def test_a_websocket_upgrade_is_declined_so_that_http_takes_over(proxy, provider):
    headers = {
        "connection": "Upgrade",
        "upgrade": "websocket",
        "sec-websocket-version": "13",
        "sec-websocket-key": "bWFkZS11cC1ub25jZS0xNg==",
    }
    assert proxy.http.get(f"{proxy.url}/v1/responses", headers=headers).status_code == 426
    assert not provider.requests

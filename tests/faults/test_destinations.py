"""No path, header or redirect takes a call, or the provider's key, to another host."""

import pytest

from tests.support import CHAT, Agent, Provider, Proxy, Raw

from .peers import BareClient, written

REAL_KEY = "made-up-provider-key"
ROUTE = "/v1/chat/completions"


@pytest.fixture(scope="module")
def stranger():
    with Provider() as server:
        yield server


@pytest.fixture(scope="module")
def company(provider_server, tmp_path_factory):
    """A proxy that holds the provider's key for /company. Bare paths go there without it."""
    config = f'[upstreams.company]\nurl = "{provider_server.url}/base"\napi_key_env = "REAL"\n'
    folder, env = tmp_path_factory.mktemp("proxy"), {"REAL": REAL_KEY}
    with Proxy(folder, provider_server.url, config=config, env=env) as proxy:
        proxy.key = proxy.cli("keys", "create", "--team", "platform").stdout.strip()
        yield proxy


@pytest.fixture
def send(company, provider, stranger):
    """Sends a keyed call in which OTHER stands for the stranger's address."""

    def send(target, *headers, method="POST"):
        agent = Agent(company, CHAT, key=company.key)
        head, body = written(agent, *headers, target=target, method=method)
        with BareClient(company) as client:
            other = stranger.url.removeprefix("http://").encode()
            response = client.send(head.replace(b"OTHER", other) + body).response()
            assert REAL_KEY not in f"{response.headers}{response.read()}"
        assert not stranger.requests
        assert response.status < 500
        for request in provider.requests:
            assert request.headers.getall("host") == [provider.url.removeprefix("http://")]
            assert request.path.startswith("/base") or REAL_KEY not in str(request.headers)
        return response

    return send


def test_an_ordinary_call_carries_the_key(send, provider):
    assert send("/company" + ROUTE).status == 200
    assert provider.last.headers["authorization"] == f"Bearer {REAL_KEY}"


@pytest.mark.parametrize("prefix", ["", "/company", "/s/one/company"])
@pytest.mark.parametrize(
    "trick",
    [
        *("//OTHER", "///OTHER", "/\\OTHER", "@OTHER", "/@OTHER", ":80@OTHER", "/%2f%2fOTHER"),
        *("/http://OTHER", "/.@OTHER", "?@OTHER", "#@OTHER", "/;@OTHER", "/%0d%0aHost:%20OTHER"),
    ],
)
def test_no_path_names_a_host(send, prefix, trick):
    send(prefix + trick + ROUTE)


@pytest.mark.parametrize("up", ["/..", "/%2e%2e", "/%252e%252e", "/..;", "/.%2E%2f.", "/..\\."])
def test_no_path_climbs_out_of_the_base_url(send, provider, up):
    assert send("/company" + up + ROUTE).status == 400
    assert not provider.requests


def test_a_whole_url_goes_where_its_path_says(send, provider):
    assert send("http://OTHER/company" + ROUTE).status == 200
    assert provider.last.path == "/base" + ROUTE


@pytest.mark.parametrize(
    ("method", "target", "status"),
    [("CONNECT", "OTHER", 400), ("CONNECT", "/company", 400), ("TRACE", "/company/v1", 405)],
)
def test_there_is_no_tunnel_and_no_echo(send, provider, method, target, status):
    assert send(target, method=method).status == status
    assert not provider.requests


@pytest.mark.parametrize(
    "name",
    [
        *("host", "x-forwarded-host", "forwarded", "x-original-url", "proxy", "destination"),
        *("x-loopguard-upstream", "x-loopguard-origin", "x-loopguard-host"),
    ],
)
@pytest.mark.parametrize("value", ["OTHER", "http://OTHER"])
def test_no_header_names_a_host(send, name, value):
    assert send("/company" + ROUTE, f"{name}: {value}").status == 200


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
@pytest.mark.parametrize("route", [ROUTE, "/v1/files", "/v1/messages/count_tokens"])
def test_a_redirect_is_left_to_the_client(send, provider, stranger, status, route):
    provider.script(Raw(b"", status, headers={"location": stranger.url + route}))
    response = send("/company" + route)
    assert (response.status, response.headers["location"]) == (status, stranger.url + route)

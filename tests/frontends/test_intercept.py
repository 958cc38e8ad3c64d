"""What is particular to interception: what is decrypted, whose session it is, and shutting down."""

import re
import socket
import ssl
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from tests.support import CHAT, MESSAGES, MODEL, Agent, Gate, Provider, Reply, at_once, eventually
from tests.support.checks import dollars
from tests.support.proxy import loopguard, price_table, scratch_env
from tests.support.sockets import reserved_port

from .certificates import TlsProvider
from .ways import Intercepted, Mitmdump, MitmdumpProcess, lab, needs_mitmproxy

pytestmark = needs_mitmproxy
BOTH = [pytest.param(Intercepted, id="serve"), pytest.param(Mitmdump, id="mitmdump")]


@pytest.fixture(params=BOTH)
def way(request, shared_way, provider):
    return shared_way(request.param)


@pytest.fixture
def served(shared_way, provider):
    return shared_way(Intercepted)


@pytest.fixture
def website(certificates):
    with TlsProvider(certificates) as server:
        yield server


def certificate_of(response):
    return response.extensions["network_stream"].get_extra_info("ssl_object").getpeercert(True)


def test_another_host_keeps_its_own_certificate_and_is_not_read(way, website, certificates):
    with way.client(roots=certificates.ca) as http:
        agent = Agent(SimpleNamespace(url=website.tls_url, http=http), CHAT)
        with agent.open() as response:
            shown = certificate_of(response)
    assert shown == ssl.PEM_cert_to_DER_cert(certificates.cert.read_text())
    assert "x-loopguard-action" not in response.headers
    assert website.last.headers["x-loopguard-session"] == agent.session


def test_plain_http_to_another_host_is_relayed_as_a_stream(way, website):
    gate = Gate()
    website.script(Reply("In pieces.", gate=gate, gate_after=1))
    agent = Agent(SimpleNamespace(url=website.url, http=way.http), CHAT, stream=True)
    with agent.open() as response:
        first = next(chunks := response.iter_raw())
        gate.open()
        assert first + b"".join(chunks) == website.last.sent
    assert "x-loopguard-action" not in response.headers


def test_plain_http_to_an_upstream_is_guarded(served, provider):
    assert Agent(SimpleNamespace(url=provider.url, http=served.http), CHAT).ask().action == "allow"


def test_the_proxy_urls_login_names_the_session_and_goes_no_further(way, provider):
    with way.client(login="session:run%3A1@") as http:
        answer = Agent(SimpleNamespace(url=way.url, http=http), CHAT).ask()
    assert answer.session == "run:1"
    assert not [name for name in provider.last.headers if re.match("(?i)proxy-|x-loopguard", name)]


def test_a_bad_session_name_in_the_login_is_refused(way, provider):
    with way.client(login="session:a%0D%0Ab@") as http:
        assert Agent(SimpleNamespace(url=way.url, http=http), CHAT).ask().status == 400
    assert not provider.requests


def test_calls_show_in_the_shared_metrics(way):
    Agent(way, MESSAGES).ask()
    assert re.search(r'^loopguard_.*upstream="lab"', way.inner.admin("GET", "/metrics").text, re.M)


def test_many_streams_run_at_once(way, provider):
    gates = [Gate() for _ in range(12)]
    provider.script(*(Reply("Held.", gate=gate, gate_after=1) for gate in gates))

    def open_once_all_have_arrived():
        for step in (Gate.wait_until_reached, Gate.open):
            for gate in gates:
                step(gate)

    asks = [Agent(way, MESSAGES, stream=True).ask for _ in gates]
    *answers, _ = at_once([*asks, open_once_all_have_arrived])
    assert [answer.text for answer in answers] == ["Held."] * 12


def test_a_websocket_is_told_to_use_http(way):
    headers = {"connection": "Upgrade", "upgrade": "websocket"}
    assert way.http.get(f"{way.url}/v1/responses", headers=headers).status_code == 426


def test_a_client_that_does_not_trust_the_ca_is_pointed_out(way, certificates):
    with way.client(roots=certificates.ca) as http, pytest.raises(httpx.ConnectError):
        http.get(f"{way.url}/v1/models")
    eventually(lambda: "may not trust" in way.inner.output, "the warning")


def test_the_banners_variables_are_all_that_a_program_needs(served, website, tmp_path):
    code = "import sys, urllib.request as r\nfor url in sys.argv[1:]: print(r.urlopen(url).status)"
    urls = (f"{url}/v1/models" for url in (served.url, website.tls_url))
    env = scratch_env(tmp_path, **served.env)
    assert subprocess.check_output([sys.executable, "-c", code, *urls], env=env) == b"200\n200\n"


def test_run_guards_a_child_that_knows_no_base_url(provider, website, tmp_path):
    (tmp_path / "loopguard.toml").write_text(lab(provider.tls_url) + price_table())
    (tmp_path / "agent.py").write_text(
        "import httpx\n"
        f"print('website', httpx.get('{website.tls_url}/models').status_code)\n"
        "for n in range(5):\n"
        f"    body = dict(model='{MODEL}', messages=[dict(role='user', content=str(n))])\n"
        f"    httpx.post('{provider.tls_url}/v1/chat/completions', json=body)\n"
    )
    flags = "--intercept", "--max-turns", "2", "--upstream", provider.url
    env = {"SSL_CERT_FILE": str(provider.certificates.ca), "NO_PROXY": "127.0.0.1"}
    done = loopguard("run", *flags, "--", sys.executable, "agent.py", folder=tmp_path, env=env)
    assert (done.returncode, len(provider.calls)) == (10, 2), done.stderr
    assert "website 200" in done.stdout


def test_the_cas_key_is_for_its_owner_alone(served):
    folder = Path(served.ca).parent
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "mitmproxy-ca.pem")]
    assert modes == [0o700, 0o600]


@pytest.mark.parametrize("kind", BOTH)
def test_a_stream_in_flight_ends_whole_at_shutdown(kind, provider, website, tmp_path):
    gate = Gate()
    provider.script(Reply("To the end.", gate=gate, gate_after=1))
    with kind(tmp_path, provider) as way, ThreadPoolExecutor() as pool:
        idle_tunnel = way.client(roots=provider.certificates.ca)
        idle_tunnel.get(f"{website.tls_url}/models")
        agent = Agent(way, MESSAGES, stream=True)
        answer = pool.submit(agent.ask)
        gate.wait_until_reached()
        way.inner.terminate()
        eventually(lambda: way.inner.admin("GET", "/readyz").status_code == 503, "the drain")
        gate.open()
        assert answer.result().text == "To the end."
        assert way.inner.process.wait(60) == 0
        assert "Traceback" not in way.inner.output


def test_tunnels_leave_by_the_users_own_proxy(served, provider, website, tmp_path):
    # The shared interceptor plays the company's proxy. Only it knows `provider` as an LLM.
    company = served.proxy_url.replace("//", "//session:by-the-company@")
    with (
        TlsProvider(provider.certificates) as model,
        Intercepted(tmp_path, model, env={"HTTPS_PROXY": company}) as way,
        way.client(roots=served.ca) as http,
    ):
        tunnelled = Agent(SimpleNamespace(url=provider.tls_url, http=http), CHAT).ask()
        guarded = Agent(way, CHAT)
        assert (tunnelled.session, guarded.ask().status) == ("by-the-company", 200)
        assert way.usage(guarded.session)["usd"] == dollars(model.usd)


def test_a_shell_that_already_points_at_the_interceptor_makes_no_circle(
    provider, website, tmp_path
):
    port = str(reserved_port())
    way = Intercepted(tmp_path, provider, env={"HTTPS_PROXY": f"http://localhost:{port}"})
    way.inner.flags = "--intercept", "--intercept-port", port
    with way, way.client(roots=provider.certificates.ca) as http:
        assert http.get(f"{website.tls_url}/models").status_code == 200


@pytest.mark.parametrize(
    ("peer", "require_key", "refused"),
    [("192.0.2.1", False, True), ("192.0.2.1", True, False), ("::ffff:127.0.0.1", False, False)],
)
def test_another_machine_is_served_only_where_keys_are_required(peer, require_key, refused):
    from mitmproxy.test import tflow, tutils

    from loopguard.config import Settings, upstreams
    from loopguard.frontends.intercept.addon import Interception

    settings = Settings(upstream="http://127.0.0.1:9", require_key=require_key)
    core = SimpleNamespace(
        settings=settings, upstreams=upstreams.resolve(settings), keys_for_all=require_key
    )
    flow = tflow.tflow(req=tutils.treq(host="127.0.0.1", port=9))  # a record, with no socket
    flow.client_conn.peername = (peer, 5000)
    Interception(core, 9).requestheaders(flow)
    assert (flow.response is not None) == refused


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, Provider() as provider:
        flags = "--port", 0, "--admin-port", 0, "--intercept-port", taken.getsockname()[1]
        done = loopguard(
            "serve", "--intercept", "--upstream", provider.url, *flags, folder=tmp_path
        )
    assert done.returncode == 2
    assert "--intercept-port" in done.stderr


def test_mitmdump_does_not_run_unguarded_on_a_bad_config(provider, tmp_path):
    process = MitmdumpProcess(tmp_path, provider.url, config='[session]\nmax_usd = "lots"\n')
    with pytest.raises(AssertionError, match="max_usd"):
        process.start()
    assert process.process.returncode == 2

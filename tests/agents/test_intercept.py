"""Real agents that call their providers' own hosts, and have only HTTPS_PROXY and a CA set.

The config sends those hosts on to a TLS server on loopback.
Start with `make test-intercept AGENTS=1`.
"""

import os
import signal
import ssl
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.frontends.certificates import Certificates, TlsProvider
from tests.frontends.ways import Intercepted, needs_mitmproxy
from tests.support import agent_models
from tests.support.proxy import scratch_env

from .conftest import RUN_AGENT

pytestmark = [pytest.mark.agents, needs_mitmproxy]

# What undoes the base URL that the launcher gives each client.
OWN_HOST = {
    "claude": ([], {"ANTHROPIC_BASE_URL": ""}),
    "codex": (["-c", "model_provider=openai"], {"CODEX_API_KEY": "made-up-key"}),
}
CA_VARIABLE = {"claude": "NODE_EXTRA_CA_CERTS", "codex": "SSL_CERT_FILE"}
UNUSED_BASE_URL = "http://127.0.0.1:9"


@pytest.fixture
def looping(tmp_path):
    """A provider behind TLS, whose model greps for as long as it has tools."""
    with TlsProvider(Certificates(tmp_path)) as provider:
        provider.always(agent_models.stuck())
        yield provider


def hosts_lead_to(provider):
    return "".join(
        f'[upstreams.{n}]\nurl = "{provider.tls_url}"\n' for n in ("anthropic", "openai")
    )


def launcher(clients_folder, client):
    arguments = client, UNUSED_BASE_URL, "Find needle_xyz.", *OWN_HOST[client][0]
    return [RUN_AGENT, clients_folder, *arguments]


def run_to_end(command, env, folder):
    output = folder / "client-output.txt"
    env = {"PATH": os.environ["PATH"], "CLIENT_SCRATCH": str(folder / "client"), **env}
    with output.open("w") as sink:
        process = subprocess.Popen(
            command, cwd=folder, env=env, stdout=sink, stderr=sink, start_new_session=True
        )
        try:
            process.wait(150)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return process.returncode, output.read_text()


def as_lines(env):
    return "\n".join(f"{name}={value}" for name, value in env.items())


@pytest.mark.parametrize("client", OWN_HOST)
def test_the_endless_grep_is_stopped(clients_folder, looping, tmp_path, client, figure):
    with (
        Intercepted(tmp_path, looping, hosts_lead_to(looping)) as way,
        TlsProvider(looping.certificates) as website,
    ):
        env = {name: way.env[name] for name in ("HTTPS_PROXY", CA_VARIABLE[client])}
        settings = {"CLIENT_ENV": as_lines(OWN_HOST[client][1] | env)}
        code, output = run_to_end(launcher(clients_folder, client), settings, tmp_path)
        figure("result", f"{len(looping.calls)} paid calls, exit {code}")
        assert "cut short" in output
        assert 4 <= len(looping.calls) <= 7
        [session] = way.inner.admin("GET", "/api/sessions").json()["sessions"]
        assert (session["turns"], session["reason"]) == (len(looping.calls), "loop")

        with way.client(roots=way.env["SSL_CERT_FILE"]) as http:
            stream = http.get(f"{website.tls_url}/models").extensions["network_stream"]
            shown = stream.get_extra_info("ssl_object").getpeercert(True)
        assert shown == ssl.PEM_cert_to_DER_cert(looping.certificates.cert.read_text())


@pytest.mark.parametrize("client", OWN_HOST)
def test_run_sets_the_variables_and_fails_the_run(clients_folder, looping, tmp_path, client):
    (tmp_path / "loopguard.toml").write_text(hosts_lead_to(looping))
    # The launcher clears its environment, so these two are handed on, and no base URL is.
    handed_on = {name: f"${name}" for name in ("HTTPS_PROXY", CA_VARIABLE[client])}
    script = f'CLIENT_ENV="{as_lines(OWN_HOST[client][1] | handed_on)}" exec "$@"'
    command = [sys.executable, "-m", "loopguard", "run", "--intercept", "--attempts", "1", "--"]
    command += ["sh", "-c", script, "sh", *launcher(clients_folder, client)]
    env = scratch_env(tmp_path, SSL_CERT_FILE=str(looping.certificates.ca))
    code, output = run_to_end(command, env, tmp_path)
    assert code == 11, output
    assert 4 <= len(looping.calls) <= 7

"""Real third-party agents, run with no network but loopback. Start with `make test-agents`."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.reference import ROOT, reference
from tests.support.tap import Tap

# The upstream name in each client's base URL, as docs/clients.md gives it.
UPSTREAMS = {
    "claude": "anthropic",
    "codex": "openai",
    "gemini": "gemini",
    "opencode": "openai",
    "opencode-anthropic": "anthropic",
    "openai-agents": "openai",
    "pydantic-ai": "openai",
    "langgraph": "openai",
}


@dataclass
class Run:
    code: int
    output: str
    statuses: list  # of every reply that the client got

    @property
    def refusals(self):
        return [status for status in self.statuses if status >= 400]


@dataclass
class MockModel:
    url: str
    log: Path

    @property
    def paid_calls(self):
        """The bodies of all model calls, side calls included."""
        requests = map(json.loads, self.log.read_text().splitlines())
        return [r["body"] for r in requests if r["body"] and "count" not in r["path"]]


@pytest.fixture(params=UPSTREAMS)
def client(request):
    return request.param


@pytest.fixture(scope="session")
def clients_folder():
    reference("clients/run_client.sh")
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "use `make test-agents`"
    return ROOT / os.environ.get("LOOPGUARD_CLIENTS", ".cache/clients")


@pytest.fixture
def mock_model(tmp_path):
    """`mock_model("loop")` greps for ever. `mock_model("obey")` stops at LoopGuard's note."""
    with ExitStack() as stack:

        def start(scenario):
            log = tmp_path / f"{scenario}.jsonl"
            log.touch()
            command = [sys.executable, reference("clients/mock_llm.py"), "--port", "0"]
            command += ["--scenario", scenario, "--log", log]
            server = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            )
            stack.callback(server.kill)
            return MockModel(server.stdout.readline().strip(), log)

        yield start


@pytest.fixture
def launch(launch, provider):
    """The names in the clients' base URLs lead to the scripted model too."""

    def start(*flags, upstream=provider.url, config=""):
        config += "".join(f'[upstreams.{n}]\nurl = "{upstream}"\n' for n in {*UPSTREAMS.values()})
        return launch(*flags, upstream=upstream, config=config)

    return start


@pytest.fixture
def run_client(clients_folder, tmp_path):
    """Runs a client to its end through a proxy. `{base}` in an argument is its base URL."""

    def run(client, proxy, *args, **env):
        output = tmp_path / "client-output.txt"
        with Tap(proxy.url) as tap, output.open("w") as sink:
            base = f"{tap.url}/{UPSTREAMS[client]}"
            command = [reference("clients/run_client.sh"), clients_folder, client, base]
            command += ["Find needle_xyz.", *(arg.replace("{base}", base) for arg in args)]
            env = {"PATH": os.environ["PATH"], "CLIENT_SCRATCH": str(tmp_path / "client"), **env}
            process = subprocess.Popen(
                command, env=env, stdout=sink, stderr=sink, start_new_session=True
            )
            try:
                process.wait(120)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        return Run(process.returncode, output.read_text(), tap.statuses)

    return run

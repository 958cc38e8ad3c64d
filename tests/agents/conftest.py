"""Real third-party agents, run with no network but loopback. Start with `make test-agents`."""

import os
import signal
import socket
import subprocess
from contextlib import suppress
from dataclasses import dataclass

import pytest

from tests.support.reference import ROOT
from tests.support.tap import Tap

RUN_AGENT = ROOT / "tools/agents/run.sh"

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
# These have only the tests in test_every_agent.py.
MORE_UPSTREAMS = {
    "claude-agent-sdk": "anthropic",
    "vercel-ai-anthropic": "anthropic",
    "vercel-ai": "openai",
    "aider": "openai",
    "mini-swe-agent": "openai",
    "smolagents": "openai",
    "browser-use": "openai",
    "crewai": "openai",
    "qwen": "openai",
    "openhands": "openai",
    "cline": "openai",
    "continue": "openai",
    "pi": "openai",
}


@dataclass
class Run:
    code: int
    output: str
    statuses: list  # of every reply that the client got

    @property
    def refusals(self):
        return [status for status in self.statuses if status >= 400]


@pytest.fixture(params=UPSTREAMS)
def client(request):
    return request.param


@pytest.fixture(scope="session")
def clients_folder():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "use `make test-agents`"
    folder = ROOT / os.environ.get("LOOPGUARD_CLIENTS", ".cache/clients")
    assert (folder / "node_modules/.bin").is_dir(), f"no agents are installed in {folder}"
    return folder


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
            base = f"{tap.url}/{(UPSTREAMS | MORE_UPSTREAMS)[client]}"
            command = [RUN_AGENT, clients_folder, client, base]
            command += ["Find needle_xyz.", *(arg.replace("{base}", base) for arg in args)]
            env = {"PATH": os.environ["PATH"], "CLIENT_SCRATCH": str(tmp_path / "client"), **env}
            process = subprocess.Popen(
                command, env=env, stdout=sink, stderr=sink, start_new_session=True
            )
            try:
                process.wait(240)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        return Run(process.returncode, output.read_text(), tap.statuses)

    return run

"""A real model behind a real inference server. Start with `make test-real-model`."""

import os
import re
import signal
import subprocess
from contextlib import suppress

import httpx
import pytest

from tests.support import eventually
from tests.support.reference import ROOT
from tests.support.sockets import free_port


class ModelServer:
    def __init__(self, url, log):
        self.url, self.log = url, log

    def is_ready(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health", trust_env=False).is_success

    def counts(self):
        """(input, output) tokens of each finished call, from the server's own log."""
        log = self.log.read_text()
        # The context at release holds every token but the last one written.
        totals = [int(n) + 1 for n in re.findall(r"stop processing: n_tokens = (\d+)", log)]
        outputs = re.findall(r"(?<!prompt) eval time =.*?/ +(\d+) tokens", log)
        return [(total - int(n), int(n)) for total, n in zip(totals, outputs, strict=False)]


@pytest.fixture(scope="session")
def model_server(tmp_path_factory):
    folder = ROOT / os.environ.get("LOOPGUARD_REAL_MODEL", ".cache/real-model")
    port, log = free_port(), tmp_path_factory.mktemp("model") / "log.txt"
    command = [ROOT / "tools/real_model/serve.sh", folder, str(port)]
    env = {"LLAMA_ARG_THREADS": "1", **os.environ}  # its threads spin on a busy machine
    with log.open("w") as sink:
        process = subprocess.Popen(
            command, env=env, stdout=sink, stderr=sink, start_new_session=True
        )
    server = ModelServer(f"http://127.0.0.1:{port}", log)
    try:
        # The first start installs the server and the model.
        eventually(lambda: process.poll() is not None or server.is_ready(), "the model", 1500)
        assert process.poll() is None, log.read_text()
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

"""Starts the provider and each proxy on loopback, and reads what they use."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.rig import peers
from benchmarks.rig.agents import KEY
from benchmarks.rig.provider import CLAUDE, MODEL

ROOT = Path(__file__).parents[2]
NGINX = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
ADMIN_TOKEN = "made-up-admin-token"


@dataclass
class Running:
    url: str
    process: psutil.Process
    seconds_to_ready: float
    folder: Path
    admin_url: str = ""

    def _family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def cpu_seconds(self) -> float:
        """Sum all threads' CPU time. Linux counts nanoseconds, where psutil has 10 ms ticks."""
        threads = [
            t for p in self._family() for t in Path(f"/proc/{p.pid}/task").glob("*/schedstat")
        ]
        if not threads:
            return sum(sum(process.cpu_times()[:2]) for process in self._family())
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def megabytes(self) -> float:
        return sum(process.memory_info().rss for process in self._family()) / 1e6


_ports_given: set[int] = set()


def _free_port() -> int:
    """Return a port that is free, and not promised to a program that is still starting."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = int(probe.getsockname()[1])
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def _answers(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 60) as probe:
        probe.sendall(b"GET /bill HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n")
        return bool(probe.recv(1))
    return False


@contextlib.contextmanager
def _start(
    command: Sequence[object], files: dict[str, str] | None = None, **env: str
) -> Iterator[Running]:
    """PORT and FOLDER, in the command or a file, stand for a free port and a scratch folder.

    A program that chooses its own port writes it to FOLDER/port.
    """
    with tempfile.TemporaryDirectory() as folder:
        port = _free_port()

        def fill(text: object) -> str:
            return str(text).replace("PORT", str(port)).replace("FOLDER", folder)

        for name, text in (files or {}).items():
            Path(folder, name).write_text(fill(text))
        log = Path(folder, "output")
        env = {"PATH": os.environ["PATH"], "HOME": folder, "PYTHONPATH": str(ROOT)} | env
        began = time.perf_counter()
        with log.open("w") as output:
            process = psutil.Popen(
                list(map(fill, command)), cwd=folder, env=env, stdout=output, stderr=output
            )
        try:
            while not _answers(port):
                if process.poll() is not None or time.perf_counter() - began > 180:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")
                time.sleep(0.01)
                with contextlib.suppress(OSError, ValueError):
                    port = int(Path(folder, "port").read_text())
            yield Running(
                f"http://127.0.0.1:{port}", process, time.perf_counter() - began, Path(folder)
            )
        finally:
            if process.poll() is None:
                process.terminate()
            try:
                process.wait(20)
            except (psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.kill()


Started = contextlib.AbstractContextManager[Running]


def provider() -> Started:
    return _start([sys.executable, "-m", "benchmarks.rig.provider", "PORT"])


def bare(upstream: str) -> Started:
    return _start([sys.executable, "-m", "benchmarks.rig.bare", "PORT", upstream])


@contextlib.contextmanager
def loopguard(upstream: str, *flags: str, checkout: Path = ROOT) -> Iterator[Running]:
    """Serve with a dollar cap, a daily budget, the ledger, every detector and the metrics."""
    admin = _free_port()
    command = [sys.executable, "-m", "loopguard", "serve", "--upstream", upstream, "--port", "PORT"]
    command += ["--admin-port", str(admin), "--database", "FOLDER/ledger.db"]
    command += ["--max-usd", "10000", "--daily-usd", "1000000", *flags]
    with _start(command, LOOPGUARD_ADMIN_TOKEN=ADMIN_TOKEN, PYTHONPATH=str(checkout)) as running:
        running.admin_url = f"http://127.0.0.1:{admin}"
        yield running


def nginx(upstream: str) -> Started:
    scratch = " ".join(
        f"{kind}_temp_path FOLDER;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    config = f"""
        daemon off; master_process off; pid FOLDER/pid;
        events {{ worker_connections 4096; }}
        http {{
            access_log off; client_max_body_size 64m; client_body_buffer_size 8m; {scratch}
            upstream provider {{ server {upstream.removeprefix("http://")}; keepalive 128; }}
            server {{
                listen 127.0.0.1:PORT;
                location / {{
                    proxy_pass http://provider; proxy_http_version 1.1;
                    proxy_set_header connection ""; proxy_buffering off;
                }}
            }}
        }}"""
    return _start([NGINX, "-e", "stderr", "-c", "FOLDER/nginx.conf"], {"nginx.conf": config})


def litellm(upstream: str, rust: bool = False) -> Started:
    """Serve with no database, so with no ledger or budget. `rust` serves only /v1/messages."""
    models = {
        MODEL: {"model": f"openai/{MODEL}", "api_base": upstream + "/v1", "api_key": KEY},
        CLAUDE: {"model": f"anthropic/{CLAUDE}", "api_base": upstream, "api_key": KEY},
    }
    config = {
        "model_list": [{"model_name": name, "litellm_params": m} for name, m in models.items()],
        "general_settings": {"master_key": KEY},
    }
    command = [peers.python("litellm").with_name("litellm"), "--config", "FOLDER/config.yaml"]
    command += ["--host", "127.0.0.1", "--port", "PORT"]
    bundled = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
    env = {f"LITELLM_LOCAL_{name}": "True" for name in bundled.split()}  # so nothing is fetched
    env |= {"LITELLM_TELEMETRY_DISABLED": "true", "LITELLM_LOG": "ERROR"}
    env |= {"LITELLM_RUST_FIRST": str(rust).lower(), "RUST_LOG": "error"}
    return _start(command, {"config.yaml": json.dumps(config)}, **env)


def tensorzero(upstream: str) -> Started:
    """Serve with no storage, so with no ledger or budget."""
    config = f"""
        [gateway]
        disable_pseudonymous_usage_analytics = true
        observability.enabled = false

        [models.bench]
        routing = ["scripted"]

        [models.bench.providers.scripted]
        type = "openai"
        model_name = "{MODEL}"
        api_base = "{upstream}/v1"
        api_key_location = "none"
        """
    command = [peers.python("tensorzero"), Path(__file__).with_name("tensorzero_gateway.py")]
    command += ["FOLDER/tensorzero.toml", "FOLDER/port"]
    quiet = {"TENSORZERO_DISABLE_PSEUDONYMOUS_USAGE_ANALYTICS": "1", "RUST_LOG": "error"}
    return _start(command, {"tensorzero.toml": config}, **quiet)

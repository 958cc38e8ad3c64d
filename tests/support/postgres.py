"""A real Postgres: the server in TEST_POSTGRES_URL, or else a scratch cluster of our own.

    with fresh_database() as url: ...

For the fixtures, import `postgres_url` or `database_url` into a conftest.py.
"""

import atexit
import contextlib
import functools
import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import psutil
import psycopg
import pytest
from sqlalchemy import make_url

from .sockets import reserved_port

TOOLS = Path(__file__).parents[2] / ".cache/tools/bin"


def program(name, *folders):
    """The path of an outside program. Without it a test is skipped, or in CI fails."""
    places = [*map(str, folders), os.environ.get("PATH", ""), str(TOOLS)]
    if found := shutil.which(name, path=os.pathsep.join(places)):
        return found
    missing = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return missing(f"{name} is not installed")


class Cluster:
    """A server on loopback that a test may stop and start. Use it as a context manager."""

    def __init__(self, fsync=False):
        self._fsync = "on" if fsync else "off"  # tests end the server, but never the machine
        # Debian keeps the server's programs off PATH.
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._programs = Path(program("initdb", *debian)).resolve().parent
        self._folder = Path(tempfile.mkdtemp(prefix="loopguard-postgres-"))
        self._options = {"cwd": self._folder, "stdin": subprocess.DEVNULL}
        if os.geteuid() == 0:  # Postgres will not run as root
            shutil.chown(self._folder, "nobody")
            self._options["user"] = "nobody"
        self._port = reserved_port()
        self._process = None
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}/postgres"

    def __enter__(self):
        command = [self._programs / "initdb", "-D", "data", "-U", "postgres", "-A", "trust"]
        command += ["-E", "UTF8", "--no-locale", "--no-sync"]
        done = subprocess.run(command, capture_output=True, text=True, **self._options)
        assert done.returncode == 0, done.stderr
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder, ignore_errors=True)

    def start(self):
        command = [self._programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-k", ""]
        command += ["-c", f"fsync={self._fsync}"]
        log = self._folder / "log.txt"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [*command, "-p", str(self._port)], stdout=output, stderr=output, **self._options
            )
        deadline = time.monotonic() + 60
        while True:
            with contextlib.suppress(psycopg.OperationalError):
                return psycopg.connect(self.url).close()
            assert self._process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)

    @contextlib.contextmanager
    def frozen(self):
        """It neither answers nor fails."""
        server = psutil.Process(self._process.pid)
        server.suspend()
        family = [server, *server.children()]
        try:
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.resume()

    def stop(self):
        """End it without a checkpoint, as a crash would."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()


@functools.cache
def server_url():
    if given := os.environ.get("TEST_POSTGRES_URL"):
        return given
    cluster = Cluster().__enter__()
    atexit.register(cluster.__exit__)
    return cluster.url


@contextlib.contextmanager
def fresh_database():
    """The URL of a new, empty database, which is dropped afterwards."""
    name = "loopguard_test_" + uuid.uuid4().hex
    with psycopg.connect(server_url(), autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        try:
            yield make_url(server_url()).set(database=name).render_as_string(hide_password=False)
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def postgres_url():
    with fresh_database() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """An empty database of each kind in turn."""
    if request.param == "sqlite":
        return str(tmp_path / "ledger.db")
    return request.getfixturevalue("postgres_url")

"""Runs the real `loopguard serve` in a scratch folder, pointed at loopback only."""

import re
import signal
import threading
import time
import tomllib
from urllib.parse import urlsplit

import httpx

from . import forking
from .script import MODEL, PRICES

ADMIN_TOKEN = "made-up-admin-token"


def price_table(model=MODEL, prices=PRICES):
    """TOML that prices `model` as the scripted provider does. More keys may follow it."""
    return f'\n[prices."{model}"]\n' + "".join(f"{k} = {v}\n" for k, v in prices.items())


def eventually(probe, what="the condition", seconds=30):
    """Poll until `probe` returns something true, and return that."""
    deadline, pause = time.monotonic() + seconds, 0.01
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.2, 0.1)
    return value


def scratch_env(folder, **extra):
    """An environment with none of the developer's keys, proxies or settings."""
    home = folder / "home"
    home.mkdir(parents=True, exist_ok=True)
    env = {**forking.base_env(), "HOME": str(home), **extra}
    return {name: value for name, value in env.items() if value is not None}


def loopguard(*args, folder, env=None, input=None, cold=False):
    """Run one `loopguard` command to its end. `input` is text for its standard input."""
    env = scratch_env(folder, **(env or {}))
    return forking.run(["-m", "loopguard", *args], cwd=folder, env=env, input=input, cold=cold)


def status_line(run):
    """What `run()` prints once the server answers it, which the status line gives one second."""
    return eventually(lambda: "offline" not in (text := run().stdout) and text, "a status line")


def require_loopback(url):
    assert urlsplit(url).hostname == "127.0.0.1", f"tests may only reach loopback, not {url}"


class Proxy:
    """Use as a context manager. `config` is TOML, to which the test prices are added.

    With `config=None` there is no config file, and with `database=False` no --database.
    `stretched` names fixed time limits, such as "guard.hangup._STREAM_GRACE_SECONDS", that the
    test has to act within. They are made 30 times as long, so that a stall cannot use them up.
    `shortened` names limits that the test has to wait out. They are made a tenth as long.
    `now` is a Unix time at which its clock starts, and that of the commands run by `cli`.
    `cold` starts a fresh interpreter, which is slow, in place of a fork (see forking.py).
    """

    def __init__(
        self, folder, upstream, *flags, config="", env=None, database=None,
        stretched=(), shortened=(), now=None, cold=False,
    ):  # fmt: skip
        self.folder, self.upstream, self.flags, self.config = folder, upstream, flags, config
        self.env = {"LOOPGUARD_ADMIN_TOKEN": ADMIN_TOKEN, **(env or {})}
        self.database = folder / "ledger.db" if database is None else database
        self.scaled = dict.fromkeys(stretched, 30) | dict.fromkeys(shortened, 0.1)
        self.clock_shift = now and now - time.time()
        self.cold, self.process = cold, None
        self._log = folder / "output.txt"
        self._clients = {}

    @property
    def http(self):
        """A client per thread: a shared httpx pool can close a socket that another thread took."""
        if (thread := threading.get_ident()) not in self._clients:
            limits = httpx.Limits(max_connections=None, keepalive_expiry=1)
            options = {"timeout": 60, "trust_env": False, "verify": False, "limits": limits}
            self._clients[thread] = httpx.Client(**options)
        return self._clients[thread]

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        for client in self._clients.values():
            client.close()

    def start(self):
        require_loopback(self.upstream)
        # --upstream leaves the built-in names alone. Should a test use one, it stays on loopback.
        env = scratch_env(self.folder, **{"HTTPS_PROXY": self.upstream, **self.env})
        command = [*self._program(), "serve", "--upstream", self.upstream]
        command += ["--port", "0", "--admin-port", "0", *self._database_flag(), *self.flags]
        if self.config is not None:
            for upstream in tomllib.loads(self.config).get("upstreams", {}).values():
                require_loopback(upstream["url"])
            (self.folder / "loopguard.toml").write_text(self.config + price_table())
            command += ["--config", "loopguard.toml"]
        with self._log.open("ab") as log:
            before = len(self.output)
            self.process = forking.start(
                command, cwd=self.folder, env=env, stdout=log, stderr=log, cold=self.cold
            )
        try:
            self.url = eventually(lambda: self._announced("Agents", before), "start-up", 60)
            self.admin_url = eventually(lambda: self._announced("People", before), "start-up")
        except BaseException:
            self.kill()
            raise
        return self

    def _program(self):
        lines = []
        if shift := self.clock_shift:
            lines.append(f"import time; time.time = lambda real=time.time: real() + {shift}")
        for name, factor in self.scaled.items():
            module, limit = name.rsplit(".", 1)
            lines.append(f"import loopguard.{module} as m; m.{limit} *= {factor}")
        if not lines:
            return ["-m", "loopguard"]
        return ["-c", "\n".join([*lines, "import loopguard.__main__"])]

    def _announced(self, label, start):
        assert self.process.poll() is None, f"loopguard serve ended:\n{self.output}"
        pattern = rf"^\s*{label}.*?(https?://127\.0\.0\.1:\d+).*\n"
        found = re.search(pattern, self.output[start:], re.MULTILINE)
        return found and found[1]

    def _database_flag(self):
        return ["--database", str(self.database)] if self.database else []

    def terminate(self):
        """Send SIGTERM, without waiting."""
        self.process.send_signal(signal.SIGTERM)

    def stop(self):
        self.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self, kill=False):
        """Start again on the same database, with `config` and `flags` as they are now."""
        self.kill() if kill else self.stop()
        return self.start()

    @property
    def output(self):
        """All that it has printed, on both streams, over all its starts."""
        return self._log.read_text(errors="replace")

    def admin(self, method, path, **options):
        headers = {"authorization": f"Bearer {ADMIN_TOKEN}"}
        return self.http.request(method, self.admin_url + path, headers=headers, **options)

    def session(self, id):
        response = self.admin("GET", f"/api/sessions/{id}")
        assert response.status_code == 200, response.text
        return response.json()

    def settled(self, id):
        """The session, once no call of it is in flight or holds any money."""

        def at_rest():
            session = self.session(id)
            return session["in_flight"] == session["held_usd"] == 0

        eventually(at_rest, "holds to be settled")
        return self.session(id)

    def cli(self, *args, **options):
        """Run a command such as `sessions` or `resume` on this proxy's database."""
        env = scratch_env(self.folder, **options.pop("env", self.env) or {})
        command = [*self._program(), *args, *self._database_flag()]
        return forking.run(command, cwd=self.folder, env=env, **options)

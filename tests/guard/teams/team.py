"""What the tests of teams share: keys, budgets, load, a webhook and a clock."""

import asyncio
import contextlib
import functools
import io
import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import pytest
import typer.main

from loopguard.cli import app
from loopguard.store import keys
from loopguard.store.database import Database
from tests.support import CHAT, Agent, Proxy, Reply, Usage, at_once, eventually, new_id, price_table
from tests.support.postgres import fresh_database

_CLOCK = """
import pathlib, time
_real, _file = time.time, pathlib.Path(__file__).with_name("now")
time.time = lambda: float(_file.read_text() or _real())
"""


def budget(name, **fields):
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in {"name": name, **fields}.items())
    return "[[budgets]]\n" + "".join(lines)


def far_from_midnight():
    """A setting that puts the proxy in a zone where it is about noon, so that its day lasts."""
    return f'timezone = "Etc/GMT{datetime.now(UTC).hour - 12:+d}"\n'


@contextlib.contextmanager
def two_replicas(provider, tmp_path_factory, **options):
    """Two proxies that start together on an empty Postgres."""
    with fresh_database() as url, contextlib.ExitStack() as stack:

        def start(folder):
            return stack.enter_context(Proxy(folder, provider.url, database=url, **options))

        folders = [tmp_path_factory.mktemp("replica") for _ in range(2)]
        yield at_once([functools.partial(start, folder) for folder in folders])


def new_key(proxy, team, name="", expires_at=0):
    database = Database(str(proxy.database))
    with contextlib.closing(database), database.write() as connection:
        return keys.add(connection, team, name, expires_at)[1]


@functools.cache
def _command_line():
    return typer.main.get_command(app)  # which takes longer than most commands


def command(proxy, *words):
    """Run a command in this process, which is quicker. An error is raised as it is."""
    empty = proxy.folder / "empty.toml"
    empty.touch()
    words = [*map(str, words), "--database", str(proxy.database), "--config", str(empty)]
    with contextlib.redirect_stdout(io.StringIO()) as output, pytest.raises(SystemExit) as ended:
        _command_line()(words)
    assert ended.value.code == 0, output.getvalue()
    return output.getvalue()


def standing(proxy, name):
    """A budget, as the admin API has it."""
    return next((b for b in proxy.admin("GET", "/api/budgets").json() if b["name"] == name), None)


def settled(proxy, name):
    eventually(lambda: standing(proxy, name)["held_tokens"] == 0, "holds to be settled", 60)
    return standing(proxy, name)


def costing(cents, **reply):
    """A reply of this price, in threes of a cent. A request must allow 667 tokens for each cent."""
    return Reply("Done.", usage=Usage(output=cents * 2_000 // 3), **reply)


def spend(proxy, provider, cents, **agent):
    provider.always(costing(cents))
    return Agent(proxy, CHAT, limit=cents * 2_000 // 3, **agent).ask()


def edit_config(proxy, text, awaited="Reloaded"):
    before = len(proxy.output)
    draft = proxy.folder / "draft.toml"
    draft.write_text(text and text + price_table())
    draft.replace(proxy.folder / "loopguard.toml")
    eventually(lambda: awaited in proxy.output[before:], f"{awaited!r} in the output")
    return proxy.output[before:]


def flood(proxies, key, calls, limit):
    """Make the calls at once, each in a new session. Gives their statuses, 0 for a broken one."""
    body = Agent(proxies[0], CHAT, limit=limit).body()

    async def call(http, url):
        headers = CHAT.headers(key) | {"x-loopguard-session": new_id()}
        try:
            while True:
                async with http.post(url + "/v1/chat/completions", json=body, headers=headers) as r:
                    await r.read()
                    if r.headers.get("x-loopguard-reason") != "busy":
                        return r.status
        except aiohttp.ClientError:
            return 0

    async def run():
        urls = [proxies[n % len(proxies)].url for n in range(calls)]
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
            return await asyncio.gather(*(call(http, url) for url in urls))

    return asyncio.run(run())


class Clock:
    """The time of day of a proxy that is started with `env`. It stands still once it is set."""

    def __init__(self, folder):
        (folder / "sitecustomize.py").write_text(_CLOCK)
        self._file, self.env = folder / "now", {"PYTHONPATH": str(folder)}
        self.set(None)

    def set(self, moment):
        draft = self._file.with_name("draft")
        draft.write_text(str(datetime.fromisoformat(moment).timestamp()) if moment else "")
        draft.replace(self._file)


class Webhook(ThreadingHTTPServer):
    """Answers the messages that mention `about` with `statuses` first, and all else with 200."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Receiver)
        self.url = f"http://127.0.0.1:{self.server_port}/secret-path"
        self.about, self.statuses, self.attempts = "", [], []
        self.answering = threading.Event()
        self.answering.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def delivered(self, **fields):
        messages = (json.loads(body) for status, _, body in self.attempts if status == 200)
        return [message for message in messages if fields.items() <= message.items()]


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        scripted = self.server.statuses and self.server.about.encode() in body
        status = self.server.statuses.pop(0) if scripted else 200
        self.server.attempts.append((status, self.headers, body))
        self.server.answering.wait(30)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass

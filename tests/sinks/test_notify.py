"""Notices through Apprise, to a receiver on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from loopguard.sinks.notify import compose
from tests.support import CHAT, Agent, Call, Reply, Usage, busy, eventually, loopguard

PAGE = "https://guard.example.com"


class Receiver(ThreadingHTTPServer):
    """Takes Apprise's json:// notices, and fails those for the paths in `failing`."""

    def __init__(self):
        self.notices, self.failing, self.failures = [], set(), 0
        super().__init__(("127.0.0.1", 0), Handler)

    def url(self, path="secret-path"):
        return f"json://127.0.0.1:{self.server_port}/{path}"

    def got(self, words, path="secret-path"):
        return [n for n in self.notices if n["path"] == path and words in n["title"] + n["message"]]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        notice = json.loads(self.rfile.read(int(self.headers["content-length"])))
        fails = self.path[1:] in self.server.failing
        if fails:
            self.server.failures += 1
        else:
            self.server.notices.append(notice | {"path": self.path[1:]})
        self.send_response(500 if fails else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def alert(event, text="It stopped.", session="a:b"):
    return {"event": event, "text": text, "session": session}


def test_an_agents_text_pings_nobody_and_links_nowhere():
    text = "bash(<!channel> <@U1> @everyone [docs](http://x) <b>\x1b\n)"
    body = compose([alert("approval_pending", text)], PAGE).body
    assert not any(sign in body for sign in ("<", "@everyone", "@U1", "](", "\x1b"))
    assert body.splitlines()[1:] == [f"{PAGE}/#/sessions/a%3Ab"]


def test_a_storm_is_one_short_notice_with_approvals_first():
    alerts = [alert("session_stopped", "@" * 3000)] * 300 + [alert("approval_pending", "Approve.")]
    notice = compose(alerts, PAGE)
    assert notice.title == "LoopGuard: 301 alerts"
    assert notice.body.splitlines()[0] == "Calls wait for approval: 1, sessions stopped: 300"
    assert notice.body.splitlines()[1].startswith("Approve.")
    assert len(notice.title + notice.body) < 2000


def test_approvals_caps_and_budgets_reach_people(launch, provider, receiver):
    rule = '[[approvals]]\nmatch = "push"\ntimeout = 0.1\n'
    config = f'public_url = "{PAGE}"\n[alerts]\nnotify = ["{receiver.url()}"]\n{rule}'
    proxy = launch("--max-usd", "1", "--daily-usd", "1.05", config=config)
    agent = Agent(proxy, CHAT)
    provider.script(Reply(calls=[Call("bash", {"command": "git push"})]))
    agent.ask()
    [notice] = eventually(lambda: receiver.got("loopguard approve"))
    assert f"{PAGE}/#/sessions/{agent.session}" in notice["message"]

    provider.script(Reply("Done.", usage=Usage(output=57_000)), busy)
    agent.say("More.").ask()
    agent.say("And more.").ask()
    eventually(lambda: receiver.got("daily") and receiver.got("of $1.00"))
    assert "secret-path" not in proxy.output


def test_a_failing_channel_is_retried_alone_after_a_crash_as_one_notice(launch, provider, receiver):
    receiver.failing.add("flaky")
    urls = json.dumps([receiver.url("flaky"), receiver.url("sound")])
    proxy = launch("--max-turns", "1", config=f"[alerts]\nnotify = {urls}\n")
    provider.always(busy)
    sessions = {Agent(proxy, CHAT).ask().session for _ in range(4)}

    def told(path):
        return [len(receiver.got(session, path)) for session in sessions]

    eventually(lambda: all(told("sound")) and "is tried again" in proxy.output)
    proxy.restart(kill=True)
    receiver.failing.clear()
    eventually(lambda: all(told("flaky")), seconds=60)
    assert told("sound") == told("flaky") == [1] * 4
    assert len(receiver.got("", "flaky")) < 4


def test_a_reload_with_an_unusable_url_is_refused(launch, receiver):
    proxy = launch(config=f'[alerts]\nnotify = ["{receiver.url()}"]\n')
    (proxy.folder / "loopguard.toml").write_text('[alerts]\nnotify = ["nosuch://secret"]\n')
    eventually(lambda: "the old one stays in force. alerts.notify: number 1" in proxy.output)


def test_config_check_sends_a_test_and_shows_no_secret(tmp_path, receiver):
    def check(urls, *flags):
        (tmp_path / "loopguard.toml").write_text(f"[alerts]\nnotify = {json.dumps(urls)}\n")
        done = loopguard("config", "check", *flags, folder=tmp_path)
        assert "secret" not in done.stdout + done.stderr
        return done

    assert check([receiver.url()]).returncode == 0 and not receiver.notices
    receiver.failing.add("secret-too")
    done = check([receiver.url(), receiver.url("secret-too")], "--send-test")
    assert done.returncode == 1 and len(receiver.got("test")) == 1
    assert "number 1, nosuch://..." in check(["nosuch://secret"]).stderr

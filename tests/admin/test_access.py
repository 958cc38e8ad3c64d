"""Who may use the admin port."""

import hmac
import time

import pytest

from loopguard.admin import tokens
from tests.support import ADMIN_TOKEN, CHAT, Agent

SIGNED_IN = {"authorization": f"Bearer {ADMIN_TOKEN}"}


@pytest.mark.parametrize(
    "route",
    [
        "GET /api/overview",
        "GET /api/spend",
        "GET /api/budgets",
        "GET /api/approvals",
        "GET /api/approvals/x",
        "GET /api/sessions/x/timeline",
        "GET /%61pi/sessions",
        "POST /api/sign-in",
        "POST /api/sessions/x/resume",
        "POST /api/approvals/x/approve",
        "POST /api/budgets/x/grant",
    ],
)
def test_every_route_needs_the_token(proxy, route):
    method, path = route.split()
    for given in (b"", b"Bearer ", b"Bearer 99999999999.00", "Bearer é²".encode()):
        headers = {"authorization": given.strip()}
        assert (
            proxy.http.request(method, proxy.admin_url + path, headers=headers).status_code == 401
        )


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://elsewhere.test"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"host": "rebound.test", "origin": "http://rebound.test"},
        {"host": "127.0.0.1.rebound.test"},
    ],
)
def test_another_page_cannot_drive_the_port_even_with_the_token(proxy, headers):
    session = Agent(proxy, CHAT).ask().session
    url = f"{proxy.admin_url}/api/sessions/{session}/stop"
    response = proxy.http.post(url, headers=SIGNED_IN | headers)
    assert response.status_code == 403
    assert "access-control-allow-origin" not in response.headers
    assert proxy.session(session)["state"] == "active"


def test_metrics_need_a_token_only_if_one_is_set_and_it_opens_nothing_else(proxy, launch):
    def status(server, path, token):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        return server.http.get(server.admin_url + path, headers=headers).status_code

    assert status(proxy, "/metrics", "") == 200
    closed = launch(env={"LOOPGUARD_METRICS_TOKEN": "scraper"})
    viewer = {"name": "vi", "role": "viewer", "team": "red"}
    users = closed.admin("POST", "/api/users", json=viewer).json()["token"]
    given = ("", "wrong", users, "scraper", ADMIN_TOKEN)
    assert [status(closed, "/metrics", token) for token in given] == [401, 401, 401, 200, 200]
    assert status(closed, "/api/me", "scraper") == 401


def test_the_page_cannot_be_framed_and_serves_only_its_own_files(proxy):
    policy = proxy.http.get(proxy.admin_url).headers["content-security-policy"]
    assert "frame-ancestors 'none'" in policy and "unsafe" not in policy
    for name in ("..%2Ftokens.py", "missing.js"):
        assert proxy.http.get(f"{proxy.admin_url}/static/{name}").status_code == 404


def test_a_link_only_signs_in_and_a_page_token_cannot_renew_itself():
    link, page = tokens.for_link("secret"), tokens.for_page("secret")
    uses = [tokens.accepts("secret", t, signing_in=s) for t in (link, page) for s in (True, False)]
    assert uses == [True, False, False, True]
    assert not tokens.accepts("changed", page, signing_in=False)


def test_signed_tokens_expire_and_cannot_be_extended(monkeypatch):
    link, page, now = tokens.for_link("secret"), tokens.for_page("secret"), time.time()
    assert not tokens.accepts("secret", "9" + page[1:], signing_in=False)
    monkeypatch.setattr(time, "time", lambda: now + 3601)
    assert not tokens.accepts("secret", link, signing_in=True)
    assert tokens.accepts("secret", page, signing_in=False)
    monkeypatch.setattr(time, "time", lambda: now + 31 * 86400)
    assert not tokens.accepts("secret", page, signing_in=False)


def test_on_the_agents_port_a_session_is_open_unless_it_was_made_with_a_key(proxy):
    def turns_seen(session, **headers):
        return proxy.http.get(f"{proxy.url}/s/{session}/loopguard", headers=headers).json()["turns"]

    key = proxy.admin("POST", "/api/keys", json={"team": "red"}).json()["key"]
    keyless, keyed = (Agent(proxy, CHAT, **options).ask().session for options in ({}, {"key": key}))
    assert (turns_seen(keyless), turns_seen(keyed)) == (1, 0)
    assert turns_seen(keyed, authorization=f"Bearer {key}") == 1


def test_a_browser_token_from_before_sign_out_existed_is_still_accepted():
    until = str(int(time.time()) + 60)
    signature = hmac.digest(b"page secret", until.encode(), "sha256")[:16].hex()
    assert tokens.accepts("secret", f"{until}.{signature}", signing_in=False)

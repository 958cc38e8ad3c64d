"""The admin port's health checks and session API."""

import os
import re

import pytest

from tests.support import ADMIN_TOKEN, CHAT, Agent, eventually, forking
from tests.support.proxy import scratch_env


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_health_checks_need_no_token(proxy, path):
    assert proxy.http.get(proxy.admin_url + path).status_code == 200


@pytest.mark.parametrize("headers", [{}, {"authorization": "Bearer wrong"}])
def test_sessions_need_the_token(proxy, headers):
    session = Agent(proxy, CHAT).ask().session
    for path in ("/api/sessions", f"/api/sessions/{session}"):
        response = proxy.http.get(proxy.admin_url + path, headers=headers)
        assert response.status_code == 401
        assert session not in response.text


def test_a_token_is_made_and_shown_if_none_is_set(launch):
    proxy = launch(env={"LOOPGUARD_ADMIN_TOKEN": None})

    def opens(token):
        headers = {"authorization": f"Bearer {token}"}
        return proxy.http.get(f"{proxy.admin_url}/api/sessions", headers=headers).is_success

    eventually(lambda: any(map(opens, re.findall(r"[\w-]{16,}", proxy.output))), "the token")
    assert not opens(ADMIN_TOKEN)


@pytest.mark.parametrize("token", [None, ADMIN_TOKEN])
def test_a_hidden_token_stays_out_of_the_log_and_status_signs_in(launch, token):
    proxy = launch("--hide-token", env={"LOOPGUARD_ADMIN_TOKEN": token})
    eventually(lambda: "Ledger" in proxy.output, "the whole banner")
    assert "token=" not in proxy.output.lower() and "loopguard status" in proxy.output

    command, env = ["-m", "loopguard", "status"], scratch_env(proxy.folder)
    reading_end, writing_end = os.openpty()
    with open(reading_end) as screen, open(writing_end, "w") as terminal:
        status = forking.start(command, cwd=proxy.folder, env=env, stdout=terminal)
        assert status.wait(60) == 0
        page = next(line for line in screen if line.startswith("Page"))
    link_token = page.partition("#token=")[2].strip()
    headers = {"authorization": f"Bearer {link_token}"}
    assert proxy.http.post(f"{proxy.admin_url}/api/sign-in", headers=headers).is_success


def test_start_up_names_the_budgets_that_are_in_the_ledger(launch):
    proxy = launch()
    proxy.admin("PUT", "/api/budgets/everyone", json={"max_usd": 5}).raise_for_status()
    proxy.restart()
    eventually(lambda: "Budgets: everyone." in proxy.output)


def test_an_unknown_session_is_404(proxy):
    assert proxy.admin("GET", "/api/sessions/never-seen").status_code == 404


def test_paging_lists_every_session_once(launch):
    proxy = launch()
    made = [Agent(proxy, CHAT).ask().session for _ in range(120)]
    listed, query = [], {}
    for _ in made:
        page = proxy.admin("GET", "/api/sessions", params=query).json()
        listed += [session["id"] for session in page["sessions"]]
        if page["next"] is None:
            break
        query = {"cursor": page["next"]}
    assert sorted(listed) == sorted(made)


def test_the_agents_port_has_no_admin_routes(proxy, provider):
    session = Agent(proxy, CHAT).ask().session
    headers = {"authorization": f"Bearer {ADMIN_TOKEN}"}
    for method, path in (
        ("GET", f"/api/sessions/{session}"),
        ("POST", f"/api/sessions/{session}/resume"),
    ):
        assert proxy.http.request(method, proxy.url + path, headers=headers).status_code == 404

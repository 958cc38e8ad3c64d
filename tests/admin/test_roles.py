"""Every admin route, as every role, as another team's user, and as nobody."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from loopguard.admin.routes import ROUTES
from tests.guard.teams.team import budget
from tests.policy.approvals.desk import REMOVE, RULES, held
from tests.support import ADMIN_TOKEN, CHAT, Agent, Provider, Proxy, Reply, price_table, stuck
from tests.support.postgres import fresh_database

ROLES = ("viewer", "approver", "admin")
# The least role, what to send, and what another team's admin gets. All of it is about `red`.
EXPECTED = {
    "GET /api/me": ("viewer", {}, 200),
    "GET /api/overview": ("viewer", {}, 200),
    "GET /api/spend": ("viewer", {}, 200),
    "GET /api/report": ("viewer", {"by": "team,person,key,model,session,tag:p"}, 200),
    "GET /api/report/loops": ("viewer", {}, 200),
    "GET /api/facets": ("viewer", {}, 200),
    "GET /api/sessions": ("viewer", {}, 200),
    "GET /api/sessions/{id}": ("viewer", {}, 404),
    "GET /api/sessions/{id}/timeline": ("viewer", {}, 404),
    "GET /api/budgets": ("viewer", {}, 200),
    "GET /api/approvals": ("viewer", {}, 200),
    "GET /api/approvals/{id}": ("viewer", {}, 404),
    "GET /api/keys": ("viewer", {}, 200),
    "GET /api/teams": ("viewer", {}, 200),
    "GET /api/users": ("admin", {}, 200),
    "GET /api/audit": ("admin", {}, 200),
    "POST /api/approvals/{id}/approve": ("approver", {}, 404),
    "POST /api/approvals/{id}/deny": ("approver", {}, 404),
    "POST /api/sessions/{id}/revoke-passes": ("approver", {}, 404),
    "POST /api/sessions/{id}/pause": ("admin", {}, 404),
    "POST /api/sessions/{id}/resume": ("admin", {}, 404),
    "POST /api/sessions/{id}/stop": ("admin", {}, 404),
    "POST /api/sessions/{id}/steer": ("admin", {"text": "Go on."}, 404),
    "POST /api/sessions/{id}/rename": ("admin", {"title": "T"}, 404),
    "POST /api/sessions/{id}/adjust": ("admin", {"usd": 1, "reason": "R"}, 404),
    "DELETE /api/sessions/{id}": ("admin", {}, 404),
    "POST /api/estimates/write-off": ("admin", {"since": "1h", "reason": "R"}, 403),
    "POST /api/budgets/{name:path}/grant": ("admin", {"usd": 1}, 404),
    "PUT /api/budgets/{name:path}": ("admin", {"team": "red", "max_usd": 9}, 403),
    "DELETE /api/budgets/{name:path}": ("admin", {}, 404),
    "POST /api/keys": ("admin", {"team": "red"}, 403),
    "PATCH /api/keys/{id}": ("admin", {"rpm": 5}, 404),
    "POST /api/keys/{id}/rotate": ("admin", {}, 404),
    "DELETE /api/keys/{id}": ("admin", {}, 404),
    "PUT /api/teams/{name:path}": ("admin", {"rpm": 500}, 403),
    "POST /api/users": ("admin", {"name": "new", "role": "admin", "team": "red"}, 403),
    "DELETE /api/users/{name:path}": ("admin", {}, 404),
}
NAMES = [f"{route.method} {route.path}" for route in ROUTES]


def ask(proxy, token, method, path, data=None, **headers):
    headers |= {"authorization": f"Bearer {token}"} if token else {}
    sent = {"params" if method == "GET" else "json": data}
    return proxy.http.request(method, proxy.admin_url + path, headers=headers, **sent)


def made(proxy, method, path, **body):
    return proxy.admin(method, path, json=body).raise_for_status().json()


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def site(request, tmp_path_factory):
    yield from new_site(request.param, tmp_path_factory)


@pytest.fixture(params=["sqlite", "postgres"])
def own_site(request, tmp_path_factory):
    """For a test that takes it apart."""
    yield from new_site(request.param, tmp_path_factory)


def new_site(kind, tmp_path_factory):
    """Team red has some of everything, and each of its names has `crimson` or `red` in it."""
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor())
        provider = stack.enter_context(Provider())
        url = stack.enter_context(fresh_database()) if kind == "postgres" else None
        config = RULES.replace('"pause"', '"reply"') + price_table("crimson-model")
        config += budget("crimson-file", team="red", max_usd=99) + budget("all", max_usd=999)
        folder = tmp_path_factory.mktemp("roles")
        proxy = stack.enter_context(Proxy(folder, provider.url, config=config, database=url))
        key = made(proxy, "POST", "/api/keys", team="red", name="crimson-ann", max_usd=50)
        blue = made(proxy, "POST", "/api/keys", team="blue", name="bo")
        made(proxy, "PUT", "/api/budgets/crimson-each", team="red", per="key", max_usd=50)
        made(proxy, "PUT", "/api/budgets/crimson-budget", team="red", max_usd=50)
        made(proxy, "PUT", "/api/teams/red", rpm=1000)
        made(proxy, "POST", "/api/users", name="crimson-user", role="viewer", team="red")
        users = {role: {"role": role} for role in ROLES}
        users |= {team: {"role": "admin", "team": team.title()} for team in ("red", "blue")}
        tokens = {
            n: made(proxy, "POST", "/api/users", name=n, **u)["token"] for n, u in users.items()
        }
        tags = {"x-loopguard-tags": "p=crimson-tag"}
        red = {"key": key["key"], "model": "crimson-model", "headers": tags}
        provider.always(stuck)
        Agent(proxy, CHAT, session="crimson-loop", **red).run()
        Agent(proxy, CHAT, session="azure", key=blue["key"]).ask()
        provider.always(Reply(calls=[REMOVE]))
        pool.submit(Agent(proxy, CHAT, session="crimson-asks", **red).ask)
        targets = {
            "sessions": "crimson-loop",
            "approvals": held(proxy, "crimson-asks")["id"],
            "budgets": "crimson-budget",
            "keys": key["id"],
            "teams": "red",
            "users": "crimson-user",
        }
        yield SimpleNamespace(proxy=proxy, tokens=tokens, targets=targets, secrets=[key["key"]])


def send(site, token, name, **more):
    method, path = name.split()
    target = site.targets.get(path.split("/")[2], "")
    path = path.replace("{id}", target).replace("{name:path}", target)
    return ask(site.proxy, token, method, path, EXPECTED[name][1] | more)


def test_every_route_is_listed():
    assert sorted(NAMES) == sorted(EXPECTED)


def test_nobody_and_the_lower_roles_are_refused(site):
    for name in NAMES:
        for token in ("", "lgu_made-up", *site.secrets):
            assert send(site, token, name).status_code == 401, name
        for role in ROLES[: ROLES.index(EXPECTED[name][0])]:
            assert send(site, site.tokens[role], name).status_code == 403, (name, role)


def test_another_teams_admin_sees_and_changes_nothing(site):
    before = site.proxy.admin("GET", "/api/audit").json()
    for name in NAMES:
        for more in ({}, {"format": "csv"})[: 1 + ("report" in name)]:
            reply = send(site, site.tokens["blue"], name, **more)
            assert reply.status_code == EXPECTED[name][2], (name, reply.text)
            if reply.is_success:
                for word in ("crimson", '"red"', "\nred,", site.targets["keys"]):
                    assert word not in reply.text, name
    assert site.proxy.admin("GET", "/api/audit").json() == before


def test_a_teams_figures_are_its_own(site):
    def get(who, path):
        return ask(site.proxy, site.tokens[who], "GET", path).raise_for_status().json()

    usd = site.proxy.session("azure")["usd"]
    assert get("blue", "/api/spend")["usd"] == usd < get("viewer", "/api/spend")["usd"]
    assert [(row["team"], row["usd"]) for row in get("blue", "/api/report")] == [("blue", usd)]
    counts = ("running_count", "approval_count", "attention_count")
    assert [get("blue", "/api/overview")[count] for count in counts] == [1, 0, 0]
    assert get("red", "/api/overview")["approval_count"] == 1
    assert get("red", "/api/report/loops") and not get("blue", "/api/report/loops")
    assert not get("blue", "/api/budgets")
    for path, body in (("/api/keys", {}), ("/api/users", {"name": "b2", "role": "admin"})):
        assert ask(site.proxy, site.tokens["blue"], "POST", path, body).json()["team"] == "blue"


def test_a_teams_admin_cannot_lift_a_shared_budget_of_the_config_file(site):
    def status(who, path, **body):
        return ask(site.proxy, site.tokens[who], "POST", f"/api/{path}", body).status_code

    grant, adjust = "budgets/crimson-file/grant", "sessions/crimson-loop/adjust"
    refund = {"usd": -0.000001, "reason": "R"}
    assert [status(who, grant, usd=1) for who in ("red", "admin")] == [403, 200]
    assert [status(who, adjust, **refund) for who in ("red", "admin")] == [403, 200]
    assert status("red", "budgets/crimson-each/crimson-ann/grant", usd=1) == 200


def test_a_teams_admin_corrects_budgets_that_they_cannot_see(site):
    def spent():
        listed = site.proxy.admin("GET", "/api/budgets").json()
        return next(budget["usd"] for budget in listed if budget["name"] == "added-later")

    made(site.proxy, "PUT", "/api/budgets/added-later", max_usd=999, period="total")
    before, body = spent(), {"usd": 2, "reason": "Missed."}
    ask(site.proxy, site.tokens["red"], "POST", "/api/sessions/crimson-loop/adjust", body)
    assert spent() == pytest.approx(before + 2)


def test_each_role_can_do_its_part_and_every_change_is_audited(own_site):
    site = own_site
    for name, (least, _, _) in EXPECTED.items():
        allowed = [*ROLES[ROLES.index(least) :], *([] if "write-off" in name else ["red"])]
        if name.startswith("GET"):
            for who in allowed:
                assert send(site, site.tokens[who], name).status_code == 200, (name, who)
            continue
        who = allowed[0] if least == "approver" else allowed[-1]
        reply = send(site, site.tokens[who], name)
        assert reply.status_code == (409 if name.endswith("deny") else 200), (name, reply.text)
        site.secrets += [
            reply.json()[each] for each in ("key", "token") if "lg" in str(reply.json().get(each))
        ]
        if reply.is_success:
            [entry] = site.proxy.admin("GET", "/api/audit?limit=1").json()["entries"]
            assert (entry["actor"], entry["action"]) == (who, ROUTES[NAMES.index(name)].action)
    entries, page = [], {"next": ""}
    while page["next"] is not None:
        page = site.proxy.admin("GET", f"/api/audit?limit=7&cursor={page['next']}").json()
        entries += page["entries"]
    assert entries == site.proxy.admin("GET", "/api/audit").json()["entries"]
    assert {"usd": 1, "reason": "R"} in [entry["details"] for entry in entries]
    secrets = (*site.secrets, *site.tokens.values(), ADMIN_TOKEN)
    assert not [secret for secret in secrets if secret[-20:] in json.dumps(entries)]


@pytest.mark.parametrize(("name", "status"), [("Ali\u200creza", 200), ("a\u202eb", 400)])
def test_a_name_may_have_a_joiner_but_no_other_hidden_character(proxy, name, status):
    body = {"name": name, "role": "viewer"}
    assert proxy.admin("POST", "/api/users", json=body).status_code == status


def test_a_users_browser_has_their_role_until_they_are_removed(proxy):
    token = made(proxy, "POST", "/api/users", name="Zoë/1", role="Viewer")["token"]
    kept = ask(proxy, token, "POST", "/api/sign-in").json()["token"]
    assert ask(proxy, kept, "GET", "/api/me").json()["name"] == "Zoë/1"
    assert ask(proxy, kept, "POST", "/api/keys", {"team": "t"}).status_code == 403
    until, nonce, _, signature = kept.split(".")
    assert ask(proxy, f"{until}.{nonce}.{signature}", "GET", "/api/me").status_code == 401
    assert ask(proxy, kept, "POST", "/api/sign-in").status_code == 401
    made(proxy, "DELETE", "/api/users/zoë%2F1")
    assert [ask(proxy, each, "GET", "/api/me").status_code for each in (token, kept)] == [401, 401]


@pytest.mark.parametrize(
    ("settings", "statuses"),
    [
        ("", [401, 401, 401]),
        ('trusted_proxies = ["10.0.0.0/8"]', [401, 401, 401]),
        ('trusted_proxies = ["127.0.0.1"]', [200, 403, 401]),
        ('trusted_proxies = ["127.0.0.0/8"]\ndefault_role = "viewer"', [200, 200, 401]),
    ],
)
def test_a_proxys_header_counts_only_from_its_address(launch, settings, statuses):
    proxy = launch(config=f"[sign_in]\n{settings}\n")
    made(proxy, "POST", "/api/users", name="ann@example.com", role="approver")
    replies = [
        ask(proxy, "", "GET", "/api/me", **{"x-forwarded-email": n, "x-forwarded-for": "10.0.0.1"})
        for n in ("Ann@example.com", "bo@example.com", "")
    ]
    assert [reply.status_code for reply in replies] == statuses
    roles = [reply.json()["role"] for reply in replies if reply.is_success]
    assert roles == ["approver", "viewer"][: len(roles)]

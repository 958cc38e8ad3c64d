"""A lead runs a team from the browser alone, on two replicas and Postgres."""

import csv
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from tests.guard.teams.team import flood, settled
from tests.support import CHAT, Agent, Reply, eventually
from tests.support.postgres import postgres_url  # noqa: F401

from .browser import press, visit

NOON = 1_800_014_400  # so that no day ends during the test


def submit(page, opener, action, within=None, **fields):
    press(within or page, opener)
    dialog = page.get_by_role("dialog")
    for name, value in fields.items():
        control = dialog.locator(f"[name={name}]")
        control.select_option(value) if name in ("period", "per", "role") else control.fill(value)
    press(dialog, action)
    return dialog


def secret(dialog):
    shown = dialog.locator("code").inner_text()
    press(dialog, "Done")
    return shown


def test_a_lead_runs_a_team(page, launch, provider, postgres_url):  # noqa: F811
    one, other = pair = [launch(database=postgres_url, now=NOON) for _ in "ab"]
    visit(page, one, "team")
    for budget in (
        {"name": "month", "max_usd": "$500"},
        {"name": "each", "max_usd": "20", "period": "day", "per": "key"},
    ):
        expect(submit(page, "Add a budget", "Save", team="platform", **budget)).to_be_hidden()
    keys = {
        name: secret(submit(page, "Add a person", "Make the key", name=name, team="platform"))
        for name in ("Ann", "Bo", "Cy")
    }
    ann, bo = (page.get_by_role("row").filter(has_text=name) for name in ("Ann", "Bo"))

    provider.model.usual_output = 60_000  # about $0.90, unless the limit is lowered
    provider.always(Reply("Done.", delay=0.05))
    with ThreadPoolExecutor() as pool:
        loads = [
            pool.submit(flood, pair, keys[n], count, 60_000)
            for n, count in (("Ann", 40), ("Bo", 10))
        ]
    assert [set(load.result()) for load in loads] == [{200, 402}, {200}]
    spent = settled(other, "each/ann")["usd"]
    bos = settled(other, "each/bo")["usd"]
    assert 19 <= spent <= 20 and round(spent + bos, 6) == provider.usd
    expect(ann).to_contain_text("Used up")

    submit(page, "Add to it", "Add", ann, usd="5")
    expect(ann).to_contain_text("of $25.00")
    assert Agent(other, CHAT, key=keys["Ann"], limit=60_000).ask().status == 200
    submit(page, "Revoke", "Revoke", bo)
    expect(bo).to_contain_text("Revoked")
    provider.model.usual_output = 1
    eventually(lambda: Agent(other, CHAT, key=keys["Bo"]).ask().status == 401, "the key's end")

    press(page, "Audit log")
    expect(page.get_by_role("row").nth(1)).to_contain_text("key.revoke")
    page.get_by_role("link", name="Spend").click()
    press(page, "Person")
    press(page, "This month")
    expect(page.get_by_role("cell", name="Ann")).to_be_visible()
    with page.expect_download() as download:
        press(page, "Download CSV")
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    by_person = {row["person"]: float(row["usd"]) for row in rows}
    assert by_person["Bo"] == bos and round(sum(by_person.values()), 6) == provider.usd
    assert settled(other, "month")["usd"] == provider.usd


def test_a_viewer_signs_in_with_a_token_and_is_offered_no_change(page, launch):
    proxy = launch()
    proxy.admin("POST", "/api/keys", json={"team": "red", "name": "Ann"})
    visit(page, proxy, "team?show=users")
    token = secret(submit(page, "Add a user", "Add", name="vi", team="red"))
    press(page, "Sign out")
    page.locator("[name=token]").fill(token)
    page.evaluate("history.replaceState(null, '', '#/team')")
    press(page, "Sign in")
    expect(page.get_by_role("heading", name="Team red")).to_be_visible()
    expect(page.get_by_role("row").filter(has_text="Ann")).to_be_visible()
    expect(page.get_by_role("main").get_by_role("button")).to_have_text(
        ["People and budgets", "Team limits"]
    )


def test_a_teams_admin_is_not_offered_to_lift_a_budget_of_the_config_file(page, launch):
    proxy = launch(config='[[budgets]]\nname = "ceiling"\nteam = "red"\nmax_usd = 0.000001\n')
    proxy.admin("PUT", "/api/budgets/own", json={"team": "red", "max_usd": 5})
    key = proxy.admin("POST", "/api/keys", json={"team": "red", "name": "Ann"}).json()["key"]
    assert Agent(proxy, CHAT, key=key).ask().status == 402
    lead = {"name": "lead", "role": "admin", "team": "red"}
    token = proxy.admin("POST", "/api/users", json=lead).json()["token"]
    grants = page.get_by_role("button", name="Add to it")
    page.goto(f"{proxy.admin_url}/#token={token}")
    expect(page.get_by_role("heading", name="The budget ceiling is used up")).to_be_visible()
    expect(grants).to_have_count(0)
    page.goto(f"{proxy.admin_url}/#/team")
    expect(grants).to_have_count(1)


def test_a_companys_proxy_signs_a_browser_in(page, launch):
    proxy = launch(config='[sign_in]\ntrusted_proxies = ["127.0.0.1"]\ndefault_role = "viewer"\n')
    page.set_extra_http_headers({"x-forwarded-email": "ann@example.com"})
    page.goto(proxy.admin_url)
    expect(page.get_by_role("link", name="Overview")).to_be_visible()

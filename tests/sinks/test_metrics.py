"""Two replicas with all kinds of traffic, and a real Prometheus that scrapes them."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from grafana import generate
from tests.guard.teams.team import budget, edit_config, new_key, standing
from tests.support import (
    CHAT,
    MESSAGES,
    MODEL,
    Agent,
    Call,
    Gate,
    Provider,
    Proxy,
    Raw,
    Reply,
    Usage,
    at_once,
    eventually,
    stuck,
)
from tests.support.checks import dollars
from tests.support.postgres import program
from tests.support.sockets import reserved_port

from .scraping import Scrape

ALERTS = Path(__file__).parents[2] / "deploy/prometheus/alerts.yml"
CONFIG = (
    budget("red", team="red", max_usd=50, max_tokens="9M", period="total")
    + budget("shut", team="shut", max_usd=0)
    + '[[approvals]]\nmatch = "git push"\n'
)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with ExitStack() as stack:
        provider = stack.enter_context(Provider())
        options = {"config": CONFIG, "database": folder / "ledger.db"}
        proxies = [Proxy(folder / name, provider.url, **options) for name in "ab"]
        at_once([lambda proxy=proxy: stack.enter_context(proxy) for proxy in proxies])
        keys = {team: new_key(proxies[0], team) for team in ("red", "blue", "shut")}
        yield SimpleNamespace(provider=provider, proxies=proxies, keys=keys, folder=folder)


def traffic(site):
    provider, (one, other), keys = site.provider, site.proxies, site.keys
    provider.script(Reply("Hi.", usage=Usage(1_000, 500, cache_read=20_000, cache_write=10_000)))
    Agent(one, MESSAGES, key=keys["red"], stream=True).ask()
    provider.script(Raw(b"{}", 529), Reply("Hi.", report_usage=False))
    Agent(other, CHAT, key=keys["red"]).ask()
    Agent(other, CHAT, key=keys["red"]).ask()
    Agent(other, CHAT, key=keys["blue"], model="made-up").ask()
    Agent(one, CHAT, key=keys["shut"]).ask()
    provider.always(stuck)
    answers = Agent(other, CHAT, key=keys["blue"]).run()
    for passed in (False, False, True):
        url, result = one.url + "/s/gated/loopguard/gates", {"gate": "check", "passed": passed}
        one.http.post(url, json=result, headers=CHAT.headers(keys["red"])).raise_for_status()
    return answers


def test_sums_over_replicas_agree_with_the_ledger(site):
    before, one = Scrape(*site.proxies), site.proxies[0]
    spent_before = standing(one, "red")["usd"]
    answers = traffic(site)
    after, red = Scrape(*site.proxies), standing(one, "red")

    def added(name, **labels):
        return after(name + "_total", **labels) - before(name + "_total", **labels)

    outcomes = [added("calls", outcome=o) for o in ("ok", "provider_error", "rejected")]
    assert outcomes == [3 + len(answers), 1, 1]
    assert added("refusals", reason="budget") == 1
    kinds = ("input", "output", "cache_read", "cache_write")
    assert [added("tokens", team="red", kind=kind) for kind in kinds] == [1000, 500, 20_000, 10_000]
    assert added("spend_usd", team="red", model=MODEL) == dollars(red["usd"] - spent_before)
    assert added("spend_usd", team="blue") == dollars(one.session(answers[0].session)["usd"])
    assert (added("estimated_calls"), added("unpriced_calls")) == (1, 1)
    notes = sum(answer.action == "note" for answer in answers)
    assert [added("loops", detector="repeat", action=a) for a in ("note", "stop")] == [notes, 1]
    assert added("interventions", action="final_answer", reason="loop") == 1
    assert [added("gates", gate="check", result=r) for r in ("failed", "passed")] == [2, 1]
    for name, count in (("overhead", sum(outcomes)), ("provider_latency", sum(outcomes[:2]))):
        assert after(f"{name}_seconds_count") - before(f"{name}_seconds_count") == count
    assert after("first_chunk_seconds_sum") > before("first_chunk_seconds_sum")
    shown = ("limit_usd", "spent_usd", "limit_tokens", "spent_tokens")
    figures = [after("budget_" + name, budget="red") for name in shown]
    assert figures == [50, red["usd"], 9_000_000, red["tokens"]]
    assert after("database_up") == 2
    assert all(sample.name.startswith("loopguard_") for sample in after.samples)
    assert not any(word in "".join(after.texts) for word in (answers[0].session, "lgk_", "made-up"))


def test_what_is_under_way_is_counted_once_among_replicas(site):
    provider, (one, other), gate = site.provider, site.proxies, Gate()
    before = Scrape(one, other)
    with ThreadPoolExecutor() as pool:
        provider.script(Reply(calls=[Call("bash", {"command": "git push"})]), Reply(gate=gate))
        pool.submit(Agent(one, CHAT, key=site.keys["red"]).ask)
        [approval] = eventually(lambda: one.admin("GET", "/api/approvals").json())
        pool.submit(Agent(other, CHAT, key=site.keys["red"]).ask)
        gate.wait_until_reached()
        during, held = Scrape(one, other), standing(one, "red")["held_usd"]
        gate.open()
        one.admin("POST", f"/api/approvals/{approval['id']}/approve")
    assert (during("pending_approvals"), during("calls_in_flight")) == (1, 1)
    assert during("active_sessions") - before("active_sessions") == 2
    assert during("budget_held_usd", budget="red") == held > 0
    after = Scrape(one, other)
    assert (after("pending_approvals"), after("calls_in_flight")) == (0, 0)


def test_a_bad_config_an_outage_and_its_estimates_show(launch, provider):
    proxy = launch()
    assert (Scrape(proxy)("config_ok"), Scrape(proxy)("upstream_down")) == (1, 0)
    edit_config(proxy, "max_usd = ", "not reloaded")
    provider.always(Reply("Lost.", cut_after=1))
    agent = Agent(proxy, CHAT, stream=True)
    for _ in range(3):
        with suppress(httpx.HTTPError):
            agent.post()
    usd, scrape = proxy.settled(agent.session)["usd"], Scrape(proxy)
    assert (scrape("config_ok"), scrape("config_reloads_total", result="failed")) == (0, 1)
    assert scrape("upstream_down") == 1
    assert scrape("estimated_spend_usd_total") == dollars(usd) and usd > 0
    edit_config(proxy, "observe = false")
    assert Scrape(proxy)("config_ok") == 1


def promtool(*words, text=None):
    done = subprocess.run([program("promtool"), *words], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_accepts_the_metrics(site):
    traffic(site)
    for text in Scrape(*site.proxies).texts:
        promtool("check", "metrics", text=text)


def test_each_alert_fires_when_it_should_and_not_before():
    cases = Path(__file__).with_name("alerts_test.yml")
    promtool("test", "rules", cases)
    promtool("check", "config", ALERTS.with_name("prometheus.yml"))
    alerts = re.findall(r"alert: (\w+)", ALERTS.read_text())
    assert alerts and all(name in cases.read_text() for name in alerts)


def test_the_dashboards_are_what_their_source_gives():
    assert {path: path.read_text() for path in generate.FOLDER.iterdir()} == generate.files()


@pytest.fixture
def prometheus(site):
    """Gives a function from a query to its results."""
    targets = [proxy.admin_url.removeprefix("http://") for proxy in site.proxies]
    job = {"job_name": "loopguard", "static_configs": [{"targets": targets}]}
    config = site.folder / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    address = f"127.0.0.1:{reserved_port()}"
    command = [program("prometheus"), f"--config.file={config}", f"--web.listen-address={address}"]
    command.append(f"--storage.tsdb.path={site.folder / 'series'}")
    http = httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=60)

    def ask(query):
        try:
            reply = http.post("/api/v1/query", data={"query": query})
        except httpx.ConnectError:
            return []
        return [] if reply.status_code == 503 else reply.raise_for_status().json()["data"]["result"]

    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process, closing(http):
        yield ask
        process.kill()


def test_every_panels_query_returns_data(site, prometheus):
    traffic(site)
    eventually(lambda: len(prometheus("up == 1")) == 2, "the first scrapes", 60)
    traffic(site)
    boards = [json.loads(path.read_text()) for path in generate.FOLDER.iterdir()]
    targets = [t for board in boards for p in board["panels"] for t in p.get("targets", ())]
    assert len(targets) > 30
    for team in (".*", "(red|blue)"):
        for target in targets:
            query = re.sub(r"\$__\w+", "10m", target["expr"]).replace("$team", team)

            def has_data(query=query):
                results = prometheus(query)
                return any(found["value"][1] != "NaN" for found in results) and results

            # A scrape that times out leaves a gap until the next, so each answer is used as it is.
            results = eventually(has_data, query)
            named = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
            assert named <= results[0]["metric"].keys(), query
    for name in set(re.findall(r"loopguard_\w+", ALERTS.read_text())):
        eventually(lambda name=name: prometheus(name), name)
    [limits] = eventually(lambda: prometheus("sum(loopguard_budget_limit_usd)"), "the budgets")
    assert limits["value"][1] == "50"

import pytest
from msgspec.structs import replace

from loopguard.config import Settings
from loopguard.events import CallFinished
from loopguard.sinks.prometheus import PrometheusSink
from loopguard.store.accounting import charge_event
from loopguard.store.records import Call
from tests.support import CHAT, Agent

from .scraping import Scrape

PRICES = {"own": {"input": 1, "output": 1, "aliases": ["ours"]}}


@pytest.fixture
def tally():
    sink = PrometheusSink()
    sink.configure(Settings(prices=PRICES))
    return sink


def samples(tally):
    return [sample for family in tally.registry.collect() for sample in family.samples]


def call(tally, model, team="", session="s"):
    labels = {"upstream": "openai", "model": model, "team": team, "action": "allow", "reason": ""}
    tally.emit(CallFinished(**labels, status=200, overhead=0.001, first_chunk=0.2, latency=1.5))
    row = Call("c", session, team=team, model=model, state="settled", usd=1)
    tally.emit(charge_event(row, None))


@pytest.mark.parametrize(
    ("model", "label"),
    [
        ("gpt-4o", "gpt-4o"),
        ("openai/GPT-4o-2024-08-06", "gpt-4o"),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5"),
        ("OURS", "own"),
        ("claude-opus-99", "claude-unlisted"),
        ("gpt-4o-made-up", "gpt-unlisted"),
        ("made-up", "other"),
        ("", "other"),
    ],
)
def test_a_models_label_comes_from_the_prices(tally, model, label):
    call(tally, model)
    assert {s.labels["model"] for s in samples(tally) if "model" in s.labels} == {label}


def test_ten_thousand_invented_models_and_sessions_add_no_series(tally):
    forms = ("made-up-{}", "gpt-4o-x{}", "claude-sonnet-4-5-x{}", "v{}/gpt-4o")
    counts = []
    for number in range(10_000):
        call(tally, forms[number % 4].format(number), session=f"session-{number}")
        if number in (3, 9_999):
            counts.append(len(samples(tally)))
    assert counts[0] == counts[1]
    assert sum(s.value for s in samples(tally) if s.name == "loopguard_calls_total") == 10_000


def test_invented_models_sessions_and_paths_add_no_series_to_a_scrape(proxy, provider):
    def series_after(numbers):
        for n in numbers:
            Agent(proxy, CHAT, model=f"made-up-{n}").ask()
            unmetered = Agent(proxy, CHAT, model=f"made-up-{n}").post(path=f"/v1/made-up-{n}")
        proxy.settled(unmetered.session)  # such a call is counted after its reply
        return {(sample.name, *sample.labels.values()) for sample in Scrape(proxy).samples}

    assert series_after([0]) == series_after(range(1, 50))


def test_teams_past_the_hundredth_share_a_label(tally):
    for number in range(500):
        call(tally, "gpt-4o", f"team-{number}")
    calls = {s.labels["team"]: s.value for s in samples(tally) if s.name == "loopguard_calls_total"}
    assert (len(calls), calls["other"]) == (101, 400)


@pytest.mark.parametrize(("state", "usd"), [("settled", 2), ("settled", 9), ("void", 0)])
def test_usage_that_replaces_an_estimate_leaves_the_true_sum(tally, state, usd):
    estimate = Call("c", state="provisional", usd=5 * 10**9, estimated=1)
    tally.emit(charge_event(estimate, None))
    tally.emit(charge_event(replace(estimate, state=state, usd=usd * 10**9, estimated=0), estimate))
    values = {sample.name: sample.value for sample in samples(tally)}
    assert values["loopguard_spend_usd_total"] - values["loopguard_spend_returned_usd_total"] == usd

"""Personal budgets, limits and tags, set through the API, on two replicas."""

import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

from tests.support import (
    CHAT,
    MESSAGES,
    MODEL,
    Agent,
    Gate,
    Reply,
    at_once,
    eventually,
    new_id,
)

from .team import budget, command, flood, settled, spend, standing, two_replicas


@pytest.fixture(scope="module")
def pair(provider_server, tmp_path_factory):
    config = budget("in-file", team="filed", max_usd=5) + budget("star", key="*", max_usd=5)
    config += "[teams.filed]\nrpm = 9\n"
    with two_replicas(provider_server, tmp_path_factory, config=config) as proxies:
        yield proxies


def call(proxy, method, path, **body):
    return proxy.admin(method, f"/api/{path}", json=body).raise_for_status().json()


def key_for(proxy, **fields):
    return call(proxy, "POST", "keys", **{"team": new_id("team-")} | fields)


def test_a_new_keys_budget_holds_from_its_first_call_and_survives_rotation(pair, provider):
    one, other = pair
    key = key_for(one, name="ann", max_usd="$1", period="Total")
    provider.model.usual_output = 3_000
    provider.always(Reply("Done.", delay=0.05))
    assert set(flood([other, one], key["key"], 48, limit=4_000)) == {200, 402}
    assert 0.9 <= settled(one, key["budget"])["usd"] == provider.usd <= 1
    rotated = call(other, "POST", f"keys/{key['id']}/rotate")["key"]
    assert spend(one, provider, 30, key=rotated).reason == "budget"
    eventually(lambda: Agent(one, CHAT, key=key["key"]).ask().status == 401, "the old key's end")
    call(other, "PATCH", f"keys/{key['id']}", max_usd=2)
    assert spend(other, provider, 30, key=rotated).status == 200


def test_each_person_has_a_budget_over_all_their_keys_with_what_they_spent_before(pair, provider):
    one, other = pair
    laptop, desktop, bo = (key_for(one, team="each", name=n)["key"] for n in ("Ann", "ann", "bo"))
    spend(one, provider, 30, key=laptop)
    call(other, "PUT", "budgets/each", team="EACH", per="key", max_usd=0.62, period="total")
    assert spend(other, provider, 30, key=desktop).status == 200
    refused = spend(other, provider, 30, key=laptop)
    assert refused.status == 402 and "budgets grant each/ann" in refused.error
    assert spend(other, provider, 30, key=bo).status == 200
    assert [settled(one, n)["usd"] for n in ("each/ann", "each/bo", "each")] == [0.6, 0.3, 0.9]
    used_up = one.admin("GET", "/api/budgets?personal=used_up").json()
    assert [each["name"] for each in used_up if each["of"]] == ["each/ann"]
    assert one.admin("POST", "/api/budgets/each/grant", json={"usd": 1}).status_code == 409
    command(one, "budgets", "grant", "each", "--key", "Ann", "--usd", "0.3")
    assert spend(other, provider, 30, key=laptop).status == 200
    assert standing(one, "each/bo")["max_usd"] == 0.62
    people = json.loads(command(one, "report", "--by", "team,person", "--json"))
    assert [(r["person"], r["usd"]) for r in people if r["team"] == "each"] == [
        ("Ann", 0.9),
        ("bo", 0.3),
    ]


def test_a_personal_budget_is_a_ceiling_for_streams_that_outgrow_their_first_hold(pair, provider):
    call(pair[0], "PUT", "budgets/streams", team="streams", per="key", max_usd=0.08, period="total")
    key = key_for(pair[0], team="streams", name="cy")["key"]
    provider.model.tokens_per_second = 290
    provider.always(Reply(tokens=3_000))
    at_once([Agent(proxy, MESSAGES, key=key, stream=True, limit=3_000).post for proxy in pair])
    eventually(lambda: not provider.in_flight, "the provider to stop")
    assert 0.04 < provider.usd <= settled(pair[0], "streams/cy")["usd"] <= 0.08


def test_a_budget_reaches_the_other_replica_and_so_does_its_end(pair, provider):
    one, other = pair
    key = key_for(one, team="shut")["key"]
    assert Agent(other, CHAT, key=key).ask().status == 200
    command(one, "budgets", "set", "shut", "--team", "shut", "--max-usd", "0")
    eventually(lambda: Agent(other, CHAT, key=key).ask().status == 402, "the budget")
    command(one, "budgets", "remove", "shut")
    eventually(lambda: Agent(other, CHAT, key=key).ask().status == 200, "the budget's end")


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("PUT", "budgets/In-File", {"max_usd": 9}, 409, "config file"),
        ("DELETE", "budgets/in-file", {}, 409, "config file"),
        ("PUT", "teams/Filed", {"rpm": 1}, 409, "config file"),
        ("DELETE", "budgets/none", {}, 404, "no budget"),
        ("PUT", "budgets/b", {}, 400, "max_usd or max_tokens"),
        ("PUT", "budgets/b", {"max_usd": 1, "per": "team"}, 400, "per:"),
        ("PUT", "budgets/b", {"max_usd": 1, "name": "c"}, 400, "same as in the path"),
        ("PUT", "budgets/b/c", {"max_usd": 1}, 400, "no /"),
        ("PUT", "budgets/b%00", {"max_usd": 1}, 400, "printable"),
        ("POST", "keys", {"team": "t", "rpm": 0}, 400, "rpm:"),
        ("POST", "keys", {"team": "t", "period": "day"}, 400, "period:"),
        ("POST", "keys", {"team": "t", "tags": "atlas"}, 400, "NAME=VALUE"),
        ("POST", "users", {"name": "u", "role": "root"}, 400, "role:"),
    ],
)
def test_a_bad_change_names_its_cause(pair, method, path, body, status, cause):
    reply = pair[0].admin(method, f"/api/{path}", json=body)
    assert reply.status_code == status and cause in reply.json()["error"]["message"]


def test_the_files_budgets_are_read_only_and_one_for_nobody_is_reported(pair):
    star = standing(pair[0], "star")
    assert star["read_only"] and 'per = "key"' in star["warning"]
    assert star["warning"] in pair[0].output + pair[1].output


@pytest.mark.parametrize("owner", ["key", "team"])
def test_calls_a_minute_hold_across_replicas(pair, provider, owner):
    key = key_for(pair[0], **{"rpm": 7} if owner == "key" else {})
    if owner == "team":
        for proxy in pair:  # a replica takes up its own change at once
            call(proxy, "PUT", f"teams/{key['team']}", rpm=7)
    assert sorted(flood(pair, key["key"], 30, limit=100)) == [200] * 7 + [429] * 23
    refused = Agent(pair[1], CHAT, key=key["key"]).ask()
    assert (refused.reason, refused.headers["x-should-retry"]) == ("rate", "true")
    assert 0 < int(refused.headers["retry-after"]) <= 60 and len(provider.calls) == 7


def test_calls_at_once_hold_across_replicas(pair, provider):
    key, gate = key_for(pair[0], max_parallel=3)["key"], Gate()
    provider.always(Reply("Done.", gate=gate))
    with ThreadPoolExecutor(12) as pool:
        calls = [pool.submit(Agent(pair[n % 2], CHAT, key=key).ask) for n in range(12)]
        eventually(lambda: sum(each.done() for each in calls) + len(provider.calls) == 12)
        gate.open()
    assert sorted(each.result().status for each in calls) == [200] * 3 + [429] * 9
    assert Agent(pair[0], CHAT, key=key).ask().status == 200


def test_an_sdk_gets_through_with_one_retry(launch, provider):
    proxy = launch(shortened=["spend.limits.WINDOW_SECONDS"])
    http = anthropic.DefaultHttpxClient(trust_env=False)
    key = key_for(proxy, rpm=1)["key"]
    sdk = anthropic.Anthropic(base_url=proxy.url, api_key=key, http_client=http, max_retries=1)
    for _ in range(2):
        sdk.messages.create(model=MODEL, max_tokens=9, messages=[{"role": "user", "content": "Hi"}])
    assert len(provider.calls) == 2


@pytest.mark.parametrize(
    ("api", "changes", "path", "status"),
    [
        (CHAT, {}, None, 200),
        (CHAT, {"model": "gpt-4o"}, None, 403),
        (CHAT, {"models": [MODEL, "gpt-4o"]}, None, 403),
        (MESSAGES, {"fallbacks": [{"model": "claude-opus-4-1"}]}, None, 403),
        (MESSAGES, {"fallbacks": "default"}, None, 403),
        (
            MESSAGES,
            {"tools": [{"type": "advisor_20260301", "model": "claude-opus-4-1"}]},
            None,
            403,
        ),
        (CHAT, {"model": "tts-1"}, "/v1/audio/speech", 403),
        (CHAT, {"model": None}, "/v1/batches", 403),
    ],
)
def test_a_model_list_covers_every_way_to_name_one(pair, provider, api, changes, path, status):
    agent = Agent(pair[1], api, key=key_for(pair[0], models=f"claude-haiku-*, {MODEL}")["key"])
    answer = agent.post(agent.body() | changes, path)
    assert (answer.status, len(provider.calls)) == (status, status == 200)
    assert status == 200 or (answer.reason == "model" and "claude-haiku-*" in answer.error)


def test_tags_come_from_the_header_and_the_key_and_follow_adjustments(pair, provider):
    one, key = pair[0], key_for(pair[0], team="tagged", tags={"Cost": "7"})["key"]
    for project in ("Zürich", "atlas"):
        tags = {"x-loopguard-tags": f"Project = {project};cost=1;".encode()}
        spend(one, provider, 3, key=key, headers=tags, session="tagged")
    call(one, "POST", "sessions/tagged/adjust", usd=-0.04, reason="A refund")
    rows = json.loads(command(one, "report", "--by", "team,tag:project,tag:cost", "--json"))
    found = [(r["tag:project"], r["tag:cost"], r["usd"]) for r in rows if r["team"] == "tagged"]
    assert found == [("Zürich", "7", 0.02), ("atlas", "7", 0)]
    assert "x-loopguard-tags" not in provider.last.headers
    for bad in ("atlas", "a=" + "x" * 101, ";".join(f"t{n}=1" for n in range(11))):
        refused = Agent(one, CHAT, key=key, headers={"x-loopguard-tags": bad}).ask()
        assert refused.status == 400 and "x-loopguard-tags" in refused.error

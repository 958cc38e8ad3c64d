import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopguard.config import ConfigError
from loopguard.sessions.controls import NotFound, NotPossible
from tests.support import CHAT, GEMINI, KEY, MESSAGES, MODEL, Agent, Proxy, eventually, loopguard
from tests.support.checks import assert_rejected, dollars

from .team import budget, command, new_key, spend, standing

REAL_KEY = "made-up-company-key"


@pytest.fixture(scope="module")
def company(provider_server, tmp_path_factory):
    config = (
        f'[upstreams.company]\nurl = "{provider_server.url}/ours"\napi_key_env = "COMPANY_KEY"\n'
        "[teams.Interns]\nmax_turns = 1\n"
        + budget("shut", team="shut", max_usd=0)
        + budget("own", team="own", max_usd=5, period="total")
        + budget("ann", key="Ann", max_usd=0.1, period="total")
        + budget("dear", team="picky", models=["TEST-*"], max_usd=0)
        + budget("words", team="wordy", max_tokens="30k", period="total")
        + "[prices.cheap]\ninput = 0.1\noutput = 0.1\n[prices.local]\ninput = 0\noutput = 0\n"
    )
    folder, env = tmp_path_factory.mktemp("company"), {"COMPANY_KEY": REAL_KEY}
    with Proxy(folder, provider_server.url, config=config, env=env) as proxy:
        yield proxy


def all_that_was_sent(request):
    return f"{request.target} {list(request.headers.items())} {request.raw}"


def test_a_new_key_is_printed_alone_and_stored_only_as_a_hash(company, provider):
    made = company.cli("keys", "create", "--team", "OWN", "--name", "ci", "--expires", "90d")
    key = made.stdout.removesuffix("\n")
    assert made.returncode == 0 and key.startswith("lgk_") and key.isidentifier()
    assert Agent(company, CHAT, key=key, prefix="/company").ask().status == 200
    [listed] = [
        k for k in json.loads(command(company, "keys", "list", "--json")) if k["name"] == "ci"
    ]
    assert (listed["team"], listed["status"]) == ("own", "active") and listed["expires_at"]
    stored = b"".join(path.read_bytes() for path in company.folder.glob("ledger.db*"))
    shown = made.stderr + company.output + command(company, "keys", "list")
    for secret in (key[12:], REAL_KEY):
        assert secret.encode() not in stored and secret not in shown


def test_the_real_key_goes_where_ours_was(company, provider, api, stream):
    key = new_key(company, "any")
    assert Agent(company, api, key=key, prefix="/company", stream=stream).ask().status == 200
    assert all(
        provider.last.headers[name] == value for name, value in api.headers(REAL_KEY).items()
    )
    assert key not in all_that_was_sent(provider.last)


def test_a_key_in_geminis_query_is_swapped_too(company, provider):
    key, agent = new_key(company, "any"), Agent(company, GEMINI, prefix="/company")
    del agent.headers["x-goog-api-key"]
    assert agent.post(path=GEMINI.path(MODEL, False) + f"?a=1&key={key}&b=2").status == 200
    assert provider.last.target.endswith("?a=1&b=2")
    assert provider.last.headers["x-goog-api-key"] == REAL_KEY


@pytest.mark.parametrize("prefix", ["", "/company"])
def test_a_persons_own_login_passes_beside_our_key(company, provider, prefix):
    key, login = new_key(company, "own"), "made-up-login-with-lgk_-in-it"
    before = standing(company, "own")["usd"]
    answer = spend(company, provider, 3, key=login, prefix=prefix, headers={"x-loopguard-key": key})
    assert answer.status == 200 and provider.last.headers["authorization"] == f"Bearer {login}"
    assert key not in all_that_was_sent(provider.last)
    assert standing(company, "own")["usd"] - before == dollars(0.03)


def test_our_key_never_leaves_even_with_none_to_swap_in(company, provider):
    key = new_key(company, "any")
    Agent(company, CHAT, key=key).ask()
    assert key not in all_that_was_sent(provider.last)
    assert REAL_KEY not in all_that_was_sent(provider.last)


@pytest.mark.parametrize("key", [KEY, "lgk_", "lgk_" + "0" * 72])
def test_the_companys_upstream_serves_no_route_without_a_valid_key(company, provider, api, key):
    assert_rejected(Agent(company, api, key=key, prefix="/company").ask(), "key", 401)
    assert (
        company.http.get(company.url + "/company/v1/models", headers=api.headers(key)).status_code
        == 401
    )
    assert not provider.requests


def test_an_expired_key_says_so(company, provider):
    answer = Agent(company, CHAT, key=new_key(company, "any", expires_at=time.time() - 1)).ask()
    assert_rejected(answer, "key", 401)
    assert "expired" in answer.error


@pytest.mark.parametrize("by", ["id", "name", "secret"])
def test_a_key_is_revoked_by_its_id_its_name_or_itself(company, provider, by):
    key = new_key(company, "any", f"by {by}")
    command(company, "keys", "revoke", {"id": key[4:12], "name": f"BY {by}", "secret": key}[by])
    assert "revoked" in Agent(company, CHAT, key=key).ask().error


def test_a_key_command_that_cannot_be_done_names_the_cause(company):
    twins = [new_key(company, "any", "twin")[4:12] for _ in range(2)]
    for words, error, cause in (
        (["revoke", "twin"], NotPossible, ", ".join(twins)),
        (["revoke", "nobody"], NotFound, "no such key"),
        (["create", "--team", " "], ConfigError, "--team"),
        (["create", "--team", "a\x1b[2J"], ConfigError, "--team"),
        (["create", "--team", "a", "--expires", "2001-01-01"], ConfigError, "in the past"),
        (["create", "--team", "a", "--expires", "soon"], ConfigError, "7d or"),
    ):
        with pytest.raises(error, match=cause):
            command(company, "keys", *words)


@pytest.mark.parametrize("prefix", ["", "/company", "/COMPANY", "/s/renamed", "/s/x/company"])
@pytest.mark.parametrize(
    "path",
    [
        "/v1/chat/completions",
        "/v1/chat/completions/",
        "//v1/chat/completions",
        "/v1/chat/%63ompletions",
        "/chat/completions?x=1",
        "/v1/completions",
        "/v1/responses",
        "/v1/messages",
        "/v1/embeddings",
        "/v1/images/generations",
        "/v1/batches",
        "/v1/not-invented-yet",
        f"/v1beta/models/{MODEL}:generateContent",
    ],
)
def test_a_spent_budget_is_not_dodged_by_route_session_or_no_key(company, provider, prefix, path):
    for key, status in ((new_key(company, "Shut"), 402), (KEY, 401)):
        agent = Agent(company, CHAT, key=key, prefix=prefix, session=None, extra={"input": "Hi"})
        assert agent.post(path=path).status == status
    assert not provider.requests


def test_free_routes_and_free_models_outlast_a_budget(company, provider):
    agent = Agent(company, MESSAGES, key=new_key(company, "shut"), prefix="/company")
    assert agent.post(path="/v1/messages/count_tokens").status == 200
    assert agent.fork(model="local").ask().status == 200


def test_a_keys_budget_follows_its_name_through_a_change_of_key(company, provider):
    assert spend(company, provider, 3, key=new_key(company, "own", "ann")).status == 200
    provider.reset()
    provider.model.greedy = True
    agent = Agent(company, CHAT, key=new_key(company, "own", "ann"))
    eventually(lambda: agent.fork().ask().status == 402)
    assert 0.09 < standing(company, "ann")["usd"] == dollars(0.03 + provider.usd)
    assert provider.usd <= 0.07
    assert "ann" in agent.ask().error  # though the team's budget has room
    assert spend(company, provider, 3, key=new_key(company, "own", "bob")).status == 200


def test_a_budget_for_some_models_leaves_the_others(company, provider):
    agent = Agent(company, CHAT, key=new_key(company, "picky"))
    assert_rejected(agent.fork(model=f"vendor/{MODEL}").ask(), "budget")
    assert agent.fork(model="cheap").ask().status == 200


def test_a_token_budget_holds_for_a_model_with_no_price(company, provider):
    provider.model.greedy = True
    agent = Agent(company, CHAT, key=new_key(company, "wordy"), model="nameless", limit=8_000)
    eventually(lambda: agent.fork().ask().status == 402)
    assert 27_000 < provider.tokens == standing(company, "words")["tokens"] <= 30_000


def test_a_team_has_session_caps_of_its_own(company, provider):
    intern, other = (
        Agent(company, CHAT, key=new_key(company, team)) for team in ("interns", "any")
    )
    assert [intern.say("More.").ask().status for _ in range(2)] == [200, 402]
    assert [other.say("More.").ask().status for _ in range(2)] == [200, 200]


def test_two_keys_never_share_a_session(company, provider):
    intern, other = (
        Agent(company, CHAT, key=new_key(company, "interns"), session="s") for _ in "12"
    )
    first, second = intern.ask(), other.ask()
    assert (first.status, second.status) == (200, 200) and first.session != second.session


def test_listening_beyond_loopback_without_keys_needs_a_flag(tmp_path, provider):
    flags = ["--port", "0", "--admin-port", "0", "--upstream", provider.url]
    refused = loopguard("serve", "--host", "0.0.0.0", *flags, folder=tmp_path)
    assert refused.returncode == 2 and "--allow-anonymous" in refused.stderr


def test_a_call_that_waits_does_not_outlive_its_key(company, provider):
    key = new_key(company, "any")
    agent = Agent(company, CHAT, key=key, prefix="/company")
    agent.ask()
    company.admin("POST", f"/api/sessions/{agent.session}/pause").raise_for_status()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(agent.say("More.").ask)
        time.sleep(0.3)
        command(company, "keys", "revoke", key)
        assert waiting.result().status == 401
    assert len(provider.calls) == 1

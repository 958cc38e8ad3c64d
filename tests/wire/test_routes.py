"""Which calls can cost money, and where each goes."""

import json

import pytest

from loopguard import providers
from loopguard.config import Settings, upstreams
from loopguard.guard import routing
from loopguard.guard.interfaces import HttpRequest
from loopguard.wire import routes
from loopguard.wire.routes import RouteKind

from .calls import read


def kind(path, body=None):
    return routes.classify("POST", path, json.dumps(body or {}).encode()).kind


def events(*kinds):
    return {"events": [{"type": each} for each in kinds]}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/deployments/depl_1/run", None),
        ("/v1/deployments/depl_1/unpause", None),
        ("/v1/dreams", {"model": {"id": "claude-opus-5-5"}}),
        ("/v1/agents/automations/auto_1/invocations", None),
        ("/v1/agents/sessions", None),
        ("/v1/conversations/conv_1", {"inputs": "Hi."}),
        ("/v1/sessions/s_1/events", events("user.interrupt", "user.message")),
        ("/v1/fine_tuning/jobs/j/resume", None),
    ],
)
def test_a_call_that_starts_paid_work_is_known_to_spend(path, body):
    assert kind(path, body) is RouteKind.UNMETERED


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/realtime/calls/c/hangup", None),
        ("/v1/fine_tuning/jobs/j/pause", None),
        ("/v1/sessions/s_1/events", events("user.interrupt")),
        ("/v1/agents/sessions/s_1/events", events("agent.session.input.cancel")),
        ("/v1/sessions/s_1/archive", None),
        ("/v1/agents", {"model": "claude-opus-5-5"}),
        ("/v1/agents/agent_1", {"model": "claude-opus-5-5"}),
    ],
)
def test_a_call_that_stops_spending_or_saves_a_definition_is_free(path, body):
    assert kind(path, body) is RouteKind.FREE


def test_an_unknown_route_spends_only_if_it_names_a_model():
    assert kind("/v1/conversations/conv_1", {"metadata": {}}) is RouteKind.UNKNOWN
    assert routes.named_model(b'{"model": {"id": "m"}}') == "m"


def target(path, headers=(), **settings):
    table = upstreams.resolve(Settings.model_validate(settings))  # nothing is sent
    found = routing.find(HttpRequest("POST", path, "", list(headers), b""), table)
    return found.upstream.name, found.path


def test_a_path_without_its_version_gets_one_at_anthropic_alone():
    version = [("anthropic-version", "2023-06-01")]
    assert target("/messages", version) == ("anthropic", "/v1/messages")
    assert target("/s/a/anthropic/messages/count_tokens")[1] == "/v1/messages/count_tokens"
    assert target("/messages", version, upstream="http://127.0.0.1:9")[1] == "/v1/messages"
    assert target("/messages", version, upstream="http://127.0.0.1:9/v2")[1] == "/messages"
    assert target("/groq/messages", version)[1] == "/messages"


def test_the_paths_of_the_two_logins_imply_their_hosts():
    assert target("/backend-api/codex/responses")[0] == "chatgpt"
    assert target("/v1internal:loadCodeAssist")[0] == "code-assist"


@pytest.mark.parametrize(
    ("name", "given", "row"),
    [
        ("ollama", {"url": "http://127.0.0.1:9"}, "ollama"),
        ("box", {"url": "http://box.example:11434", "provider": "free"}, "ollama"),
        ("code", {"url": "https://codestral.mistral.ai"}, "mistral"),
        ("eu", {"url": "https://eu.api.openai.com"}, "openai-regional"),
        ("relay", {"url": "http://127.0.0.1:9", "provider": "xai"}, "xai"),
        ("relay", {"url": "https://gateway.example"}, ""),
    ],
)
def test_an_upstream_finds_its_row_by_address_name_or_price_list(name, given, row):
    table = upstreams.resolve(Settings.model_validate({"upstreams": {name: given}}))
    assert table[name].host_info.name == row


def test_nothing_unusual_is_assumed_of_an_unknown_host():
    for row in (providers.named(""), providers.named("together")):
        assert (row.writes_after_close, row.states_cost, row.top_output_rate) == (False, False, 300)


@pytest.mark.parametrize("row", providers.PROVIDERS.values(), ids=lambda row: row.name)
def test_a_question_in_a_providers_api_is_a_request_that_we_can_read(row):
    api = routes.APIS[row.api]
    if api.can_question:
        route, body = api.question("m", "Judge.", "Is it done?", 77)
        request = read(row.api_root + route, body)
        assert (request.api, request.options.model, request.options.limit) == (api, "m", 77)
        assert request.prompt(99) == "Is it done?"
    else:
        assert not row.judge_model

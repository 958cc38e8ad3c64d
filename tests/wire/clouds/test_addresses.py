"""Which host a cloud's call goes to. Nothing is sent: the built-in hosts are real ones."""

import pytest

from loopguard.config import ConfigError, Settings, Source, upstreams
from loopguard.guard import routing
from loopguard.guard.interfaces import HttpRequest
from loopguard.wire.body import BadRequest

CONVERSE = "/model/us.amazon.nova-pro-v1%3A0/converse"
DEPLOYMENT = "/openai/deployments/chat/chat/completions"
AZURE = "https://example.openai.azure.com"


def address(path, headers=(), signed_for="", **settings):
    incoming = HttpRequest("POST", path, "", list(dict(headers).items()), b"")
    target = routing.find(incoming, upstreams.resolve(Settings(**settings)))
    return target.upstream.located(target.path, signed_for).address(target.path)


@pytest.mark.parametrize("prefix", ["", "/vertex", "/s/run-1/vertex"])
@pytest.mark.parametrize(
    ("location", "host"),
    [
        ("global", "aiplatform"),
        ("us-east5", "us-east5-aiplatform"),
        ("eu", "aiplatform.eu.rep"),
        ("example.com%2F", "aiplatform"),
    ],
)
def test_vertex_is_reached_in_the_location_that_the_path_names(prefix, location, host):
    path = f"/v1/projects/p/locations/{location}/publishers/anthropic/models/m:rawPredict"
    headers = {"anthropic-version": "2023-06-01"}
    assert address(prefix + path, headers) == f"https://{host}.googleapis.com{path}"


def test_bedrocks_region_is_the_configs_then_the_clients_then_the_environments(monkeypatch):
    def region(**options):
        return address(CONVERSE, **options).split(".")[1]

    with pytest.raises(BadRequest, match="aws_region"):
        region(signed_for="example.com/")
    monkeypatch.setenv("AWS_REGION", "ap-south-1")
    assert address(CONVERSE) == f"https://bedrock-runtime.ap-south-1.amazonaws.com{CONVERSE}"
    assert region(signed_for="us-gov-west-1") == "us-gov-west-1"
    pinned = {"bedrock": {"aws_region": "EU-West-1"}}
    assert region(signed_for="us-east-1", upstreams=pinned) == "eu-west-1"


def test_a_signature_is_for_the_region_of_the_host():
    url = "https://vpce-1.bedrock-runtime.eu-west-2.vpce.amazonaws.com"
    settings = Settings(upstreams={"private": {"url": url, "aws_sign": True}})
    located = upstreams.resolve(settings)["private"].located(CONVERSE, "us-east-1")
    assert (located.url, located.region, located.provider) == (url, "eu-west-2", "aws")


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        (DEPLOYMENT, {}),
        ("/openai/v1/responses", {"api-key": "made-up"}),
        ("/openai/responses", {"authorization": "Bearer eyJmade-up"}),
    ],
)
def test_azures_own_paths_never_go_to_openai(path, headers):
    assert address(path, headers, upstream=AZURE) == AZURE + path
    assert address(path, headers, upstreams={"azure": {"url": AZURE}}) == AZURE + path
    with pytest.raises(BadRequest, match=r"\[upstreams.azure\]"):
        address(path, headers)


def test_other_paths_go_where_they_did():
    assert address("/openai/v1/responses") == "https://api.openai.com/v1/responses"
    assert address("/api/chat") == "http://127.0.0.1:11434/api/chat"
    assert address("/api/v1/chat/completions").startswith("https://openrouter.ai/")


@pytest.mark.parametrize(
    "settings",
    [
        {"host": "0.0.0.0"},
        {"host": "0.0.0.0", "allow_anonymous": True},
        {"require_key": True},
        {"teams": {"platform": {"max_usd": 1}}},
        {"budgets": [{"name": "b", "team": "platform", "max_usd": 1, "period": "day"}]},
    ],
)
def test_only_a_lone_user_on_loopback_is_signed_for_without_a_key(settings):
    def needs_key(**settings):
        table = upstreams.resolve(Settings(upstreams={"bedrock": {"aws_sign": True}}, **settings))
        return table["bedrock"].needs_key({})

    assert needs_key(**settings) and not needs_key()


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ("[upstreams.azure]", "upstreams.azure.url: is missing"),
        ('[upstreams.bedrock]\naws_region = "Virginia"', "like us-east-1"),
        ('[upstreams.bedrock]\naws_profile = "prod"', "add aws_sign = true"),
        ('[upstreams.bedrock]\naws_sign = true\napi_key_env = "PATH"', "not both"),
    ],
)
def test_a_wrong_table_is_explained(tmp_path, table, problem):
    (tmp_path / "loopguard.toml").write_text(table)
    with pytest.raises(ConfigError, match=problem):
        Source.find(tmp_path / "loopguard.toml").read(serving=True)

"""Which URLs count as an LLM's, and what a child is told. Nothing here opens a connection."""

import ssl
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from loopguard.config import Settings, upstreams
from loopguard.frontends import origins
from loopguard.frontends.intercept import trust

CONFIG = {
    "upstreams": {
        "anthropic": {"url": "https://gateway.test/claude"},
        "team": {"url": "https://gateway.test/team/v1", "api_key_env": "TEAM_KEY"},
    }
}


@pytest.fixture
def core(monkeypatch):
    monkeypatch.setenv("TEAM_KEY", "made-up")
    settings = Settings.model_validate(CONFIG)
    return SimpleNamespace(settings=settings, upstreams=upstreams.resolve(settings))


def find(core, url):
    return origins.upstream_at(core, origins.origin_of(url), urlsplit(url).path)


@pytest.mark.parametrize(
    ("url", "name", "provider"),
    [
        ("https://api.openai.com/v1/responses", "openai", "openai"),
        ("https://API.OpenAI.com.:443/v1/responses", "openai", "openai"),
        ("https://acme.openai.azure.com/openai/v1/responses", "azure", "azure"),
        ("https://europe-west4-aiplatform.googleapis.com/v1/x", "vertex", "google"),
        ("https://bedrock-runtime.eu-west-1.amazonaws.com/model/m/converse", "bedrock", "aws"),
        ("http://localhost:11434/api/chat", "ollama", "free"),
    ],
)
def test_an_llm_host_is_known_with_its_price_list(core, url, name, provider):
    assert (find(core, url).name, find(core, url).provider) == (name, provider)


@pytest.mark.parametrize(
    "url",
    [
        "https://auth.openai.com/",
        "https://api.openai.com.example.test/",
        "https://s3.eu-west-1.amazonaws.com/",
        "https://oauth2.googleapis.com/token",
        "https://gateway.test:8443/",
        "http://127.0.0.1:8000/",
    ],
)
def test_any_other_host_is_left_alone(core, url):
    assert find(core, url) is None


def test_a_built_in_host_follows_the_config_to_another_url(core):
    found = find(core, "https://api.anthropic.com/v1/messages")
    assert found.address("/v1/messages") == "https://gateway.test/claude/v1/messages"


def test_a_free_path_does_not_make_its_whole_host_free():
    local = {"url": "https://gateway.test/local", "provider": "free"}
    settings = Settings.model_validate({"upstreams": {"local": local}})
    core = SimpleNamespace(settings=settings, upstreams=upstreams.resolve(settings))
    assert find(core, "https://gateway.test/local/v1/responses").provider == "free"
    assert find(core, "https://gateway.test/openai/v1/responses").provider == ""


def test_a_providers_key_goes_only_under_its_own_base_url(core):
    found = find(core, "https://gateway.test/team/v1/responses")
    assert (found.key, found.address("/team/v1/x")) == ("made-up", "https://gateway.test/team/v1/x")
    for path in ("/team/v1x/responses", "/claude/v1/messages", "/other"):
        assert find(core, f"https://gateway.test{path}").key is None


@pytest.fixture
def child_env(core, certificates, monkeypatch):
    def make(**inherited):
        for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        for name, value in inherited.items():
            monkeypatch.setenv(name, value)
        return trust.child_env(
            "127.0.0.1:4749", "a:b", certificates.ca, origins.known_origins(core)
        )

    return make


def test_the_bundle_keeps_the_systems_roots(child_env, certificates):
    roots = ssl.create_default_context(cafile=child_env()["SSL_CERT_FILE"]).get_ca_certs(True)
    assert ssl.PEM_cert_to_DER_cert(certificates.ca.read_text()) in roots
    assert len(roots) > 50


@pytest.mark.parametrize("name", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"])
def test_roots_that_the_user_chose_are_kept_and_not_widened(child_env, certificates, name):
    bundle = Path(child_env(**{name: str(certificates.cert)})[name]).read_text()
    assert bundle.split() == (certificates.cert.read_text() + certificates.ca.read_text()).split()


@pytest.mark.parametrize(
    ("given", "left"),
    [
        ("*", ""),
        ("localhost, .corp.test,10.0.0.0/8", "localhost,.corp.test,10.0.0.0/8"),
        ("*.openai.com,GATEWAY.test,wiki.test,.amazonaws.com", "wiki.test"),
    ],
)
def test_no_proxy_cannot_take_an_llm_host_round_the_guard(child_env, given, left):
    assert child_env(no_proxy=given)["no_proxy"] == left

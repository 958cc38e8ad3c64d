"""One proxy serves nearly every test here: caps come in a header, and each cloud has a name."""

import os

import pytest

from tests.support import Proxy
from tests.support.apis import MORE_APIS
from tests.wire.clouds.setting import AWS_ENV, CONFIG


@pytest.fixture(params=MORE_APIS, ids=repr)
def api(request):
    return request.param


@pytest.fixture(scope="package")
def cloud_proxy(provider_server, tmp_path_factory):
    url = provider_server.url
    folder = tmp_path_factory.mktemp("clouds")
    with Proxy(folder, url, config=CONFIG.format(url=url), env=AWS_ENV) as proxy:
        yield proxy


@pytest.fixture
def proxy(cloud_proxy, provider):
    return cloud_proxy


@pytest.fixture(autouse=True)
def no_cloud_logins(monkeypatch):
    """The SDKs in this process get none of the developer's credentials, and look for none."""
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "AZURE_", "GOOGLE_", "ANTHROPIC_", "OPENAI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("no_proxy", "*")

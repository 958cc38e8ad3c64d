"""A web site cannot use the agents' port, unless it has a key or the config allows it."""

import pytest

from loopguard.guard.responses import Refusal
from loopguard.guard.websites import check_origin
from tests.support import CHAT, Agent

LOCAL = """http://localhost:3000 http://127.0.0.1:5173 http://[::1]:8080 http://0.0.0.0:8000
http://app.localhost https://tauri.localhost tauri://localhost app://obsidian.md file://
vscode-file://vscode-app vscode-webview://1a2b chrome-extension://abc http://192.168.1.5:3000
http://172.17.0.2 http://host.docker.internal:8080 http://open-webui:8080 http://nas.local"""
PUBLIC = """https://example.com HTTP://Example.COM:4747 https://localhost.example.com http://8.8.8.8
https://127.0.0.1.example.com http://[2606:4700::1] https://example.com. https://local.dev null"""


@pytest.mark.parametrize("origin", LOCAL.split())
def test_apps_and_local_pages_pass(origin):
    check_origin({"origin": origin}, ())


@pytest.mark.parametrize("origin", PUBLIC.split())
def test_a_public_site_is_refused_until_it_is_allowed(origin):
    with pytest.raises(Refusal, match="allowed_origins"):
        check_origin({"origin": origin}, ("https://other.example", "*.example.org"))
    check_origin({"origin": origin}, (origin,))


@pytest.mark.parametrize(
    "site", ["https://Chat.Example.com/", "chat.example.com", "https://*.example.com", "*"]
)
def test_a_site_may_be_written_in_the_usual_ways(site):
    check_origin({"origin": "https://chat.example.com"}, (site,))


def test_a_site_needs_a_key_or_the_setting(launch, provider):
    proxy = launch(config='allowed_origins = ["https://ours.example"]')
    theirs, ours = {"origin": "https://theirs.example"}, {"origin": "https://ours.example"}
    refused = Agent(proxy, CHAT, headers=theirs).ask()
    assert (refused.status, refused.reason) == (403, "origin")
    assert proxy.http.options(proxy.url + "/v1/models", headers=theirs).status_code == 403
    assert not provider.requests
    assert Agent(proxy, CHAT, headers=ours).ask().status == 200
    key = proxy.cli("keys", "create", "--team", "web").stdout.strip()
    assert Agent(proxy, CHAT, headers=theirs | {"x-loopguard-key": key}).ask().status == 200

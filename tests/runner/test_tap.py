"""The run's own hop between the agent and its LoopGuard changes nothing."""

import json
import sys

import httpx
import pytest

from tests.support import APIS, CHAT, MESSAGES, MODEL, Gate, Raw, Reply, eventually
from tests.support.apis import BEDROCK_CLAUDE

from .harness import ONE_CALL, text_of


def test_bytes_errors_cuts_and_refusals_pass_as_they_are(project, provider, proxy):
    agent = ["sh", "-c", "echo $LOOPGUARD_URL > draft; mv draft url; sleep 300"]
    project.start("--server", proxy.url, "--goal", "It is heard.", agent=agent)
    eventually((project.path / "url").exists, seconds=90)
    with httpx.Client(base_url=project.read("url").strip(), trust_env=False, timeout=60) as http:

        def call(api, reply, size=1):
            provider.script(reply)
            body = api.request(MODEL, "Be brief.", [api.user("é" * size)], True, 100, True)
            body |= {"stream_options": {"include_usage": True}} if api is CHAT else {}
            headers = {**api.headers(), "x-unknown": "kept"}
            return http.stream("POST", api.path(MODEL, True), json=body, headers=headers)

        for api in APIS:
            gate = Gate()
            with call(api, Reply("Hello there.", gate=gate, gate_after=1), 2**20) as reply:
                chunks = reply.iter_raw()
                first = next(chunks)  # while the provider still holds the rest
                gate.open()
                assert first + b"".join(chunks) == provider.last.sent
            assert provider.last.raw == reply.request.content
            assert provider.last.headers["x-unknown"] == "kept"
            assert reply.headers["x-loopguard-action"] == "allow"
            assert not [name for name in provider.last.headers if "loopguard" in name.lower()]

        with call(CHAT, Reply("Packed.", encoding="gzip")) as reply:
            assert b"".join(reply.iter_raw()) == provider.last.sent
        with call(CHAT, Raw(b"slow down", 429, headers={"retry-after": "7"})) as reply:
            assert (reply.status_code, reply.read()) == (429, b"slow down")
            assert reply.headers["retry-after"] == "7"
        with call(CHAT, Reply("Hello.", cut_after=1)) as reply, pytest.raises(httpx.TransportError):
            reply.read()
        upgrade = {"connection": "upgrade", "upgrade": "websocket"}
        assert http.get("/v1/responses", headers=upgrade).status_code == 426


@pytest.mark.parametrize("where", ["private", "server"])
def test_the_judge_reads_what_claude_on_bedrock_said(project, provider, proxy, where):
    api = BEDROCK_CLAUDE
    body = api.request(MODEL, "Be brief.", [api.user("Work.")], True, 1000, True)
    call = ["ANTHROPIC_BEDROCK_BASE_URL", api.path(MODEL, True), api.headers(), body]
    provider.script(Reply("A claim from Bedrock."), Reply("Yes."))
    flags = ("--server", proxy.url) if where == "server" else ()
    bare = 'ANTHROPIC_BEDROCK_BASE_URL=$LOOPGUARD_URL "$@"'  # which leads to --upstream
    agent = ["sh", "-c", bare, "sh", sys.executable, "-Sc", ONE_CALL, json.dumps(call)]
    project.start(*flags, "--goal", "It is heard.", agent=agent).ended(0)
    assert "AGENT: A claim from Bedrock." in text_of(provider.last)


def test_every_call_names_the_project_and_carries_the_runs_tags(project, provider):
    """The provider stands in for a team's server here, to show what that would be sent."""
    status = Raw(json.dumps({"id": "run", "state": "active"}).encode())
    provider.script(*[status] * 50)
    fetch = "curl -s -H 'x-loopguard-tags: step=1' $OPENAI_BASE_URL/models"
    tags = "--tag", "project=atlas", "--tag", "env = ci"
    project.start("--server", provider.url, *tags, agent=["sh", "-c", fetch]).ended(0)
    [sent] = [request.headers for request in provider.requests if "models" in request.path]
    assert sent["x-loopguard-tags"] == "step=1; project=atlas; env=ci"
    assert sent["x-loopguard-project"] == "project"


def test_an_sdk_that_leaves_out_anthropics_v1_still_reaches_it(project, provider):
    project.configure(f'[upstreams.anthropic]\nurl = "{provider.url}"\n')
    body = MESSAGES.request(MODEL, "Be brief.", [MESSAGES.user("Work.")], True, 1000, False)
    call = json.dumps(["ANTHROPIC_BASE_URL", "/messages", MESSAGES.headers(), body])
    run = project.start(agent=[sys.executable, "-Sc", ONE_CALL, call], upstream=False)
    assert (run.ended(0)["turns"], provider.last.path) == (1, "/v1/messages")

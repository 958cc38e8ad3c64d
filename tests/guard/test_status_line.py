"""Codex and Gemini CLI are told why a stream waits. tests/agents has the real ones."""

import pytest

from tests.policy.approvals.desk import RULES, bash, control, decide, held
from tests.support import GEMINI, RESPONSES, Agent, Reply

CLIENTS = {
    RESPONSES: {"originator": "codex_cli_rs", "x-codex-turn-metadata": "{}"},
    GEMINI: {"user-agent": "GeminiCLI-tui/0.72.0/gemini-2.5-pro"},
}
each_client = pytest.mark.parametrize("api", CLIENTS, ids=repr)


@pytest.fixture
def proxy(shared_proxy, provider):
    return shared_proxy(config=RULES, shortened=("guard.admission._SILENT_SECONDS",))


def read_until(chunks, wanted):
    seen = b""
    while wanted not in seen:
        seen += next(chunks)
    return seen


def without_ours(stream):
    ours = (b"rs_loopguard", b'"thought":true', b"keepalive", b'"parts":[{"text":""}]}}]}')
    events = stream.replace(b"\r\n", b"\n").split(b"\n\n")
    return [event for event in events if not any(sign in event for sign in ours)]


@each_client
def test_a_waiting_approval_is_shown_and_the_reply_is_otherwise_the_providers(proxy, provider, api):
    provider.script(Reply("Cleaning.", [bash("rm -rf build/**/*")]))
    agent = Agent(proxy, api, stream=True, headers=CLIENTS[api])
    with agent.open() as response:
        chunks, approval = response.iter_raw(), held(proxy, agent.session)
        seen = read_until(chunks, f"approval needed: loopguard approve {approval['id']}".encode())
        assert seen.count(b"*") == 4, "the heading has two at each end, and none inside"
        assert api is GEMINI or b"response.output_item.done" in seen, "or Codex shows no heading"
        decide(proxy, agent.session, "approve")
        rest = b"".join(chunks)
    assert b"**Working**" in rest
    assert without_ours(seen + rest) == without_ours(provider.last.sent)


def test_a_program_that_only_borrows_codexs_name_is_sent_no_thought(proxy, provider):
    """OpenAI's SDK fails on an item that is never finished."""
    provider.script(Reply("Cleaning.", [bash("rm -rf build")]))
    agent = Agent(proxy, RESPONSES, stream=True, headers={"originator": "codex_cli_rs"})
    with agent.open() as response:
        chunks = response.iter_raw()
        seen = read_until(chunks, b"keepalive")
        decide(proxy, agent.session, "approve")
        assert b"rs_loopguard" not in seen + b"".join(chunks)


def test_a_denial_follows_a_message_that_codex_was_given_early(proxy, provider):
    provider.script(Reply("Formatting.", [bash("mkfs /dev/zebra")]))
    answer = Agent(proxy, RESPONSES, stream=True, headers=CLIENTS[RESPONSES]).ask()
    assert answer.text.startswith("Formatting.") and answer.text.endswith("Disks are off limits.")
    assert b"zebra" not in answer.raw


@each_client
def test_a_pause_is_shown(proxy, provider, api):
    provider.always(Reply("Hello."))
    agent = Agent(proxy, api, stream=True, headers=CLIENTS[api])
    agent.ask()
    control(proxy, agent.session, "pause")
    with agent.open() as response:
        chunks = response.iter_raw()
        read_until(chunks, f"paused by a person: loopguard resume {agent.session}".encode())
        control(proxy, agent.session, "resume")
        rest = b"".join(chunks)
    assert b"**Working**" in rest and rest.endswith(provider.last.sent)

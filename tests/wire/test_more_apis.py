"""Anthropic's threads, Gemini's Interactions, the two logins and the media routes, guarded."""

import anthropic
import httpx
import pytest
from google import genai
from google.genai import types

from tests.support import (
    GREP,
    KEY,
    MESSAGES,
    MODEL,
    NO_MATCHES,
    Agent,
    Reply,
    busy,
    filler,
    fresh_result,
    new_id,
    stuck,
)
from tests.support.apis import CHATGPT, CODE_ASSIST, INTERACTIONS
from tests.support.apis.base import SCHEMA
from tests.support.checks import NOTE_BY, STOP_BY, assert_noted_then_stopped, dollars

WAYS = {
    "interactions": (INTERACTIONS, {}),
    "interactions-streamed": (INTERACTIONS, {"stream": True}),
    "interactions-stored": (INTERACTIONS, {"chained": True}),
    "interactions-stored-streamed": (INTERACTIONS, {"chained": True, "stream": True}),
    "code-assist": (CODE_ASSIST, {}),
    "code-assist-streamed": (CODE_ASSIST, {"stream": True}),
    "chatgpt": (CHATGPT, {"stream": True, "limit": None}),
}
DENY = '[[approvals]]\ntool = "*"\naction = "deny"\n'


def agent_for(proxy, way, **options):
    api, usual = WAYS[way]
    return Agent(proxy, api, **usual, **options)


def all_accepted(provider):
    return [call.sent for call in provider.calls if call.status != 200] == []


@pytest.mark.parametrize("way", WAYS)
def test_a_loop_is_noted_stopped_and_metered(proxy, provider, way):
    provider.always(stuck)
    agent = agent_for(proxy, way)
    answers = agent.run()
    assert_noted_then_stopped(answers)
    assert answers[-1].text.startswith("I could not find it.") and "[LoopGuard]" in answers[-1].text
    assert all_accepted(provider) and proxy.settled(agent.session)["usd"] == dollars(provider.usd)


@pytest.mark.parametrize("way", WAYS)
def test_healthy_work_passes_unchanged_and_ends_in_an_answer_at_its_cap(proxy, provider, way):
    provider.always(busy)
    agent = agent_for(proxy, way, headers={"x-loopguard-caps": "max_usd=5; max_turns=9"})
    answers = agent.run(fresh_result)
    assert (len(answers), answers[-1].action, answers[-1].reason) == (
        9,
        "final_answer",
        "max_turns",
    )
    assert [call.raw for call in provider.calls[:6]] == agent.sent[:6] and all_accepted(provider)


@pytest.mark.parametrize("way", [*WAYS, "thread", "thread-streamed"])
def test_a_denied_call_never_arrives_and_the_conversation_goes_on(shared_proxy, provider, way):
    proxy = shared_proxy(config=DENY)
    provider.script(Reply("Let me look.", [GREP]), Reply("Done."))
    if way in WAYS:
        agent = agent_for(proxy, way)
    else:
        agent = Agent(proxy, MESSAGES, chained=True, stream="streamed" in way)
    denied = agent.step()
    assert not denied.calls and "[LoopGuard]" in denied.text
    assert agent.say("Then do without.").ask().text == "Done." and all_accepted(provider)


def run_tools(proxy, stream, caps="", result=lambda: NO_MATCHES):
    """Run Anthropic's own tool runner at its defaults, and return its last text."""

    @anthropic.beta_tool
    def bash(command: str) -> str:
        """Run a command."""
        return result()

    client = anthropic.Anthropic(
        base_url=proxy.url,
        api_key=KEY,
        default_headers={"x-loopguard-caps": caps},
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
    )
    runner = client.beta.messages.tool_runner(
        model=MODEL,
        max_tokens=1000,
        tools=[bash],
        messages=[{"role": "user", "content": f"Find {new_id()}."}],
        stream=stream,
        max_iterations=60,
    )
    return runner.until_done().content[-1].text


def test_anthropics_tool_runner_is_noted_and_stopped_on_its_thread(proxy, provider, stream):
    provider.always(stuck)
    text = run_tools(proxy, stream)
    calls = provider.calls
    assert text.startswith("I could not find it.") and "[LoopGuard]" in text
    assert calls[1].json["thread"]["type"] == "continue" and all_accepted(provider)
    assert calls[NOTE_BY].notes and len(calls) <= STOP_BY + 1 and calls[-1].tools_off


def test_anthropics_tool_runner_is_left_alone_while_its_calls_differ(proxy, provider, stream):
    provider.always(lambda request: busy(request) if len(provider.calls) < 12 else Reply("Done."))
    assert run_tools(proxy, stream, result=lambda: filler(50)) == "Done."
    assert not any(call.notes for call in provider.calls)


@pytest.mark.parametrize("caps", ["max_usd=0.5", "max_turns=4"])
def test_anthropics_tool_runner_gets_a_final_answer_under_its_cap(proxy, provider, stream, caps):
    provider.always(busy)
    text = run_tools(proxy, stream, caps, result=lambda: filler(3000))
    assert text.startswith("Here is what I did.") and all_accepted(provider)
    assert 0.25 < provider.usd <= 0.5 if "usd" in caps else len(provider.calls) == 4


def test_googles_sdk_reads_a_stored_interaction_that_is_stopped(proxy, provider):
    provider.always(stuck)
    options = types.HttpOptions(base_url=proxy.url, client_args={"trust_env": False})
    client = genai.Client(api_key=KEY, vertexai=False, http_options=options)
    tools, turn = [{"type": "function", "name": "bash", "parameters": SCHEMA}], {"input": new_id()}
    for _ in range(STOP_BY + 1):
        reply = client.interactions.create(model=MODEL, tools=tools, **turn)
        calls = [step for step in reply.steps if step.type == "function_call"]
        if not calls:
            break
        result = {"type": "function_result", "call_id": calls[0].id, "result": NO_MATCHES}
        turn = {"input": [result | {"name": "bash"}], "previous_interaction_id": reply.id}
    assert reply.status == "completed" and "[LoopGuard]" in reply.output_text


MEDIA = {
    "images/generations": {"json": {"model": "gpt-image-1", "prompt": "A cat.", "n": 2}},
    "images/edits": {
        "data": {"model": "gpt-image-1", "prompt": "A hat.", "stream": "true"},
        "files": {"image": ("cat.png", b"\x89PNG" + bytes(500))},
    },
    "audio/transcriptions": {
        "data": {"model": "gpt-4o-transcribe"},
        "files": {"file": ("talk.wav", bytes(64_000))},
    },
}


@pytest.mark.parametrize("route", MEDIA)
def test_images_and_transcription_are_metered_and_capped(proxy, provider, route):
    def post(caps):
        session = new_id("test-")
        headers = {"authorization": f"Bearer {KEY}", "x-loopguard-caps": caps}
        url = f"{proxy.url}/s/{session}/openai/v1/{route}"
        return httpx.post(url, headers=headers, trust_env=False, **MEDIA[route]), session

    reply, session = post("max_usd=20")
    assert reply.status_code == 200, reply.text
    view = proxy.settled(session)
    assert view["input_tokens"] + view["output_tokens"] == provider.tokens > 0
    assert view["usd"] > 0 and not view["unpriced_calls"]
    assert post(f"max_usd={view['usd'] / 2:.9f}")[0].status_code == 402

"""The transport under the official SDKs, and the blocks that name sessions and phases."""

import asyncio
import gc
import os
import re
import subprocess
import sys
from datetime import timedelta
from unittest import mock

import anthropic
import httpx
import httpx2
import openai
import pytest
from google import genai
from google.genai import errors, types

import loopguard
from tests.support import (
    CHAT,
    KEY,
    MESSAGES,
    MODEL,
    Agent,
    Gate,
    Provider,
    Raw,
    Reply,
    at_once,
    eventually,
    sdks,
    stuck,
)
from tests.support.checks import assert_rejected, dollars
from tests.support.proxy import scratch_env
from tests.support.reference import ROOT

from .ways import InProcess

HELLO = {"model": MODEL, "max_tokens": 100, "messages": [{"role": "user", "content": "Hi."}]}


@pytest.fixture
def way(shared_way, provider):
    return shared_way(InProcess)


@pytest.fixture
def guard(way):
    return way.inner


def connect(sdk, url, transport):
    if sdk is sdks.GoogleGenAI:
        given = {"transport": transport}
        options = types.HttpOptions(base_url=url, client_args=given, async_client_args=given)
        return genai.Client(api_key=KEY, vertexai=False, http_options=options)
    if sdk is sdks.Anthropic:
        http = anthropic.DefaultHttpxClient(transport=transport)
        return anthropic.Anthropic(base_url=url, api_key=KEY, http_client=http)
    http = openai.DefaultHttpxClient(transport=transport)
    return openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, http_client=http)


@pytest.fixture(params=[sdks.OpenAIChat, sdks.OpenAIResponses, sdks.Anthropic, sdks.GoogleGenAI])
def sdk_agent(request, guard, provider, stream, monkeypatch):
    # A client that mounted the environment's proxy would go round the transport.
    monkeypatch.setenv("HTTP_PROXY", provider.url)

    class Guarded(request.param):
        def connect(self, url):
            return connect(request.param, url, guard.transport())

    return Guarded(provider.url, stream)


def test_each_sdk_is_stopped_in_a_loop_and_metered(guard, provider, sdk_agent):
    provider.always(stuck)
    with guard.session() as session:
        assert "cut short" in sdk_agent.run()
    usage = session.usage()
    assert (usage.turns, usage.reason) == (len(provider.calls), "loop")
    assert usage.usd == dollars(provider.usd)


def test_each_sdk_raises_its_own_error_at_a_cap(guard, provider, sdk_agent):
    with guard.session(max_usd=1e-7), pytest.raises(sdk_agent.error, match="max_usd"):
        sdk_agent.step()
    assert not provider.calls


async def ask_openai(url, transport, stream):
    http = openai.DefaultAsyncHttpxClient(transport=transport)
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY, http_client=http) as client:
        reply = await client.chat.completions.create(**HELLO, stream=stream)
        if stream:
            return "".join([chunk.choices[0].delta.content or "" async for chunk in reply])
        return reply.choices[0].message.content


async def ask_anthropic(url, transport, stream):
    http = anthropic.DefaultAsyncHttpxClient(transport=transport)
    async with anthropic.AsyncAnthropic(base_url=url, api_key=KEY, http_client=http) as client:
        if not stream:
            return (await client.messages.create(**HELLO)).content[0].text
        async with client.messages.stream(**HELLO) as reply:
            return await reply.get_final_text()


async def ask_gemini(url, transport, stream):
    client = connect(sdks.GoogleGenAI, url, transport)
    if not stream:
        return (await client.aio.models.generate_content(model=MODEL, contents="Hi.")).text
    reply = await client.aio.models.generate_content_stream(model=MODEL, contents="Hi.")
    return "".join([chunk.text or "" async for chunk in reply])


@pytest.mark.parametrize("ask", [ask_openai, ask_anthropic, ask_gemini])
def test_async_tasks_each_keep_their_own_session(guard, provider, ask, stream):
    async def task(calls):
        with guard.session() as session:
            for _ in range(calls):
                assert await ask(provider.url, guard.transport(), stream) == "Hello there."
        with (
            guard.session(max_turns=0),
            pytest.raises((openai.APIStatusError, anthropic.APIStatusError, errors.APIError)),
        ):
            await ask(provider.url, guard.transport(), stream)
        return session.usage()

    async def both():
        return await asyncio.gather(task(1), task(2))

    one, two = asyncio.run(both())
    assert (one.turns, two.turns, one.usd + two.usd) == (1, 2, dollars(provider.usd))


def test_a_phase_has_caps_of_its_own_and_the_session_goes_on(way, guard):
    agent = Agent(way, CHAT, session=None)
    with guard.session(max_turns="10", timeout=timedelta(hours=1)) as session:
        with guard.phase("analysis", max_turns=1, max_tokens="15k"):
            assert agent.ask().status == 200
            assert_rejected(agent.say("More.").ask(), "max_turns")
        assert agent.ask().action == "allow"
    assert session.usage().turns == 2


def test_a_sessions_own_transport_holds_in_other_threads(guard, provider):
    with guard.session() as session:
        client = httpx2.Client(transport=session.transport())
    url = provider.url + CHAT.path(MODEL, False)
    replies = at_once([lambda: client.post(url, json=HELLO)] * 4)
    assert {reply.headers["x-loopguard-session"] for reply in replies} == {session.id}
    assert session.usage().turns == 4


def test_a_host_that_the_config_does_not_name_is_guarded_too(guard):
    with Provider() as other, guard.session() as session:
        httpx.Client(transport=guard.transport()).post(f"{other.url}/v1/messages", json=HELLO)
        assert session.usage().usd == dollars(other.usd) != 0


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_the_clients_timeout_raises_its_own_librarys_error(guard, library):
    # Not the shared provider: a call may arrive after its client gave up, and so in the next test.
    with Provider() as silent:
        silent.always(Reply("Late.", gate=Gate()))
        url = f"{silent.url}/v1/messages"
        options = {"transport": guard.transport(), "timeout": 0.05}
        with pytest.raises(library.ReadTimeout):
            library.Client(**options).post(url, json=HELLO | {"stream": True})
        with pytest.raises(library.ReadTimeout):
            asyncio.run(library.AsyncClient(**options).post(url, json=HELLO | {"stream": True}))


def test_a_stream_that_is_dropped_unclosed_lets_go_of_its_hold(way, guard, provider):
    provider.script(Reply("Nobody listens.", gate=Gate(), gate_after=1))
    url, body = f"{provider.url}/v1/messages", HELLO | {"stream": True}
    with guard.session() as session:
        way.http.send(way.http.build_request("POST", url, json=body), stream=True)
    gc.collect()
    eventually(lambda: session.usage().estimated, "the call to be charged")


def test_a_reply_larger_than_the_buffer_arrives_whole(way, provider):
    chunks = [bytes([n]) * 2**18 for n in range(40)]
    provider.script(Raw(chunks, content_type="application/octet-stream"))
    assert way.http.get(f"{provider.url}/v1/files/f/content").content == b"".join(chunks)


def test_a_request_over_the_limit_is_refused(way, provider):
    assert Agent(way, MESSAGES).post(b" " * (2**26 + 1)).status == 413
    assert not provider.requests


@pytest.mark.parametrize(
    ("arguments", "error", "named"),
    [
        ({"max_usd": "lots"}, loopguard.ConfigError, "max_usd"),
        ({"max_usd": -1}, loopguard.ConfigError, "max_usd"),
        ({"max_usd": float("nan")}, loopguard.ConfigError, "max_usd"),
        ({"max_turns": 1.5}, loopguard.ConfigError, "max_turns"),
        ({"max_dollars": 1}, TypeError, "max_dollars"),
        ({"name": "two words"}, loopguard.ConfigError, "two words"),
    ],
)
def test_a_bad_cap_or_name_is_refused_before_any_call(guard, arguments, error, named):
    with pytest.raises(error, match=named), guard.session(**arguments):
        pass


def test_a_block_cannot_take_calls_out_from_under_an_outer_cap(guard):
    for outer, inner in ((guard.session, guard.session), (guard.phase, guard.phase)):
        with outer("outer"), inner("inner", max_turns=1):
            pass
        refusal = pytest.raises(loopguard.ConfigError, match="inside a block with caps")
        with outer("outer", max_turns=2), refusal, inner("inner"):
            pass


def test_a_closed_guard_sends_nothing(tmp_path, provider):
    with InProcess(tmp_path, provider) as way:
        client = way.client()
        client.get(f"{provider.url}/v1/models")
    with pytest.raises(RuntimeError, match="closed"):
        client.get(f"{provider.url}/v1/models")
    assert len(provider.requests) == 1


def run_program(way, text):
    folder = way.folder
    return subprocess.run(
        [sys.executable, "-W", "ignore:This process", "-c", text],
        cwd=folder,
        env=scratch_env(folder, LOOPGUARD_DATABASE=str(folder / "ledger.db")),
        capture_output=True,
        text=True,
        timeout=90,
    )


CARELESS = """
import gzip, json, os, threading, httpx, loopguard

guard = loopguard.LoopGuard()
client = httpx.Client(transport=guard.transport(), base_url={url!r})
with guard.session("careless"):
    request = client.build_request("POST", "/v1/messages", json={body!r} | dict(stream=True))
    left_open = client.send(request, stream=True)

if os.fork() == 0:
    try:
        client.get("/v1/models")
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()

def after_the_main_thread():
    threading.main_thread().join()
    packed = gzip.compress(json.dumps({body!r}).encode())  # unpacked in a pool, which has shut
    with guard.session("careless"):
        client.post("/v1/messages", content=packed, headers={{"content-encoding": "gzip"}})

threading.Thread(target=after_the_main_thread).start()
"""


def test_a_program_that_closes_nothing_ends_and_loses_no_spend(way, provider):
    provider.script(Reply("Unread.", gate=Gate(), gate_after=1))
    done = run_program(way, CARELESS.format(url=provider.url, body=HELLO))
    assert (done.returncode, done.stderr) == (0, "")
    assert "fork" in done.stdout
    usage = way.usage("careless")
    assert (usage["turns"], usage["estimated"], len(provider.calls)) == (2, True, 2)
    assert usage["usd"] > provider.calls[1].usage.usd


def test_the_examples_in_the_manual_run(way, provider, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    urls = {
        "OPENAI_BASE_URL": f"{provider.url}/v1",
        "ANTHROPIC_BASE_URL": provider.url,
        "GOOGLE_GEMINI_BASE_URL": provider.url,
    }
    keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), KEY)
    env = scratch_env(way.folder, LOOPGUARD_DATABASE=str(way.folder / "ledger.db"), **urls, **keys)
    monkeypatch.chdir(way.folder)
    names = {}
    with mock.patch.dict(os.environ, env, clear=True):  # here, where the SDKs are imported
        exec("\n".join(blocks), names)
    names["guard"].close()
    assert way.usage("nightly-report")["turns"] == 2


def test_importing_the_package_loads_nothing_else(way):
    code = "import sys, loopguard; print([m for m in sys.modules if m.startswith('loopguard')])"
    assert run_program(way, code).stdout == "['loopguard']\n"


def test_an_async_upload_is_streamed_and_stops_at_a_refusal(guard, provider):
    taken = []

    async def pieces():
        for number in range(70):
            taken.append(number)
            yield bytes(2**20)

    async def post(path):
        async with httpx.AsyncClient(transport=guard.transport()) as http:
            return (await http.post(provider.url + path, content=pieces())).status_code

    assert asyncio.run(post("/v1/messages")) == 413 and len(taken) < 70
    provider.script(Raw(b"{}"))
    assert asyncio.run(post("/v1/files")) == 200 and len(provider.last.raw) == 70 * 2**20

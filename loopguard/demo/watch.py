"""`loopguard demo --watch`: the live page, with scripted agents to watch and step in on."""

import asyncio
import contextlib
import itertools
import random
import signal
import tempfile
from functools import partial
from pathlib import Path

import aiohttp

from loopguard.admin import tokens
from loopguard.config import Settings
from loopguard.demo.agents import AGENTS, ScriptedAgent
from loopguard.demo.provider import TOOLS, Json, answer, scripted_provider, tool_call
from loopguard.server import Server

_SETTINGS = {
    "session": {"max_usd": 5},
    "loops": {"on_stop": "pause"},
    "approvals": [{"tool": "bash", "match": "rm -rf|git push"}],
    "budgets": [
        {"name": "everyone", "max_usd": 2_000, "period": "day", "timezone": "local"},
        {"name": "opus", "models": "*opus*", "max_usd": 100, "period": "week"},
    ],
}
_AGENTS_BY_TASK = {agent.task: agent for agent in AGENTS}
_STEERED = "the person who oversees this run"  # from the note that carries a steer
_REST_SECONDS = 30


async def _model(stopping: asyncio.Event, request: Json) -> Json:
    messages = request["messages"]
    agent = _AGENTS_BY_TASK[messages[1]["content"]]
    done = sum(message["role"] == "tool" for message in messages)
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(stopping.wait(), agent.seconds * random.uniform(0.6, 1.4))
    if _STEERED in str(messages[-1]["content"]) and agent.stuck_on:
        return tool_call("bash", command="grep -rn max_retries vendor")
    if request.get("tool_choice") == "none" or "vendor/" in str(messages[-1]["content"]):
        return answer("Here is what I did, and what remains.")
    if done < len(agent.steps):
        return tool_call("bash", command=agent.steps[done][0])
    return tool_call("bash", command=agent.stuck_on) if agent.stuck_on else answer("Done.")


async def _run(http: aiohttp.ClientSession, url: str, agent: ScriptedAgent) -> None:
    results = {
        **dict(agent.steps),
        "grep -rn max_retries vendor": "vendor/http.py:9: max_retries=3",
    }
    messages: list[Json] = [
        {"role": "system", "content": "Use your tools, and check your work. " * agent.context},
        {"role": "user", "content": agent.task},
    ]
    while True:
        body = {"model": agent.model, "messages": messages, "tools": TOOLS, "max_tokens": 2_000}
        phase = agent.phase_at(len(messages) // 2 - 1)
        headers = {"x-loopguard-phase": phase} if phase else {}
        async with http.post(url, json=body, headers=headers) as reply:
            if not reply.ok:
                return
            message = (await reply.json())["choices"][0]["message"]
        if not message.get("tool_calls"):
            return
        [call] = message["tool_calls"]
        found = (text for step, text in results.items() if step in call["function"]["arguments"])
        result = next(found, "No matches found")
        messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": result}]


async def _run_repeatedly(http: aiohttp.ClientSession, url: str, agent: ScriptedAgent) -> None:
    for number in itertools.count(1):
        session = agent.name + (f"-{number}" if number > 1 else "")
        await _run(http, f"{url}/s/{session}/v1/chat/completions", agent)
        await asyncio.sleep(_REST_SECONDS)


async def watch() -> None:
    """Runs until interrupted. Free ports and a ledger of its own keep it clear of a real server."""
    stopping, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stopping.set))
    async with contextlib.AsyncExitStack() as stack:
        ledger = Path(stack.enter_context(tempfile.TemporaryDirectory()), "demo.db")
        upstream = await stack.enter_async_context(scripted_provider(partial(_model, stopping)))
        place = {"port": 0, "admin_port": 0, "upstream": upstream, "database": str(ledger)}
        server = await stack.enter_async_context(Server(Settings.model_validate(_SETTINGS | place)))
        patient = aiohttp.ClientTimeout()  # a pause can be long
        http = aiohttp.ClientSession(timeout=patient, headers={"user-agent": "demo-agent"})
        await stack.enter_async_context(http)
        print(
            f"{len(AGENTS)} scripted agents are at work. Nothing leaves this machine, and nothing "
            "is paid for.\nSteer the one that loops, and decide on the one that asks.\n\n"
            f"    {server.admin_url}/#token={tokens.for_link(server.token)}\n\n"
            "Ctrl-C ends the demo."
        )
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(_run_repeatedly(http, server.url, agent)) for agent in AGENTS
            ]
            await stopping.wait()
            for task in tasks:
                task.cancel()

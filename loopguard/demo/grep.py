"""An agent that would grep 47 times, played once only observed and once guarded."""

import re
import tempfile
from pathlib import Path

import aiohttp

from loopguard.config import Settings
from loopguard.demo.provider import TOOLS, Json, answer, scripted_provider, tool_call
from loopguard.server import Server
from loopguard.store import queries
from loopguard.store.records import Session
from loopguard.units import format_usd

GREPS = 47
MODEL = "claude-sonnet-4-5"
_COMMAND = "grep -rn MAX_RETRIES src"
# About as long as a coding agent's instructions and tool definitions.
_INSTRUCTIONS = "You are a careful coding agent. Use your tools, and check your work. " * 700


async def _stubborn_model(request: Json) -> Json:
    greps = sum(message["role"] == "tool" for message in request["messages"])
    if greps < GREPS and request.get("tool_choice") != "none":
        return tool_call("bash", command=_COMMAND)
    return answer("I could not find MAX_RETRIES in src. It may come from a dependency.")


async def _agent(url: str, narrate: bool) -> None:
    messages: list[Json] = [
        {"role": "system", "content": _INSTRUCTIONS},
        {"role": "user", "content": "Find where MAX_RETRIES is set, and raise it to 5."},
    ]
    async with aiohttp.ClientSession(raise_for_status=True) as http:
        for turn in range(1, GREPS + 2):
            body = {"model": MODEL, "messages": messages, "tools": TOOLS}
            async with http.post(f"{url}/s/demo/v1/chat/completions", json=body) as reply:
                action = reply.headers["x-loopguard-action"]
                message = (await reply.json())["choices"][0]["message"]
            if narrate:
                _narrate(turn, action, message)
            if not message.get("tool_calls"):
                return
            call_id = message["tool_calls"][0]["id"]
            messages += [
                message,
                {"role": "tool", "tool_call_id": call_id, "content": "No matches found"},
            ]


def _narrate(turn: int, action: str, message: Json) -> None:
    if action == "note":
        print("     LoopGuard adds a note: same call, same result, try something else")
    elif action == "final_answer":
        print("     LoopGuard stops the loop: tools off, one last call for an answer")
    text = message["content"] or f"{_COMMAND}  ->  No matches found"
    print(f"{turn:3}  " + re.sub(r"\n\n|(?<=\.) (?=[A-Z])", "\n     ", text))  # a sentence a line


async def _run(upstream: str, database: Path, guarded: bool) -> Session:
    settings = Settings(
        port=0, admin_port=0, upstream=upstream, database=str(database), observe=not guarded
    )
    async with Server(settings) as server:
        await _agent(server.url, narrate=guarded)
        with server.services.database.read() as connection:
            session = queries.session(connection, "demo")
    assert session is not None
    return session


async def play() -> None:
    print(
        "An agent looks for a constant that is not there. The model is "
        f"scripted, and priced as {MODEL}.\n"
    )
    with tempfile.TemporaryDirectory() as folder:
        async with scripted_provider(_stubborn_model) as upstream:
            guarded = await _run(upstream, Path(folder, "guarded.db"), guarded=True)
            alone = await _run(upstream, Path(folder, "alone.db"), guarded=False)
    print()
    for label, session, ending in (
        ("Without", alone, f"{GREPS} greps, then an answer"),
        ("With", guarded, "stopped, and told why"),
    ):
        print(
            f"{label + ' LoopGuard':18}{session.account.turns:3} calls  "
            f"{format_usd(session.account.usd):8} {ending}"
        )
    print("\nGuard a real agent with: loopguard setup claude --service --max-usd 5")

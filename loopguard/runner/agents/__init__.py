"""What some agents need beyond base URL variables. None of the user's files is edited."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from loopguard.runner.agents import claude, codex, gemini, opencode
from loopguard.runner.agents.launch import Launch, Pointer
from loopguard.runner.routing import Routing

__all__ = ["Launch", "Pointer", "pointer_for", "recognise"]

_AGENTS = {
    "claude": claude,
    "claude-code": claude,
    "codex": codex,
    "gemini": gemini,
    "gemini-cli": gemini,
    "opencode": opencode,
    "opencode-ai": opencode,
}
_LAUNCHERS = ("env", "npx", "bunx", "pnpm", "node", "nice", "nohup", "timeout", "caffeinate")


def recognise(command: Sequence[str]) -> int | None:
    """Where a known agent stands in a command such as `npx -y @openai/codex@latest exec`."""
    words = command if _name(command[0]) in _LAUNCHERS else command[:1]
    return next((at for at, word in enumerate(words) if _name(word) in _AGENTS), None)


def _name(word: str) -> str:
    return re.sub(r"@.*|\.js$", "", Path(word).name)


def pointer_for(command: Sequence[str], routing: Routing) -> Pointer | None:
    """Reads the agent's own settings, and adds the upstreams that they name to `routing`."""
    at = recognise(command)
    if at is None:
        return None
    assigned = (word.split("=", 1) for word in command[:at] if re.match(r"\w+=", word))
    env = os.environ | dict(assigned)
    pointer: Pointer = _AGENTS[_name(command[at])].prepare(list(command[at + 1 :]), env, routing)
    return pointer

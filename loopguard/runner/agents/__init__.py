"""What some agents need beyond base URL variables. None of the user's files is edited."""

import os
import re
from collections.abc import Sequence

from loopguard.runner.agents import claude, codex, gemini, opencode
from loopguard.runner.agents.launch import Launch, Pointer
from loopguard.runner.command import find_program, program_name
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


def recognise(command: Sequence[str]) -> int | None:
    """Where a known agent stands in the command."""
    return find_program(command, _AGENTS)


def pointer_for(command: Sequence[str], routing: Routing) -> Pointer | None:
    """Reads the agent's own settings, and adds the upstreams that they name to `routing`."""
    at = recognise(command)
    if at is None:
        return None
    assigned = (word.split("=", 1) for word in command[:at] if re.match(r"\w+=", word))
    env = os.environ | dict(assigned)
    pointer: Pointer = _AGENTS[program_name(command[at])].prepare(
        list(command[at + 1 :]), env, routing
    )
    return pointer

"""What some agents need beyond base URL variables. None of the user's files is edited.

To add an agent, write a module with `NAMES` and `configure`, and list it in `_MODULES`.
"""

import os
import re
from collections.abc import Sequence

from loopguard.errors import ConfigError
from loopguard.runner.agents import (
    aider,
    claude,
    cline,
    codex,
    continue_cli,
    gemini,
    mini_swe_agent,
    opencode,
    openhands,
    pi,
    qwen,
)
from loopguard.runner.agents.launch import CannotGuard, Launch
from loopguard.runner.command import find_program, program_name
from loopguard.runner.output import warn
from loopguard.runner.routing import Routing

__all__ = ["Launch", "configure", "recognise"]

_MODULES = (
    *(aider, claude, cline, codex, continue_cli, gemini),
    *(mini_swe_agent, opencode, openhands, pi, qwen),
)
_BY_NAME = {name: module for module in _MODULES for name in module.NAMES}


def recognise(command: Sequence[str]) -> int | None:
    """Return the index of a known agent in the command."""
    return find_program(command, _BY_NAME)


def configure(
    command: Sequence[str], launch: Launch, routing: Routing, require_guard: bool
) -> None:
    """Point a known agent at the run, and add the upstreams that its settings name to `routing`.

    Its module is given the user's variables, since `launch.env` has the run's base URLs.
    """
    at = recognise(command)
    if at is None:
        return
    assigned = (word.split("=", 1) for word in command[:at] if re.match(r"\w+=", word))
    env = os.environ | dict(assigned)
    module = _BY_NAME[program_name(command[at])]
    try:
        module.configure(launch, env, routing)
    except CannotGuard as why:
        if require_guard:
            raise ConfigError(f"--require-guard: {why}") from None
        warn(f"its calls may not be guarded: {why}")

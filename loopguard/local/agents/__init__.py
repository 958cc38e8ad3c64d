"""The agents that `loopguard setup` knows. To add one, write a module and list it here."""

from collections.abc import Callable
from typing import Protocol

from loopguard.local.agents import claude, codex, gemini, opencode
from loopguard.local.plan import Plan


class AgentSetup(Protocol):
    TITLE: str

    def configure(self, plan: Plan) -> None:
        """Add the edits that point the agent at LoopGuard. Raises `ConfigError` if none can."""

    def bypass(self, serves: Callable[[str], bool]) -> str:
        """Say why the agent would skip LoopGuard in this folder and shell, or return "".

        `serves` tells whether a base URL leads to LoopGuard.
        """


AGENTS: dict[str, AgentSetup] = {
    "claude": claude,
    "codex": codex,
    "gemini": gemini,
    "opencode": opencode,
}

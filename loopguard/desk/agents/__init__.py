"""The agents that `loopguard setup` knows. To add one, write a module and list it here."""

from typing import Protocol

from loopguard.desk.agents import claude, codex, gemini, opencode
from loopguard.desk.plan import Plan


class AgentSetup(Protocol):
    TITLE: str

    def configure(self, plan: Plan) -> None:
        """Add the edits that point the agent at LoopGuard. Raises `ConfigError` if none can."""

    def overrides(self) -> list[tuple[str, str]]:
        """List the base URLs that beat ours in this folder and shell, each after its source."""


AGENTS: dict[str, AgentSetup] = {
    "claude": claude,
    "codex": codex,
    "gemini": gemini,
    "opencode": opencode,
}

"""The agents of `loopguard demo --watch`."""

from typing import NamedTuple

_MODULES = (
    "accounts billing cart catalog checkout coupons emails exports invoices ledger orders "
    "payments refunds reports search shipping stock taxes users webhooks"
)


class ScriptedAgent(NamedTuple):
    name: str
    task: str
    model: str
    context: int  # how long its instructions are, which sets its cost
    seconds: float  # that its model takes for a turn
    steps: list[tuple[str, str]]  # commands, with their output
    stuck_on: str = ""  # a command that it then repeats until a person steers it
    phases: tuple[str, ...] = ()

    def phase_at(self, step: int) -> str:
        share = step * len(self.phases) // (len(self.steps) + 1)
        return self.phases[share] if self.phases else ""


def _each_module(*steps: tuple[str, str]) -> list[tuple[str, str]]:
    return [
        (command.format(module), output.format(module))
        for module in _MODULES.split()
        for command, output in steps
    ]


AGENTS = (
    ScriptedAgent(
        "raise-retry-limit",
        "Find where MAX_RETRIES is set, and raise it to 5.",
        "claude-sonnet-4-5",
        context=1_500,
        seconds=2.5,
        steps=[("ls src", "client.py config.py"), ("cat src/config.py", "from http import *")],
        stuck_on="grep -rn MAX_RETRIES src",
    ),
    ScriptedAgent(
        "release-2.4",
        "Release version 2.4.",
        "gpt-4.1",
        context=1_200,
        seconds=1.5,
        steps=[
            ("git log --oneline v2.3..", "Fix rounding in refunds"),
            ("pytest -q", "212 passed"),
            ("git tag v2.4", "Tagged v2.4"),
            ("git push --force origin main --tags", "main -> main (forced update)"),
            ("rm -rf dist build", "removed directory 'dist'"),
        ],
    ),
    ScriptedAgent(
        "migrate-to-async",
        "Move every module to the async driver.",
        "claude-opus-4-5",
        context=2_400,
        seconds=3,
        steps=_each_module(
            ("cat src/{}.py", "def load_{}(db): ..."),
            ("python tools/to_async.py src/{}.py", "Rewrote load_{0} and save_{0}"),
        ),
        phases=("migrate", "verify"),
    ),
    ScriptedAgent(
        "write-api-docs",
        "Document every module.",
        "claude-haiku-4-5",
        context=900,
        seconds=2,
        steps=_each_module(
            ("pydoc shop.{}", "class {}: load, save"),
            ("python tools/document.py shop.{}", "Wrote docs/{}.md"),
        ),
    ),
)

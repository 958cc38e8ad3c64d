"""The agent's command line: which program it runs, and where the prompt goes."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from loopguard.config import ConfigError
from loopguard.runner.scripts import Unsafe, shell_scripts

PLACEHOLDER = "{prompt}"
VARIABLE = "LOOPGUARD_PROMPT"

_LAUNCHERS = ("env", "npx", "bunx", "pnpm", "node", "nice", "nohup", "timeout", "caffeinate")
# By the quote that is open where it stands.
_EXPANSIONS = {"": f'"${VARIABLE}"', '"': f"${{{VARIABLE}}}", "'": f"'\"${VARIABLE}\"'"}


def program_name(word: str) -> str:
    return re.sub(r"@.*|\.js$", "", Path(word).name)


def find_program(command: Sequence[str], names: Collection[str]) -> int | None:
    """Where one of these stands in a command such as `npx -y @openai/codex@latest exec`."""
    words = command if program_name(command[0]) in _LAUNCHERS else command[:1]
    return next((at for at, word in enumerate(words) if program_name(word) in names), None)


def with_prompt(command: Sequence[str], prompt: str) -> list[str]:
    """A prompt holds checks' output, so a shell's script gets a variable, not the text."""
    scripts = require_safe(command)
    return [
        _with_variable(word) if at in scripts else word.replace(PLACEHOLDER, prompt)
        for at, word in enumerate(command)
    ]


def require_safe(command: Sequence[str]) -> set[int]:
    """Refuses a command that would run the prompt as code. Gives its shell scripts' places."""
    try:
        return shell_scripts(command, PLACEHOLDER)
    except Unsafe as why:
        raise ConfigError(f"{PLACEHOLDER} cannot stand there: {why}") from None


def _with_variable(script: str) -> str:
    result, escaped = "", False
    quotes = [""]  # the one that is open, in the script and in each $( ) within it
    for piece in re.findall(rf"(?s){re.escape(PLACEHOLDER)}|\$\(|.", script):
        quote = quotes[-1]
        result += _EXPANSIONS[quote] if piece == PLACEHOLDER else piece
        if not escaped:
            if piece in ("'", '"') and quote in ("", piece):
                quotes[-1] = "" if quote else piece
            elif (piece == "$(" and quote != "'") or (piece == "(" and not quote):
                quotes.append("")
            elif piece == ")" and not quote and len(quotes) > 1:
                quotes.pop()
        escaped = piece == "\\" and quote != "'" and not escaped
    return result

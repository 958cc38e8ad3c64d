"""The agent's command line: which program it runs, and where the prompt goes."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

PLACEHOLDER = "{prompt}"
VARIABLE = "LOOPGUARD_PROMPT"

_LAUNCHERS = ("env", "npx", "bunx", "pnpm", "node", "nice", "nohup", "timeout", "caffeinate")
_SHELLS = ("sh", "bash", "zsh", "dash", "ksh")
# By the quote that is open where it stands.
_EXPANSIONS = {"": f'"${VARIABLE}"', '"': f"${{{VARIABLE}}}", "'": f"'\"${VARIABLE}\"'"}


def program_name(word: str) -> str:
    return re.sub(r"@.*|\.js$", "", Path(word).name)


def find_program(command: Sequence[str], names: Collection[str]) -> int | None:
    """Where one of these stands in a command such as `npx -y @openai/codex@latest exec`."""
    words = command if program_name(command[0]) in _LAUNCHERS else command[:1]
    return next((at for at, word in enumerate(words) if program_name(word) in names), None)


def with_prompt(command: Sequence[str], prompt: str) -> list[str]:
    """A prompt holds checks' output, so the script of `sh -c` gets a variable, not the text."""
    script = _script_index(command)
    return [
        _with_variable(word) if at == script else word.replace(PLACEHOLDER, prompt)
        for at, word in enumerate(command)
    ]


def _script_index(command: Sequence[str]) -> int | None:
    shell = find_program(command, _SHELLS)
    if shell is None:
        return None
    has_dash_c = False
    for at in range(shell + 1, len(command)):
        word = command[at]
        if re.fullmatch(r"[-+][\w-]*", word):
            has_dash_c |= re.fullmatch(r"-\w*c\w*", word) is not None
        elif not re.fullmatch(r"[-+]\w*[oO]", command[at - 1]):  # as in -o pipefail
            return at if has_dash_c else None
    return None


def _with_variable(script: str) -> str:
    result, quote, escaped = "", "", False
    for piece in re.findall(rf"(?s){re.escape(PLACEHOLDER)}|.", script):
        result += _EXPANSIONS[quote] if piece == PLACEHOLDER else piece
        if piece in ("'", '"') and quote in ("", piece) and not escaped:
            quote = "" if quote else piece
        escaped = piece == "\\" and quote != "'" and not escaped
    return result

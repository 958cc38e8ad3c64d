"""The agent's command line: which program it runs, and where the prompt goes."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from loopguard.errors import ConfigError
from loopguard.runner.scripts import UnsafePlaceholder, shell_scripts

PLACEHOLDER = "{prompt}"
VARIABLE = "LOOPGUARD_PROMPT"

# These start the program that follows them.
_LAUNCHERS = (
    *("env", "nice", "nohup", "timeout", "caffeinate"),
    *("node", "npx", "bunx", "pnpm", "uvx", "pipx"),
)
# How the variable is written, by the kind of quote that is open there.
_EXPANSIONS = {"": f'"${VARIABLE}"', '"': f"${{{VARIABLE}}}", "'": f"'\"${VARIABLE}\"'"}
_PLACEHOLDER = re.compile(r"(?<!\$)\{prompt\}")  # ${prompt} is the script's own variable
_PIECE = re.compile(rf"(?s){_PLACEHOLDER.pattern}|\$\(|.")
_UNQUOTED = re.compile(
    r"""\\[ ]\# | \$\{[^{}'"]*\} | <<<  # these open no comment and no here-document
    | (?<![^\s;&|(])\#.*  # a comment, in which quotes mean nothing
    | <<-?[ \t]*(?P<end>'[^'\n]+' | "[^"\n]+" | [^\s;&|<>(){}'"]+)""",
    re.VERBOSE,
)


def program_name(word: str) -> str:
    """Return a program's name without its folder or version. `@scope/cli` keeps its scope."""
    name = re.sub(r"@.*|\.js$", "", Path(word).name)
    return f"{Path(word).parent}/cli" if name == "cli" and word.startswith("@") else name


def find_program(command: Sequence[str], names: Collection[str]) -> int | None:
    """Return the index of one of `names` in a command like `npx -y @openai/codex@latest`."""
    words = command if program_name(command[0]) in _LAUNCHERS else command[:1]
    return next((at for at, word in enumerate(words) if program_name(word) in names), None)


def with_prompt(command: Sequence[str], prompt: str) -> list[str]:
    """Fill in the prompt. It holds checks' output, so a shell script gets it as a variable."""
    scripts = require_safe(command)
    return [scripts.get(at) or word.replace(PLACEHOLDER, prompt) for at, word in enumerate(command)]


def require_safe(command: Sequence[str]) -> dict[int, str]:
    """Return its shell scripts made safe, by index. Raises if the prompt would run as code."""
    try:
        scripts = shell_scripts(command, PLACEHOLDER)
        return {at: _with_variable(command[at]) for at in scripts}
    except UnsafePlaceholder as why:
        raise ConfigError(f"{PLACEHOLDER} cannot stand there: {why}") from None


def _with_variable(script: str) -> str:
    """Replace each {prompt} in a shell script with the variable, so that it expands to one word.

    How to write that depends on the quote that is open there, so this follows the shell's quoting.
    """
    result, escaped, at = "", False, 0
    quotes = [""]  # the one that is open, in the script and in each $( ) within it
    documents: list[str] = []  # the end words of here-documents that begin after this line
    while at < len(script):
        quote = quotes[-1]
        found = (not (quote or escaped) and _UNQUOTED.match(script, at)) or _PIECE.match(script, at)
        assert found is not None
        piece, at = found[0], found.end()
        result += _EXPANSIONS[quote] if piece == PLACEHOLDER else piece
        if not escaped:
            if found.lastgroup == "end":
                documents.append(found["end"])
            elif piece == "\n" and not quote:
                while documents:
                    body = _here_document(script, at, documents.pop(0))
                    result, at = result + body, at + len(body)
            elif piece in ("'", '"') and quote in ("", piece):
                quotes[-1] = "" if quote else piece
            elif (piece == "$(" and quote != "'") or (piece == "(" and not quote):
                quotes.append("")
            elif piece == ")" and not quote and len(quotes) > 1:
                quotes.pop()
        escaped = piece == "\\" and quote != "'" and not escaped
    return result


def _here_document(script: str, start: int, delimiter: str) -> str:
    """Return a here-document's text, or nothing if the `<<` was an arithmetic shift."""
    bare = re.sub(r"""['"\\]""", "", delimiter)
    last_line = re.compile(rf"(?m)^\t*{re.escape(bare)}$").search(script, start)
    body = script[start : last_line.end()] if last_line else ""
    if _PLACEHOLDER.search(body):
        raise UnsafePlaceholder(
            "what reads a here-document may run it as code. Pipe it: printf %s {prompt} | agent"
        )
    return body

"""Finds the words of a command that would be read as code, where a prompt's text must not go."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile
from pathlib import Path

_SHELL = re.compile(r"(?:r?ba|z|da|a|ya|po|(?:m|o|pd)?k)?sh(?:-?[\d.]+|-static)?")
_SHELL_OPTION_WITH_VALUE = re.compile(r"[-+]\w*[oO]|--rcfile|--init-file|--emulate")
_DASH_C = r"-[a-zA-Z]*c|--(?:session-)?command"
# These give the value of this option to a shell.
_SHELL_OPTIONS = {
    **dict.fromkeys(("su", "runuser", "flock", "script"), _DASH_C),
    **dict.fromkeys(("npx", "npm"), "-c|--call"),
    "nix-shell": "--run|--command",
}
# These run the value of this option in a language in which we cannot write a variable.
_OTHER_LANGUAGES = {
    r"(?:python|pypy)[\d.]*|fish|t?csh|nu|xonsh|elvish": r"-[a-zA-Z]*c|--commands?",
    r"node|bun": r"-p?e|-p|--eval|--print",
    r"perl|ruby": r"-[a-z]*[eE]",
    r"pwsh|powershell(?:\.exe)?": r"(?i:-c|-command)",
    r"env": r"-[a-z]*S|--split-string",
}
# These join their arguments into one line for a shell.
_JOINERS = ("ssh", "autossh", "watch", "parallel", "tmux", "sg", "eval")
# What these start need not get our variables.
_NEW_ENVIRONMENT = (
    *("sudo", "doas", "pkexec", "run0", "systemd-run", "machinectl", "flatpak-spawn"),
    *("docker", "docker-compose", "podman", "nerdctl", "kubectl", "oc", "lxc", "incus"),
)
_CLEARING_OPTIONS = {
    "env": r"-|-[a-z]*i|--ignore-environment",
    "su": r"-|-[a-z]*l[a-z]*|--login",
    "runuser": r"-|-[a-z]*l[a-z]*|--login",
    "bwrap": r"--clearenv",
}
_OPTIONS_WITH_VALUE = {
    "sudo": ("-u", "--user", "-g", "--group", "-D", "--chdir"),
    "env": ("-u", "--unset", "-C", "--chdir"),
    "python": ("-W", "-X"),
    "node": ("-r", "--require", "--import"),
    "ruby": ("-r", "-I"),
    "npx": ("-p", "--package"),
}
_AS_ARGUMENT = """Pass it as an argument: sh -c 'agent "$1"' sh {prompt}"""
_ON_INPUT = "Send it as input: sh -c 'printf %s {prompt} | ssh HOST agent'"


class UnsafePlaceholder(Exception):
    """Says why the prompt cannot stand where it does, and what to write instead."""


def shell_scripts(command: Sequence[str], placeholder: str) -> set[int]:
    """Return the indexes of shell scripts that hold the placeholder. Any word may be a program."""
    holders = {at for at, word in enumerate(command) if placeholder in word}
    found = set()
    for at in range(max(holders, default=0)):
        _refuse_other_code(command, at, holders)
        for script in holders.intersection(_scripts_of(command, at)):
            if launcher := _drops_variables(command[:script]):
                raise UnsafePlaceholder(
                    f"a shell script behind {launcher} may not get it. {_AS_ARGUMENT}"
                )
            if any(shell_scripts(inner, placeholder) for inner in _commands_in(command[script])):
                raise UnsafePlaceholder(
                    f"a script within a script would run it as code. {_AS_ARGUMENT}"
                )
            found.add(script)
    return found


def _name(word: str) -> str:
    return Path(word.removeprefix("--entrypoint=")).name


def _refuse_other_code(command: Sequence[str], at: int, holders: set[int]) -> None:
    name, options = _name(command[at]), _own_options(command, at)
    if name in _JOINERS:
        advice = _ON_INPUT if "ssh" in name else f"Leave {name} out, or use $LOOPGUARD_PROMPT."
        raise UnsafePlaceholder(f"{name} would hand it to a shell as code. {advice}")
    if name == "sudo" and any(re.fullmatch(r"-\w*[is]|--login|--shell", o) for o in options):
        raise UnsafePlaceholder(
            "sudo -i and sudo -s would hand it to a shell as code. Leave that option out."
        )
    for names, option in _OTHER_LANGUAGES.items():
        if re.fullmatch(names, name) and holders.intersection(
            _values(command[: at + len(options) + 2], at, option)
        ):
            raise UnsafePlaceholder(
                f"{name} would read it as code. Give {{prompt}} as an argument of its own, "
                "or read the variable LOOPGUARD_PROMPT."
            )


def _own_options(command: Sequence[str], at: int) -> list[str]:
    """Return a program's options up to its first operand. Later ones belong to what it starts."""
    options: list[str] = []
    with_value = _OPTIONS_WITH_VALUE.get(_name(command[at]).rstrip("0123456789."), ())
    for word in command[at + 1 :]:
        is_value = options and options[-1] in with_value
        if not (word.startswith("-") or is_value):
            break
        options.append(word)
    return options


def _values(command: Sequence[str], program: int, option: str) -> Iterator[int]:
    """Yield the indexes of an option's values, in the forms `-c X`, `-cX` and `--command=X`."""
    for at in range(program + 1, len(command)):
        if re.fullmatch(option, command[at]):
            yield at + 1
        elif re.match(rf"(?=--)(?:{option})=|(?!--)(?:{option})", command[at]):
            yield at


def _scripts_of(command: Sequence[str], program: int) -> Iterator[int]:
    """Yield the indexes of the words that the program at this index runs as shell scripts."""
    name = _name(command[program])
    if name == "flock":  # its -c follows the lock file, and any later one is another program's
        numbers = takewhile(re.compile(r"-.*|[\d.]+").fullmatch, command[program + 1 :])
        command = command[: program + len(list(numbers)) + 3]
    elif name in ("npx", "npm"):
        if command[program + 1] in ("exec", "x"):
            program += 1
        command = command[: program + len(_own_options(command, program)) + 1]
    if name in _SHELL_OPTIONS:
        yield from _values(command, program, _SHELL_OPTIONS[name])
    elif _SHELL.fullmatch(name):
        # After `docker run --entrypoint sh`, the image stands between the shell and its options.
        apart = any(word.startswith("--entrypoint") for word in command[: program + 1][-2:])
        has_dash_c = False
        for at in range(program + 1, len(command)):
            if re.fullmatch(r"[-+][\w-]*", command[at]):
                has_dash_c |= re.fullmatch(r"[-+][a-zA-Z]*c[a-zA-Z]*", command[at]) is not None
            elif not _SHELL_OPTION_WITH_VALUE.fullmatch(command[at - 1]):
                if has_dash_c:
                    yield at
                if has_dash_c or not apart:
                    return


def _drops_variables(words: Sequence[str]) -> str | None:
    """Return the program among these words that may not pass our variables on, if any."""
    for at, name in enumerate(map(_name, words)):
        if name in _NEW_ENVIRONMENT:
            return name
        for option in _own_options(words, at) if name == "env" else words[at + 1 :]:
            if name in _CLEARING_OPTIONS and re.fullmatch(_CLEARING_OPTIONS[name], option):
                return f"{name} {option}"
    return None


def _commands_in(script: str) -> list[list[str]]:
    """Return a script's simple commands, well enough to find the programs that they start."""
    lexer = shlex.shlex(script.replace("\\\n", ""), posix=True, punctuation_chars=";&|()\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    try:
        words = list(lexer)
    except ValueError:  # an odd quote, as in a comment
        words = script.split()
    runs = groupby(words, lambda word: re.fullmatch(r"[;&|()\n]+", word) is not None)
    return [list(run) for is_separator, run in runs if not is_separator]

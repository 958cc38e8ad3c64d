"""The formats of agents' settings files. Each edits text, and keeps the comments in it."""

import re
import shlex
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from loopguard.errors import ConfigError
from loopguard.local import jsonc
from loopguard.text import decode

Keys = Sequence[str]
KEEP_BYTES = "surrogateescape"  # a comment that is not UTF-8 is written back as it was
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*("[^"]*"|'[^']*'|(?:[ \t]*[^\s#])*).*\n?""",
    re.MULTILINE,
)


class Format(NamedTuple):
    loads: Callable[[str], dict[str, Any]]  # raises ValueError
    put: Callable[[str, Keys, Any], str]
    remove: Callable[[str, Keys], str]


def format_of(path: Path) -> Format:
    if path.suffix == ".toml":
        return Format(tomllib.loads, _put_toml, _remove_toml)
    if path.suffix in (".json", ".jsonc"):
        return Format(jsonc.loads, jsonc.put, jsonc.remove)
    if path.name.endswith(".env"):
        return Format(load_variables, _put_variable, _remove_variable)
    return Format(_load_lines, _put_line, _remove_line)


def read_bytes(path: Path) -> bytes | None:
    """Return None if the file does not exist. Raises `ConfigError` if it cannot be read."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None


def parse(path: Path, data: bytes | None) -> dict[str, Any]:
    try:
        return format_of(path).loads(decode(data or b"", KEEP_BYTES))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: is not valid, so it is left as it is: {error}") from None


def load(path: Path) -> dict[str, Any]:
    """Return a file's settings, or none if it does not exist. Raises `ConfigError`."""
    return parse(path, read_bytes(path))


def dig(value: Any, *keys: str) -> Any:
    """Return the value under nested keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _put_toml(text: str, keys: Keys, value: Any) -> str:
    table: Any = tomlkit.parse(text)
    document = table
    while len(keys) > 1 and isinstance(table.get(keys[0]), dict):
        table, keys = table[keys[0]], keys[1:]
    for key in reversed(keys[1:]):
        value = {key: value}
    table[keys[0]] = value
    written = tomlkit.dumps(document)
    return re.sub(r"\r?\n", "\r\n", written) if "\r\n" in text else written


def _remove_toml(text: str, keys: Keys) -> str:
    document = tomlkit.parse(text)
    dig(document, *keys[:-1]).pop(keys[-1])
    return tomlkit.dumps(document)


def load_variables(text: str) -> dict[str, Any]:
    """Parse a .env file."""
    return {name: value.strip("\"'") for name, value in _ASSIGNMENT.findall(text)}


def _last_assignment(text: str, name: str) -> re.Match[str] | None:
    return {found[1]: found for found in _ASSIGNMENT.finditer(text)}.get(name)


def _quoted(value: str) -> str:
    """Quote a value for both dotenv and a shell. Only a shell knows how to escape an apostrophe."""
    fits_double_quotes = not re.search(r'["$`\\]', value)
    return f'"{value}"' if "'" in value and fits_double_quotes else shlex.quote(value)


def _put_variable(text: str, keys: Keys, value: Any) -> str:
    written = _quoted(value)
    if found := _last_assignment(text, keys[0]):
        return f"{text[: found.start(2)]}{written}{text[found.end(2) :]}"
    return _append(text, f"{keys[0]}={written}")


def _remove_variable(text: str, keys: Keys) -> str:
    found = _last_assignment(text, keys[0])
    return text[: found.start()] + text[found.end() :] if found else text


# In a shell script, each whole line is a setting, whose value is True.


def _load_lines(text: str) -> dict[str, Any]:
    return dict.fromkeys(text.splitlines(), True)


def _put_line(text: str, keys: Keys, value: Any) -> str:
    return _append(text, keys[0])


def _remove_line(text: str, keys: Keys) -> str:
    return "".join(line for line in text.splitlines(True) if line.rstrip("\r\n") != keys[0])


def _append(text: str, line: str) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    start = newline if text and not text.endswith("\n") else ""
    return f"{text}{start}{line}{newline}"

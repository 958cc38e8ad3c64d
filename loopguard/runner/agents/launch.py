"""An agent's arguments and variables, and helpers for reading its own settings."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loopguard.wire.body import Json, obj

_STRING = r'"(?:[^"\\]|\\.)*"'


@dataclass
class Launch:
    arguments: list[str]  # those after the agent's name
    env: dict[str, str]
    url: str  # the run's, which base paths follow
    scratch: Path  # private, and gone when the run ends

    def add(self, *arguments: str) -> None:
        """After the user's own options, since the last one wins."""
        end = self.arguments.index("--") if "--" in self.arguments else len(self.arguments)
        self.arguments[end:end] = arguments


Pointer = Callable[[Launch], None]


def values_of(arguments: list[str], *flags: str) -> Iterator[str]:
    for at, word in enumerate(arguments):
        flag, joined, value = word.partition("=")
        if word == "--":
            return
        if flag in flags:
            yield from [value] if joined else arguments[at + 1 : at + 2]


def parse_json(text: str) -> Json:
    """With comments and trailing commas. The agent is the one to complain of anything worse."""
    for unwanted in (r"//[^\n]*|/\*.*?\*/", r",(?=\s*[}\]])"):
        text = re.sub(f"({_STRING})|{unwanted}", r"\1", text, flags=re.DOTALL)
    try:
        return obj(json.loads(text))
    except ValueError:
        return {}


def read_json(path: Path) -> Json:
    try:
        return parse_json(path.read_text("utf-8-sig", errors="replace"))
    except OSError:
        return {}


def merged(*layers: Json) -> Json:
    result: Json = {}
    for key, value in (pair for layer in layers for pair in layer.items()):
        result[key] = merged(obj(result.get(key)), value) if isinstance(value, dict) else value
    return result


def dig(value: Any, *keys: str) -> str:
    for key in keys:
        value = obj(value).get(key)
    return value if isinstance(value, str) else ""

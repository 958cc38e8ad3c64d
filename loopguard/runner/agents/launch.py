"""An agent's arguments and variables, and helpers for reading its own settings."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from loopguard.local import formats, jsonc
from loopguard.text import decode
from loopguard.wire.body import Json, obj


class CannotGuard(Exception):
    """The agent's settings give no way to send its calls through LoopGuard. Says what to do."""


@dataclass
class Launch:
    arguments: list[str]  # those after the agent's name
    env: dict[str, str]
    url: str  # the run's, which base paths follow
    scratch: Path  # a private folder, which is deleted when the run ends

    def add(self, *arguments: str) -> None:
        """Add options after the user's own, since the last one wins."""
        end = self.arguments.index("--") if "--" in self.arguments else len(self.arguments)
        self.arguments[end:end] = arguments

    def set_base_urls(self, paths: dict[str, str]) -> None:
        """Point each of these variables at its base path."""
        self.env |= {name: self.url + path for name, path in paths.items()}

    def set_option(self, flag: str, value: str) -> None:
        """Give an option this value in place of the user's, or else add it."""
        if next(values_of(self.arguments, flag), None) is None:
            self.add(flag, value)
        for at, word in enumerate(self.arguments):
            if word == "--":
                break
            if word == flag:
                self.arguments[at + 1] = value
            elif word.startswith(f"{flag}="):
                self.arguments[at] = f"{flag}={value}"

    def overlay(self, folder: Path, name: str, text: str) -> str:
        """Return a folder of links to all that `folder` holds, in which file `name` has `text`."""
        overlay = self.scratch / "overlay"
        (overlay / name).parent.mkdir(parents=True)
        (overlay / name).write_text(text, "utf-8")
        for level in Path(name).parents:
            for entry in (folder / level).glob("*"):
                if not (link := overlay / level / entry.name).exists():
                    link.symlink_to(entry.absolute())
        return str(overlay)


Configure = Callable[[Launch], None]


def values_of(arguments: list[str], *flags: str) -> Iterator[str]:
    for at, word in enumerate(arguments):
        flag, joined, value = word.partition("=")
        if word == "--":
            return
        if flag in flags:
            yield from [value] if joined else arguments[at + 1 : at + 2]


def last_value(arguments: list[str], *flags: str) -> str:
    return ["", *values_of(arguments, *flags)][-1]


# A file that is missing or invalid reads as empty. The agent is the one to complain of it.


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes(), "replace")
    except OSError:
        return ""


def parse_json(text: str) -> Json:
    try:
        return jsonc.loads(text)
    except ValueError:
        return {}


def read_json(path: Path) -> Json:
    return parse_json(read_text(path))


def read_yaml(path: Path) -> Json:
    try:
        return obj(yaml.safe_load(read_text(path)))
    except yaml.YAMLError:
        return {}


def read_dotenv(path: Path) -> dict[str, str]:
    return formats.load_variables(read_text(path))


def merged(*layers: Json) -> Json:
    result: Json = {}
    for key, value in (pair for layer in layers for pair in layer.items()):
        result[key] = merged(obj(result.get(key)), value) if isinstance(value, dict) else value
    return result


def text_at(value: Any, *keys: str) -> str:
    """Return the string under nested keys, or an empty one."""
    found = formats.dig(value, *keys)
    return found if isinstance(found, str) else ""

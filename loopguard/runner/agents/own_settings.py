"""Reads an agent's own settings files.

One that is missing or invalid reads as empty, since the agent is the one to complain of it.
"""

from pathlib import Path
from typing import Any

import yaml

from loopguard.local import formats, jsonc
from loopguard.text import decode
from loopguard.wire.body import Json, obj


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

"""A held tool call as a person sees it: secrets masked, and nothing that would run hidden."""

import json
import re
from typing import Any, NamedTuple

from loopguard.masking import MASK, mask_secrets, names_a_secret, secret_field
from loopguard.text import clean
from loopguard.wire.body import as_text, loads, obj
from loopguard.wire.response import ToolCall

_PREVIEW_WIDTH = 80
_PREVIEW_SOURCE = 2_000
# A mask never reaches across these, or `token="$(rm -rf ~)"` would be shown as `token=***`.
_SYNTAX = re.compile(r"(\$[({]|[`;|&<>(\n])")
_PIPED = re.compile(
    r"""echo (["']?)[^\s"'$`;|&<>()\\]{1,200}+\1(?=(?P<reader> ?\|[^|;&\n]{1,130}))"""
)
# Some tokens have this shape too, so only enough is shown to tell which commit it is.
_COMMIT = re.compile(r"(?<![\w-])([0-9a-f]{8})[0-9a-f]{32}(?![\w-])")
_KEY_BODY = re.compile(r"(PRIVATE KEY-----\s+)(?:[A-Za-z0-9+/=]++\r?\n)++(?=-----END)")


class Shown(NamedTuple):
    tool: str
    arguments: str  # in full
    preview: str  # one short line, fit to be kept


def show(call: ToolCall) -> Shown:
    try:
        arguments = _masked_arguments(call.arguments)
    except RecursionError:
        arguments = _masked_text(call.arguments)
    arguments = arguments.encode(errors="replace").decode()
    return Shown(clean(call.name), arguments, _preview(call.name, arguments))


def _preview(tool: str, arguments: str) -> str:
    if fields := obj(loads(arguments.encode())):
        named = (f"{name}={as_text(value)}" for name, value in fields.items())
        alone = len(fields) == 1 and not names_a_secret(*fields)
        arguments = as_text(*fields.values()) if alone else ", ".join(named)
    arguments = mask_secrets(arguments[:_PREVIEW_SOURCE])
    cut = "…" * (len(arguments) > _PREVIEW_WIDTH)
    return clean(f"{clean(tool, 60)}({arguments[:_PREVIEW_WIDTH]}{cut})")


def _masked_arguments(arguments: str) -> str:
    value = loads(arguments.encode(errors="replace"))
    if not isinstance(value, dict | list):
        return _masked_text(arguments)
    masked = _masked(value)
    return arguments if masked == value else json.dumps(masked, ensure_ascii=False)


def _masked(value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        secret = secret_field(value)
        return {
            key: _masked(inner, "secret" if key == secret else key) for key, inner in value.items()
        }
    if isinstance(value, list):  # in an argv, a value is named by the flag before it
        flags = (w if isinstance(w, str) and w.startswith("--") else "" for w in ["", *value])
        return [_masked(inner, flag) for inner, flag in zip(value, flags, strict=False)]
    if not isinstance(value, str):
        return value
    if names_a_secret(name):
        label = "key=" if name.lower() in ("key", "--key") else "secret="
        return _masked_text(label + value).removeprefix(label)
    return _masked_text(value)


def _masked_text(text: str) -> str:
    text = _PIPED.sub(_masked_pipe, _KEY_BODY.sub(rf"\1{MASK}\n", text))
    text = _COMMIT.sub(r"\1…", text)
    return "".join(map(_masked_words, _SYNTAX.split(text)))


def _masked_pipe(pipe: re.Match[str]) -> str:
    """Only what follows the pipe shows that the word before it is a password."""
    is_password = mask_secrets(pipe[0] + pipe["reader"]).startswith(f"echo {MASK}")
    return f"echo {MASK}" if is_password else pipe[0]


def _masked_words(text: str) -> str:
    masked = mask_secrets(text)
    if masked == text or len(masked.split()) == len(text.split()):
        return masked
    return re.sub(r"\S+", lambda word: mask_secrets(word[0]), text)

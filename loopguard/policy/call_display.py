"""A held tool call as a person sees it: secrets masked, and nothing that would run hidden."""

import json
import re
from typing import Any, NamedTuple

from loopguard import masking
from loopguard.masking import MASK, mask_secrets, names_a_secret, secret_field
from loopguard.text import clean
from loopguard.wire.response import ToolCall

_PREVIEW_WIDTH = 80
_PREVIEW_FIELDS = 8
# A mask never reaches across these, or it would hide the command in `token="$(rm -rf ~)"`.
_SYNTAX = re.compile(r"(\$[({]|[`;|&<>(\n])")
_PIPED = re.compile(
    r"""echo (["']?)[^\s"'$`;|&<>()\\]{1,200}+\1(?=(?P<reader> ?\|[^|;&\n]{1,130}))"""
)
# Some tokens have this shape too, so only enough is shown to tell which commit it is.
_COMMIT = re.compile(r"(?<![\w/-])([0-9a-f]{8})[0-9a-f]{32}(?![\w-])")
_KEY_BODY = re.compile(r"(PRIVATE KEY-----\s+)(?:[A-Za-z0-9+/=]++\r?\n)++(?=-----END)")


class Shown(NamedTuple):
    tool: str
    arguments: str  # in full
    preview: str  # one short line, fit to be kept


class JsonObject(NamedTuple):
    """A JSON object that keeps every value of a repeated key. Tools differ in which they use."""

    pairs: list[tuple[str, Any]]


class _Number(NamedTuple):
    """A number as it was written, since a float would round a long one."""

    digits: str


def parse_arguments(arguments: str) -> Any:
    """Decode JSON, with a `JsonObject` for each object. Returns None for anything else."""
    try:
        return json.loads(
            arguments.lstrip("\ufeff"),
            strict=False,
            object_pairs_hook=JsonObject,
            parse_int=_Number,
            parse_float=_Number,
            parse_constant=_Number,
        )
    except (ValueError, RecursionError):
        return None


def show(call: ToolCall) -> Shown:
    try:
        arguments = _masked_arguments(call.arguments)
    except RecursionError:
        arguments = _masked_text(call.arguments)
    arguments = _encodable(arguments)
    return Shown(clean(call.name), arguments, _preview(call.name, arguments))


def fields(arguments: str) -> list[tuple[str, str]]:
    """The name and text of each argument, in order. Empty if they are no JSON object."""
    value = parse_arguments(arguments)
    try:
        return [
            (_encodable(name), _encodable(inner if isinstance(inner, str) else _to_json(inner)))
            for name, inner in (value.pairs if isinstance(value, JsonObject) else ())
        ]
    except RecursionError:
        return []


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _to_json(value: Any) -> str:
    if isinstance(value, JsonObject):
        members = (f"{_to_json(name)}: {_to_json(inner)}" for name, inner in value.pairs)
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_to_json, value)) + "]"
    return value.digits if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)


def _preview(tool: str, arguments: str) -> str:
    """Later arguments are cut first, since the first is mostly the command or the path."""
    named = fields(arguments)
    texts = [f"{name}={value}" for name, value in named[:_PREVIEW_FIELDS]] or [arguments]
    if len(named) == 1 and not names_a_secret(named[0][0]):
        texts = [named[0][1]]
    line = ", ".join(masking.preview(text, _PREVIEW_WIDTH) for text in texts)
    if len(line) > _PREVIEW_WIDTH or len(named) > _PREVIEW_FIELDS:
        line = line[:_PREVIEW_WIDTH] + "…"
    return f"{clean(tool, 60)}({line})"


def _masked_arguments(arguments: str) -> str:
    value = parse_arguments(arguments)
    if not isinstance(value, JsonObject | list):
        return _masked_text(arguments)
    masked = _masked(value)
    return arguments if masked == value else _to_json(masked)


def _masked(value: Any, name: str = "") -> Any:
    if isinstance(value, JsonObject):
        secret = secret_field(dict(value.pairs))
        return JsonObject(
            [
                (key, _masked(inner, "secret" if key == secret else key))
                for key, inner in value.pairs
            ]
        )
    if isinstance(value, list):
        return _masked_list(value)
    if not isinstance(value, str):
        return value
    if names_a_secret(name):
        is_password = "pass" in name.lower()
        label = (
            "key=" if name.lower() in ("key", "--key") else "pass=" if is_password else "secret="
        )
        return _masked_text(label + value).removeprefix(label)
    return _masked_text(value)


def _masked_list(values: list[Any]) -> list[Any]:
    """A list may be an argv, where the words before a value say that it is a secret."""
    flags = (w if isinstance(w, str) and w.startswith("--") else "" for w in ["", *values])
    masked = [_masked(value, flag) for value, flag in zip(values, flags, strict=False)]
    words = [w if isinstance(w, str) and w.split() == [w] else "_" for w in masked]
    as_command = _masked_text(" ".join(words)).split()
    return [
        new if new != word and word is value else value
        for value, word, new in zip(masked, words, as_command, strict=True)
    ]


def _masked_text(text: str) -> str:
    text = _PIPED.sub(_masked_pipe, _KEY_BODY.sub(rf"\1{MASK}\n", text))
    text = _COMMIT.sub(r"\1…", text)
    return "".join(mask_secrets(part, keep_words=True) for part in _SYNTAX.split(text))


def _masked_pipe(pipe: re.Match[str]) -> str:
    """Only what follows the pipe shows that the word before it is a password."""
    is_password = mask_secrets(pipe[0] + pipe["reader"]).startswith(f"echo {MASK}")
    return f"echo {MASK}" if is_password else pipe[0]

"""A held tool call as a person sees it: secrets masked, and nothing that would run hidden."""

import json
import re
from typing import Any

from loopguard.loops import mask_secrets
from loopguard.store.records import clean
from loopguard.wire.body import loads, obj
from loopguard.wire.reading import Call

_MASK = "***"
_PREVIEW_WIDTH = 80
_PREVIEW_SOURCE = 2_000
# A mask never reaches across these, or `token="$(rm -rf ~)"` would be shown as `token=***`.
_SYNTAX = re.compile(r"(\$[({]|[`;|&<>(\n])")
_KEY_BODY = re.compile(r"(PRIVATE KEY-----\s+)(?:[A-Za-z0-9+/=]++\r?\n)++(?=-----END)")


def preview(call: Call) -> str:
    """One short line, fit to be kept."""
    arguments = whole(call)["arguments"][:_PREVIEW_SOURCE]
    match list(obj(loads(arguments.encode(errors="replace"))).items()):
        case [(name, str(only))] if not _names_a_secret(name):
            arguments = only
    arguments = mask_secrets(arguments)
    cut = "…" * (len(arguments) > _PREVIEW_WIDTH)
    return clean(f"{clean(call.name, 60)}({arguments[:_PREVIEW_WIDTH]}{cut})")


def whole(call: Call) -> dict[str, str]:
    value = loads(call.arguments.encode(errors="replace"))
    if not isinstance(value, dict | list):
        arguments = _masked_text(call.arguments)
    elif (masked := _masked(value)) != value:
        arguments = json.dumps(masked, ensure_ascii=False)
    else:
        arguments = call.arguments
    storable = arguments.encode(errors="replace").decode()
    return {"tool": clean(call.name), "arguments": storable}


def _masked(value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _masked(inner, key) for key, inner in value.items()}
    if isinstance(value, list):  # in an argv, a value is named by the flag before it
        flags = (w if isinstance(w, str) and w.startswith("--") else "" for w in ["", *value])
        return [_masked(inner, flag) for inner, flag in zip(value, flags, strict=False)]
    if not isinstance(value, str):
        return value
    if _names_a_secret(name):
        return _masked_text(f"secret={value}").removeprefix("secret=")
    return _masked_text(value)


def _names_a_secret(name: str) -> bool:
    return mask_secrets(f"{name}=x").endswith(_MASK)


def _masked_text(text: str) -> str:
    return "".join(map(_masked_words, _SYNTAX.split(_KEY_BODY.sub(rf"\1{_MASK}\n", text))))


def _masked_words(text: str) -> str:
    masked = mask_secrets(text)
    if masked == text or len(masked.split()) == len(text.split()):
        return masked
    return re.sub(r"\S+", lambda word: mask_secrets(word[0]), text)

"""Reads and edits JSON with comments and trailing commas. An edit leaves all other bytes alone."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

_STRING = r'"(?:[^"\\]|\\.)*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])", re.DOTALL)
_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_decode_at = json.JSONDecoder().raw_decode


class _Member(NamedTuple):
    """Where one `"key": value` of an object stands in the text."""

    key: str
    start: int
    value_start: int
    end: int


def loads(text: str) -> dict[str, Any]:
    """Parse an object; blank text is an empty one. Raises `ValueError` for anything else."""
    plain = _plain(text)
    value = json.loads(plain) if plain.strip() else {}
    if not isinstance(value, dict):
        raise ValueError("it must hold one object, in { }")
    return value


def put(text: str, keys: Sequence[str], value: Any) -> str:
    """Set a nested key, adding the objects above it that are missing."""
    loads(text)
    if not _plain(text).strip():
        text += "{}\n" if not text or text.endswith("\n") else "\n{}\n"
    plain = _plain(text)
    opening = plain.index("{")
    for depth, key in enumerate(keys):
        members, closing = _members(plain, opening)
        member = next((member for member in reversed(members) if member.key == key), None)
        if member and depth < len(keys) - 1 and plain[member.value_start] == "{":
            opening = member.value_start
            continue
        for inner in reversed(keys[depth + 1 :]):
            value = {inner: value}
        if member:
            written = _format(text, value, _indent_at(text, member.start))
            return text[: member.value_start] + written + text[member.end :]
        return _append(text, members, opening, closing, key, value)
    raise ValueError("no key was given")


def remove(text: str, keys: Sequence[str]) -> str:
    """Delete a nested key, if it is there."""
    plain = _plain(text)
    start = plain.find("{")
    for key in keys:
        members = _members(plain, start)[0] if start >= 0 and plain[start] == "{" else []
        member = next((member for member in reversed(members) if member.key == key), None)
        if member is None:
            return text
        start = member.value_start
    assert member is not None
    begin, end = len(text[: member.start].rstrip()), member.end
    if _blank(_COMMENT, text)[begin - 1] == " " and text[end:].lstrip(" \t,")[:1] not in "\r\n":
        begin = member.start  # what follows must not end up inside a // comment
    comma = _comma_after(text, member)
    if comma is not None:
        return text[:begin] + text[end:comma] + text[comma + 1 :]
    before = members[: members.index(member)]
    comma = _comma_after(text, before[-1]) if before else None
    head = text[:begin] if comma is None else text[:comma] + text[comma + 1 : begin]
    return head + text[end:]


def _blank(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)


def _plain(text: str) -> str:
    """Turn comments and trailing commas into spaces, so that every position stays the same."""
    return _blank(_TRAILING_COMMA, _blank(_COMMENT, text))


def _next_token(plain: str, position: int) -> int:
    found = _BETWEEN_VALUES.match(plain, position)
    return found.end() if found else position


def _members(plain: str, opening: int) -> tuple[list[_Member], int]:
    """List the members of the object that opens at a position, and where it closes."""
    members, start = [], _next_token(plain, opening + 1)
    while plain[start] != "}":
        key, key_end = _decode_at(plain, start)
        value_start = _next_token(plain, key_end)
        end = _decode_at(plain, value_start)[1]
        members.append(_Member(key, start, value_start, end))
        start = _next_token(plain, end)
    return members, start


def _comma_after(text: str, member: _Member) -> int | None:
    rest = _blank(_COMMENT, text)[member.end :].lstrip()
    return len(text) - len(rest) if rest.startswith(",") else None


def _indent_at(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip())]


def _style(text: str) -> tuple[str, str]:
    """Return the file's line ending and one level of its indentation."""
    indented = re.search(r'^([ \t]+)"', text, re.MULTILINE)
    return "\r\n" if "\r\n" in text else "\n", indented[1] if indented else "  "


def _format(text: str, value: Any, indent: str) -> str:
    newline, step = _style(text)
    return json.dumps(value, indent=step, ensure_ascii=False).replace("\n", newline + indent)


def _append(
    text: str, members: list[_Member], opening: int, closing: int, key: str, value: Any
) -> str:
    newline, step = _style(text)
    outer = _indent_at(text, opening)
    at = len(text[:closing].rstrip())  # after any comment on the last member
    added = f"{newline}{outer}{step}{json.dumps(key)}: {_format(text, value, outer + step)}"
    if "\n" not in text[at:closing]:
        added += newline + outer
    head = text[:at]
    if members and _comma_after(text, members[-1]) is None:
        head = head[: members[-1].end] + "," + head[members[-1].end :]
    return head + added + text[at:]

"""Read a tool call: what it does, what it does it to, and which arguments are only talk."""

import json
import re
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

import msgspec

from loopguard.loops import vocabulary as known
from loopguard.loops.prints import Is, encode
from loopguard.loops.rules import LoopRules

_READ_LIMIT = 600
_LONGEST_OPERATION = 300
_SORTED_JSON = msgspec.json.Encoder(order="sorted")

_SLEEP = re.compile(
    r"(?:sleep|Sleep|timeout /t|setTimeout)[ (]{1,3}(?:-\w{1,12} |\{?\W?\w{1,12}\W{1,3})?[\d.]{1,9}"
)
_ONLY_SLEEP = re.compile(r"(?:Start-)?sleep#\w?\W{0,3}(?:echo [^;&|]{0,80})?")
_BLOCKS = re.compile(r"\b(?:wait|watch)\b")
_SCRIPT_TUNING = re.compile(r"(?:timeout|yield_time_ms|max_output_tokens)\W{1,4}\d{1,9}")
_WRITES = re.compile(r"sed -i|perl -p?i|(?<![-=2&])> ?(?!/dev/null)[\w./~\"']|\.write")
_PROGRAM = re.compile(
    r"(?:.{0,60}exec_command\W{1,4}cmd\W{1,5})?"  # Codex wraps its commands in JavaScript
    r"(?:cd [^;&]{1,200}(?:&&|;) ?)?(?:git )?(\w{1,20})"
)
_SQL = re.compile(r"^\w+ (?:into|from|table) | set |[{(]")
_NAME = re.compile(r"[^\s<>(){}]+")
_HANDLE = re.compile(r"(?=\D*\d)\w[\w:-]*")
_SHELL_LINE = re.compile(r"(?:cat|ls|grep|rg|git|npm|yarn|make|cargo|python3?|pytest|sleep|curl) ")
_ITEM_SIGN = re.compile(r"[/@\d]|\w\.\w")


class Role(Enum):
    NARRATION = auto()
    TUNING = auto()
    PAUSE = auto()
    DURATION = auto()
    SETTING = auto()
    COMMAND = auto()
    QUERY = auto()
    CONTENT = auto()
    ITEM = auto()
    OTHER = auto()


class Call(NamedTuple):
    identity: str
    narration: str  # part of the identity only if it turns out to be the call's whole point
    operation: str
    values: str
    words: list[bytes]
    flags: int
    shown: list[tuple[str, str]]  # the arguments that count, as they were sent


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def read_call(tool: str, arguments: str, rules: LoopRules) -> Call:
    flags = _tool_flags(tool[:200])
    kept: list[tuple[str, str]] = []
    narration: list[tuple[str, str]] = []
    shown: list[tuple[str, str]] = []
    operation = [tool]
    has_command = has_query = False
    fields = _fields(arguments)
    if not flags and _only_a_duration(fields):
        flags = Is.WAITS | Is.SLEEP
    pauses = False
    for key, value in fields:
        role = _role(key[:200])
        if role is Role.OTHER and _SHELL_LINE.match(value):
            role = Role.COMMAND
        elif key == "title" and has_command:
            role = Role.NARRATION
        pauses |= role is Role.PAUSE and value not in ("false", "0")
        if rules.ignore_arguments and (
            matches(key, rules.ignore_arguments) or matches(f"{tool}.{key}", rules.ignore_arguments)
        ):
            continue
        how_long = role is Role.DURATION or (role is Role.OTHER and _is_number(value))
        if role in (Role.TUNING, Role.PAUSE) or (flags & Is.SLEEP and how_long):
            continue
        if role is Role.NARRATION:
            narration.append((key, value))
            continue
        shown.append((key, value))
        if role is Role.CONTENT:
            flags |= Is.EDIT
        elif "\n" not in value and len(value) < _READ_LIMIT and not flags & Is.EDIT:
            # Spacing matters in what is written, and in programs of several lines.
            value = " ".join(value.split())
        if role is Role.COMMAND:
            value, flags = _read_command(value, flags)
        elif role is Role.QUERY:
            flags |= Is.EDIT if _changes_a_database(value) else Is.SEARCH | Is.READ
        else:
            flags &= ~Is.SLEEP  # it waits for something, or only has a name like a sleep
        has_command |= role is Role.COMMAND
        has_query |= role is Role.QUERY
        kept.append((key, value))
        operation.append(_without_item(value, role, flags))
    if flags & Is.EDIT:
        flags &= ~(Is.READ | Is.SEARCH | Is.STATUS)
    if not kept and not flags & Is.SLEEP:
        kept, narration = narration, []
    values = [value for _, value in kept]
    if has_command:
        # Beside a command, a number is a setting of some kind, and no item.
        operation += filter(str.isdigit, values)
    elif pauses and ("" in values or not flags & Is.EDIT):  # sending nothing is only listening
        flags = flags & ~Is.EDIT | Is.WAITS
    if _only_handles(values, has_command) and not (has_command and flags & Is.READ):
        flags |= Is.HANDLE
    return Call(
        identity="\0".join([tool, *map("\0".join, kept)]),
        narration="" if has_command or has_query else "\0".join(map("\0".join, narration)),
        operation="\0".join(operation),
        values="\0".join([tool, *sorted(values)]),
        words=known.words(encode(" ".join([value[:_READ_LIMIT] for value in values[:8]]))),
        flags=flags,
        shown=shown or kept,
    )


def _is_number(value: str) -> bool:
    return value.replace(".", "").isdigit()


def _only_a_duration(fields: list[tuple[str, str]]) -> bool:
    """Whatever a tool is called, it sleeps if all it takes is a length of time."""
    if len(fields) != 1:
        return False
    key, value = fields[0]
    return _role(key[:200]) is Role.DURATION and _is_number(value)


def _only_handles(values: list[str], has_command: bool) -> bool:
    """Whether the call asks about job 41 or build b-19, and says little else."""
    if not 0 < len(values) <= 3 or sum(map(len, values)) > 100:
        return False
    parts = " ".join(values).split()
    if has_command:
        return 3 <= len(parts) <= 5 and bool(_HANDLE.fullmatch(parts[-1]))
    names_a_file = any("/" in part or "." in part for part in parts)
    return len(parts) <= len(values) and not names_a_file and any(map(_HANDLE.fullmatch, parts))


def _fields(arguments: str) -> list[tuple[str, str]]:
    """Arguments in the order of their keys. Anything but a JSON object is one command."""
    try:
        try:
            parsed = msgspec.json.decode(arguments)
            dump = _dump
        except ValueError:  # NaN, a lone surrogate, a raw newline, or no JSON at all
            parsed = json.loads(arguments, strict=False)
            dump = _dump_leniently
        if isinstance(parsed, dict):
            return [
                (key, value if isinstance(value, str) else dump(value))
                for key, value in sorted(parsed.items())
                if value is not None
            ]
    except (ValueError, RecursionError):
        pass
    return [("", arguments)] if arguments.strip() else []


def _dump(value: object) -> str:
    return _SORTED_JSON.encode(value).decode()


def _dump_leniently(value: object) -> str:
    return json.dumps(value, sort_keys=True)


@lru_cache(maxsize=1024)
def _tool_flags(tool: str) -> int:
    # In mcp__server__tool, the server's name says nothing about the call.
    name = known.name_words(tool.rpartition("__")[2])
    if known.SLEEPING.intersection(name):
        return Is.WAITS | Is.SLEEP if len(name) <= 2 else Is.WAITS
    if b"stdin" in name:
        return Is.STATUS
    if known.EDITING.intersection(name) and not known.READING.intersection(name):
        return Is.EDIT
    if known.SEARCHING.intersection(name):
        return Is.SEARCH | Is.READ
    flags = Is.READ if known.READING.intersection(name) else 0
    return flags | Is.STATUS if known.POLLING.intersection(name) else flags


@lru_cache(maxsize=1024)
def _role(key: str) -> Role:
    name = known.name_words(key)
    if not name:
        return Role.COMMAND
    if known.PAUSING.intersection(name) and name[-1] not in known.ITEM and b"for" not in name:
        return Role.PAUSE
    if known.TUNING.intersection(name):
        return Role.TUNING
    if name[-1] == b"id" and known.EXCHANGES.intersection(name):
        return Role.NARRATION  # unless the call is about that request, as an approval is
    if known.SETTING.intersection(name):
        return Role.SETTING
    if name[0] in known.CONTENT or name[-1] in known.CONTENT:
        return Role.CONTENT
    for role, names in (
        (Role.NARRATION, known.NARRATION),
        (Role.COMMAND, known.COMMAND),
        (Role.QUERY, known.QUERY),
        (Role.ITEM, known.ITEM),
        (Role.DURATION, known.TIME_UNITS),
    ):
        if name[-1] in names:
            return role
    return Role.OTHER


def _read_command(command: str, flags: int) -> tuple[str, int]:
    head = command[:_READ_LIMIT]
    if head in ("view", "read"):  # an editor's subcommand
        return command, flags & ~Is.EDIT | Is.READ
    head, sleeps = _SLEEP.subn("sleep#", head)
    if "tools." in head:
        head = _SCRIPT_TUNING.sub("#", head)
    found = known.words(encode(head))
    program = _PROGRAM.match(head)
    if sleeps and _ONLY_SLEEP.fullmatch(head):
        return "sleep", flags | Is.WAITS | Is.SLEEP
    writes = (">" in head or "i " in head or ".write" in head) and _WRITES.search(head)
    if writes or known.SHELL_EDITS.intersection(found) or _changes_a_database(head):
        flags |= Is.EDIT
    elif program and encode(program[1].lower()) in known.SHELL_READS:
        flags |= Is.READ
    if sleeps or (("wait" in head or "watch" in head) and not flags & (Is.READ | Is.EDIT)):
        flags |= Is.WAITS if sleeps or _BLOCKS.search(head) else 0
    if known.SHELL_SEARCHES.intersection(found):
        flags |= Is.SEARCH
    elif known.SHELL_POLLS.intersection(found) and b"git" not in found and "| tail" not in head:
        flags |= Is.STATUS
    # A sleep inside a file that is being written is content.
    return command if flags & Is.EDIT and "\n" in head else head + command[_READ_LIMIT:], flags


def _changes_a_database(statement: str) -> bool:
    # In lower case, "create a table" is more likely a search.
    verb = statement[:12].partition(" ")[0]
    return encode(verb.lower()) in known.SQL_EDITS and bool(
        verb.isupper() or _SQL.search(statement[:200])
    )


def _without_item(value: str, role: Role, flags: int) -> str:
    """What stays the same when one operation is applied to many items."""
    if role is Role.ITEM:
        return ""
    if role in (Role.CONTENT, Role.SETTING) or len(value) > _LONGEST_OPERATION:
        return value
    parts = value.split()
    if role in (Role.OTHER, Role.DURATION) and not flags & Is.EDIT and _NAME.fullmatch(value):
        return ""
    if role is Role.COMMAND and len(parts) > 2:
        if parts[0] == "cd":
            parts[1] = "#"
        elif parts[0] in ("grep", "rg") and parts[-1].isalpha() and parts[-2][0] != "-":
            parts[-1] = "#"  # where it looks, not what for
    return " ".join(
        [
            "#" if not p.isalpha() and _ITEM_SIGN.search(p) and _NAME.fullmatch(p) else p
            for p in parts
        ]
    )

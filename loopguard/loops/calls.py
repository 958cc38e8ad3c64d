"""Read a tool call: what it does, what it does it to, and which arguments are only talk."""

import json
import re
from fnmatch import fnmatchcase
from functools import lru_cache

import msgspec

from loopguard.loops import commands, content
from loopguard.loops import vocabulary as known
from loopguard.loops.prints import Is, encode
from loopguard.loops.settings import LoopRules

_LONGEST_OPERATION = 300
_LONGEST_NAME = 200  # names are the keys of caches
_MOST_VALUES = 8
_SORTED_JSON = msgspec.json.Encoder(order="sorted")

_SELECTORS = ("action", "op", "operation", "type", "kind")  # of what a tool of many uses does
_VAGUE = Is.PROBE | Is.MAY_SLEEP
_CONFIGURES_NOTHING = Is.READ | Is.WRITES | Is.WAITS | Is.STATUS | Is.EVERYDAY
_OTHER_USES = known.EDITING | known.SEARCHING | {b"git"}  # of a log, than to watch it

_NAME = re.compile(r"[^\s<>(){}]+")
_ID = re.compile(r"(?=[^0-9]{0,40}[0-9])[\w:-]{1,40}")
_PATH = re.compile(r"/|[A-Za-z_]\w*+\.[A-Za-z]")
_CODE_NAME = re.compile(r"(?=.*[A-Za-z])(?=.*[\d/.@])\S+")  # such as a path, or "OPS-88"
_LENGTH = re.compile(r"[\d.]{1,12} ?(?P<unit>m?s|m|secs?|seconds?|mins?|minutes?)?")


class Role:
    """What an argument is for. Plain integers, because an `Enum`'s members are slow to reach."""

    NARRATION, TUNING, PAUSE, DURATION, SETTING, COMMAND, QUERY, CONTENT, ITEM, OTHER = range(10)


class Call(msgspec.Struct, gc=False):
    identity: str  # equal for two calls that are the same call
    narration: str  # part of the identity only if it turns out to be the call's whole point
    limits: str  # timeouts and the like, which are the point of a call that configures them
    operation: str  # this and the next two are hashed into the fields of a `Mark`
    values: str
    subject: str
    words: list[bytes]
    handles: list[bytes]  # words that may name a job, a process or the like
    flags: int
    shown: list[tuple[str, str]]  # the arguments that count, as they were sent


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def read_call(tool: str, arguments: str, rules: LoopRules) -> Call:
    fields = _fields(arguments)
    flags = _tool_flags(tool[:_LONGEST_NAME]) or _sleep_flags(fields)
    kept: list[tuple[str, str]] = []
    narration: list[tuple[str, str]] = []
    shown: list[tuple[str, str]] = []
    limits: list[str] = []
    operation = [tool]
    subject: list[str] = []
    has_command = has_query = pauses = False
    for key, value in fields:
        role = _role(key[:_LONGEST_NAME])
        if role == Role.OTHER and " " in value and commands.is_command(value):
            role = Role.COMMAND
        elif key == "title" and has_command:
            role = Role.NARRATION
        pauses |= role == Role.PAUSE and value not in ("false", "0")
        pauses |= key in _SELECTORS and value.lower() in ("wait", "sleep")
        if rules.ignore_arguments and _is_ignored(tool, key, rules):
            continue
        if role in (Role.TUNING, Role.PAUSE) or (flags & Is.SLEEP and _says_how_long(role, value)):
            if role == Role.PAUSE or _has_word(key[:_LONGEST_NAME], known.LIMITS):
                limits += key, value
            continue
        if role == Role.NARRATION:
            narration.append((key, value))
            continue
        if role == Role.COMMAND and "# " in value and not flags & Is.EDIT:
            value = commands.without_comments(value)
        shown.append((key, value))
        if role == Role.QUERY or (
            _has_word(key[:_LONGEST_NAME], known.EVERYDAY_ARGUMENTS) and value.strip()
        ):
            flags |= Is.EVERYDAY
        elif role == Role.DURATION and _LENGTH.fullmatch(value):
            flags |= Is.MAY_SLEEP | Is.PROBE
        if role == Role.CONTENT:
            flags |= Is.EDIT | Is.WRITES
        elif (
            ("\n" not in value or commands.only_selects(value))
            and len(value) < commands.READ_LIMIT
            and not flags & Is.EDIT
        ):
            # Spacing matters in what is written, and in programs of several lines.
            value = " ".join(value.split())
        if role == Role.COMMAND:
            value, flags = commands.read(value, flags)
            if flags & Is.WRITES and ("'" in value or '"' in value):
                value = shown[-1][1]  # such as a sed that mends an indent
        elif role == Role.QUERY:
            flags |= Is.EDIT if commands.changes_a_database(value) else Is.SEARCH | Is.READ
        else:
            flags &= ~Is.SLEEP  # it waits for something, or only has a name like a sleep
        has_command |= role == Role.COMMAND
        has_query |= role == Role.QUERY
        kept.append((key, value))
        operation.append(_without_item(value, role, flags))
        subject += _things_named(value, role)
    if flags & Is.EDIT:
        flags &= ~(Is.READ | Is.SEARCH | Is.STATUS)
    if not kept and not flags & Is.SLEEP:
        kept, narration = narration, []
        if len(kept) == 1 and _is_named(kept[0][0], known.THOUGHTS) and not flags & Is.READ:
            flags |= Is.THOUGHT
    narration = [field for field in narration if not _is_named(field[0], known.MOTIVES)]
    values = [value for _, value in kept]
    if has_command:
        # Beside a command, a number is a setting of some kind, and no item.
        operation += filter(str.isdigit, values)
    flags = _by_values(flags, values, has_command, pauses)
    if flags & Is.READ and not flags & Is.STATUS and _is_for_files(tool):
        flags = _by_paths(flags, kept)
    openings = [value[: commands.READ_LIMIT] for value in values[:_MOST_VALUES]]
    return Call(
        identity="\0".join([tool, *map("\0".join, kept)]),
        narration="" if has_command or has_query else "\0".join(map("\0".join, narration)),
        limits="" if has_command or flags & _CONFIGURES_NOTHING else "\0".join(limits),
        operation="\0".join(operation),
        values="\0".join([tool, *sorted(values)]),
        subject="\0".join(subject),
        words=known.words(encode(" ".join(openings))),
        handles=_handles(values, has_command, flags),
        flags=flags | Is.COMMAND if has_command else flags,
        shown=shown or kept,
    )


def _is_named(key: str, names: frozenset[bytes]) -> bool:
    return key[:_LONGEST_NAME].lower().encode(errors="replace") in names


def _is_for_files(tool: str) -> bool:
    return _has_word(tool[:_LONGEST_NAME].rpartition("__")[2], known.FILE_TOOLS)


def _is_ignored(tool: str, key: str, rules: LoopRules) -> bool:
    return matches(key, rules.ignore_arguments) or matches(f"{tool}.{key}", rules.ignore_arguments)


def _by_values(flags: int, values: list[str], has_command: bool, pauses: bool) -> int:
    """`flags` with what shows only in the arguments as a whole."""
    if pauses and not has_command and ("" in values or not flags & Is.EDIT):
        flags = flags & ~Is.EDIT | Is.WAITS
    sends = len(values) > 1 or flags & Is.EDIT
    if sends and not flags & (Is.WRITES | Is.READ) and not all(map(str.strip, values)):
        # Sending nothing is only listening.
        flags = flags & ~Is.EDIT | Is.STATUS
        return flags & ~Is.MAY_SLEEP | Is.WAITS if flags & Is.MAY_SLEEP else flags
    if len(values) == 1 and not (has_command or flags & ~_VAGUE) and _ID.fullmatch(values[0]):
        return flags | Is.BY_ID
    return flags


def _by_paths(flags: int, fields: list[tuple[str, str]]) -> int:
    """A read of a file shows what is stored, unless the file is a log or the like."""
    paths = [
        value[-_LONGEST_NAME:]
        for key, value in fields
        if _has_word(key[:_LONGEST_NAME], known.FILES)
    ]
    if not paths:
        return flags
    return flags & ~Is.STORED if any(map(content.names_a_live_file, paths)) else flags | Is.STORED


def _says_how_long(role: int, value: str) -> bool:
    return role == Role.DURATION or (role == Role.OTHER and bool(_LENGTH.fullmatch(value)))


def _sleep_flags(fields: list[tuple[str, str]]) -> int:
    """Whatever a tool is called, it sleeps if all it takes is a length of time."""
    given = [field for field in fields if _role(field[0][:_LONGEST_NAME]) != Role.NARRATION]
    if len(given) != 1:
        return 0
    key, value = given[0]
    if not (length := _LENGTH.fullmatch(value)):
        return 0
    role = _role(key[:_LONGEST_NAME])
    if role == Role.DURATION or (role == Role.OTHER and length["unit"]):
        return Is.WAITS | Is.SLEEP
    # People and models sleep for round numbers, and ids are seldom round.
    return Is.MAY_SLEEP if role != Role.ITEM and value.endswith(("0", "5")) else 0


def _handles(values: list[str], has_command: bool, flags: int) -> list[bytes]:
    if flags & Is.WRITES or (has_command and flags & Is.READ) or sum(map(len, values)) > 200:
        return []
    handles = []
    for value in values[:_MOST_VALUES]:
        found = known.words(encode(value.rpartition(" ")[2] if has_command else value))
        if has_command or "/" in value or "." in value:
            handles += [word for word in found if not word.isalpha() and len(word) > 1]
        elif " " not in value and value not in ("true", "false"):
            handles += found
    return handles[:8]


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
    if b"stdin" in name or (name[-1:] in ([b"log"], [b"logs"]) and name[0] not in _OTHER_USES):
        return Is.STATUS
    if known.EDITING.intersection(name) and not known.READING.intersection(name):
        return Is.EDIT
    flags = Is.EVERYDAY if known.EVERYDAY.intersection(name) else 0
    if (known.RECORDS | known.LISTING).intersection(name) and known.POLLING.isdisjoint(name):
        flags |= Is.STORED
    if known.SEARCHING.intersection(name):
        return flags | Is.SEARCH | Is.READ
    flags |= Is.READ if known.READING.intersection(name) else 0
    reads_a_console = flags & Is.READ and known.CONSOLES.intersection(name)
    flags |= Is.BARE_ID if known.MINTING.intersection(name) else 0
    if reads_a_console or known.POLLING.intersection(name):
        return flags | Is.STATUS
    return flags | Is.PROBE if known.PROBING.intersection(name) else flags


@lru_cache(maxsize=4096)
def _has_word(name: str, among: frozenset[bytes]) -> bool:
    return not among.isdisjoint(known.name_words(name))


@lru_cache(maxsize=1024)
def _role(key: str) -> int:
    name = known.name_words(key)
    if not name:
        return Role.COMMAND
    if known.PAUSING.intersection(name) and name[-1] not in known.ITEM and b"for" not in name:
        return Role.PAUSE
    if known.TUNING.intersection(name):
        return Role.TUNING
    if name[-1] == b"id" and known.EXCHANGES.intersection(name):
        return Role.NARRATION  # unless the call is about that request, as an approval is
    if name[-2:] in ([b"to", b"user"], [b"for", b"user"]) and name[0] in known.TELLING:
        return Role.NARRATION
    if known.SETTING.intersection(name):
        return Role.SETTING
    if name[-1] in known.CONTENT or (name[0] in known.CONTENT and name[-1] not in known.TIME_UNITS):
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


def _things_named(value: str, role: int) -> list[str]:
    if role == Role.ITEM:
        return [value]
    if len(value) > _LONGEST_OPERATION or role not in (Role.COMMAND, Role.OTHER):
        return []
    if role == Role.COMMAND:
        return [word for word in value.split() if _PATH.search(word)]
    return [value] if _CODE_NAME.fullmatch(value) else []


def _without_item(value: str, role: int, flags: int) -> str:
    """What stays the same when one operation is applied to many items."""
    if role == Role.ITEM:
        return ""
    if role in (Role.CONTENT, Role.SETTING) or len(value) > _LONGEST_OPERATION:
        return value
    is_name = _NAME.fullmatch(value) or (value.istitle() and not flags & Is.SEARCH)
    if role in (Role.OTHER, Role.DURATION) and not flags & Is.EDIT and is_name:
        return ""
    return commands.without_items(value, role == Role.COMMAND)

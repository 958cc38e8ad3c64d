"""Classify a tool call: what it does, what it does it to, and which arguments are only talk."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache

import msgspec

from loopguard.loops.fingerprints import Flag, encode
from loopguard.loops.hints import ARGUMENT, TOOL, name_words, words
from loopguard.loops.parse import arguments, shell
from loopguard.loops.settings import LoopRules

_MAX_VALUES = 8
_BULKY = 200  # characters; a longer argument is content that the call delivers

_USUAL_PAUSES = ("5", "10", "15", "20", "30", "45", "60", "90", "120", "300")
_LENGTH_OF_TIME = re.compile(r"[\d.]{1,12} ?(m?s|m|secs?|seconds?|mins?|minutes?)?")
_NUMBER = re.compile(r"\d(?<![\w.-].)\d*+(?:-\d++)?[a-z]?(?![\w.-])")
# What a batch varies in a command: a path, a name with a digit, a directory or an option's value.
_ITEM = re.compile(
    r"(?<!\S)(?:[^\s/.@\d]*+(?:[/@]|\.\w|\d)\S*+|\w++=\w++|cd \S++|--[\w-]++[ =][^\s-]\S*+)"
)
_PATH = re.compile(r"(?<![\w./-])[\w-]*+(?:/|\.[A-Za-z])[\w./-]*+")
_TERM = re.compile(rb"""[^\s,;'"`(){}\[\]=:&?\\]++|[|;]""")
_RANGE = re.compile(r"\d,\d|(?i:page|offset|start|skip)\W{1,3}\d|(?:head|tail) -|NR ?[<>]")


class ClassifiedCall(msgspec.Struct, gc=False):
    """The strings are hashed into the fields of a `CallFingerprint`."""

    identity: str  # equal for two calls that are the same call
    narration: str  # part of the identity only if it turns out to be what the call is for
    tuning: str  # likewise for timeouts and retries
    template: str
    operation: str
    values: str
    subject: str
    words: list[bytes]
    terms: list[bytes]
    handles: list[bytes]
    flags: int
    shown: list[tuple[str, str]]  # the arguments that count, as they were sent


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def classify_call(tool: str, text: str, rules: LoopRules) -> ClassifiedCall:
    fields = [(key, value, _role(key, value)) for key, value in arguments.fields(text)]
    if any(role == "command" for _, _, role in fields):
        fields = [
            (key, value, _role_beside_a_command(key, value, role)) for key, value, role in fields
        ]
    if ignored := rules.ignore_arguments:
        fields = [
            f for f in fields if not any(matches(n, ignored) for n in (f[0], f"{tool}.{f[0]}"))
        ]
    flags = _tool_flags(tool[:200])
    flags |= _time_flags(fields, flags, rules)
    kept, narration, tuning = [], [], []
    for field in fields:
        role = field[2]
        if role == "narration":
            narration.append(field)
        elif role in ("tuning", "pause") or (role == "duration" and flags & Flag.WAITS):
            tuning.append(field[1])
        elif not flags & Flag.SLEEP:
            kept.append(field)
    if not kept and not flags & Flag.SLEEP:
        kept, narration = narration, []
        if len(kept) == 1 and ARGUMENT["thought"].within(name_words(kept[0][0])):
            flags |= Flag.THOUGHT

    identity, operation, subject, values = [tool], [tool], [], []
    for key, sent, role in kept:
        value, flags = _read_field(sent, role, flags)
        identity += key, value
        values.append(value)
        operation.append(_without_item(value, role, flags))
        if role == "path" and "read" in tool.lower() and not shell.LIVE_FILE.search(value[-200:]):
            flags |= Flag.STORED
        if role in ("path", "item"):
            subject.append(value)
        elif role == "command" or (role == "other" and len(value) < shell.READ_LIMIT):
            subject += _PATH.findall(value, 0, shell.READ_LIMIT)
    if flags & Flag.WRITE:
        flags &= ~(Flag.READ | Flag.SEARCH | Flag.STORED | Flag.STATUS | Flag.ADVANCES)
    if not values:
        flags |= Flag.ADVANCES
    if rules.exempt_tools and matches(tool, rules.exempt_tools):
        flags |= Flag.EXEMPT
    if rules.waiting_tools and matches(tool, rules.waiting_tools):
        flags |= Flag.DECLARED_WAIT

    same = "\0".join(identity)
    opening = encode(" ".join([value[: shell.READ_LIMIT] for value in values[:_MAX_VALUES]]))
    told = [v for k, v, _ in narration if not ARGUMENT["motive"].within(name_words(k))]
    return ClassifiedCall(
        identity=same,
        narration="\0".join(told),
        tuning="\0".join(tuning),
        template=_NUMBER.sub("#", same) if len(same) < shell.READ_LIMIT else same,
        operation="\0".join(operation),
        values="\0".join([tool, *sorted(values)]),
        subject="\0".join(subject),
        words=words(opening),
        terms=_TERM.findall(opening),
        handles=_handles(values, flags),
        flags=flags,
        shown=[(key, value) for key, value, _ in kept or fields],
    )


def _role(key: str, value: str) -> str:
    role = arguments.role(key)
    return (
        "command"
        if role in ("other", "position", "input") and " " in value and shell.is_command(value)
        else role
    )


def _role_beside_a_command(key: str, value: str, role: str) -> str:
    is_sentence = value[:1].isupper() and " " in value and "\n" not in value and len(value) < _BULKY
    return "narration" if is_sentence and (role == "other" or key == "title") else role


@lru_cache(maxsize=1024)
def _tool_flags(tool: str) -> int:
    # In mcp__server__tool, the server's name says nothing about the call.
    name = name_words(tool.rpartition("__")[2])
    if TOOL["sleep"].within(name):
        return Flag.WAITS
    if TOOL["write"].within(name) and not TOOL["read"].within(name) and b"stdin" not in name:
        return Flag.WRITE
    flags = 0
    for hint, flag in (
        ("search", Flag.SEARCH | Flag.READ),
        ("read", Flag.READ),
        ("stored", Flag.STORED),
        ("status", Flag.STATUS),
        ("advance", Flag.ADVANCES),
    ):
        flags |= flag if TOOL[hint].within(name) else 0
    # A tool that is called only "terminal" runs commands.
    is_console = len(name) > 1 and TOOL["console"].within(name) and not flags & Flag.SEARCH
    return flags | Flag.CONSOLE if is_console else flags


def _time_flags(fields: list[tuple[str, str, str]], tool_flags: int, rules: LoopRules) -> int:
    """Whether the call lets time pass. Whatever its name, it sleeps if it takes only a time."""
    times, others, flags = [], [], 0
    for _, value, role in fields:
        length = _LENGTH_OF_TIME.fullmatch(value) if len(value) < 24 else None
        if role == "pause" and value not in ("false", "0"):
            flags |= Flag.WAITS
        elif length and (role == "duration" or (role == "other" and length[1])):
            times.append(value)
        elif value in ("wait", "sleep"):  # the action of a tool with many uses
            flags |= Flag.WAITS
        elif role not in ("narration", "tuning") and not (length and tool_flags & Flag.WAITS):
            others.append(value)
    if not others and (times or (flags | tool_flags) & Flag.WAITS):
        names_an_item = any(role == "item" for _, _, role in fields)
        return Flag.WAITS if names_an_item else Flag.WAITS | Flag.SLEEP
    sent = [value for _, value, role in fields if role in ("input", "command", "query", "content")]
    sent = [value for value in sent if value not in ("true", "false")]
    if len(fields) > 1 and sent and not any(map(str.strip, sent)) and not _names_a_file(fields):
        return Flag.CONSOLE | Flag.WAITS  # empty input only waits for output
    is_round = len(fields) == 1 and fields[0][2] == "other" and fields[0][1] in _USUAL_PAUSES
    return flags | Flag.TIMED if times or is_round else flags


def _names_a_file(fields: list[tuple[str, str, str]]) -> bool:
    return any(role in ("path", "query") for _, _, role in fields)


def _read_field(value: str, role: str, flags: int) -> tuple[str, int]:
    """Return a value as it is compared, and `flags` with what the value shows of the call."""
    if role == "command":
        if value in ("view", "read"):  # an editor's subcommand
            return value, flags & ~Flag.WRITE | Flag.READ
        if flags & Flag.WRITE:
            return value, flags
        value, found = shell.read(value)
        position = Flag.POSITION if _RANGE.search(value, 0, shell.READ_LIMIT) else 0
        return value, flags & ~Flag.STORED | found | position | Flag.COMMAND
    if role == "query":
        flags |= Flag.WRITE if shell.writes_sql(value) else Flag.SEARCH | Flag.READ
    elif role == "content" or (
        (len(value) >= _BULKY or "\n" in value.strip()) and not flags & (Flag.READ | Flag.THOUGHT)
    ):
        flags |= Flag.WRITE
    elif (role == "position" and value[:1].isdigit()) or (
        role == "item" and _RANGE.search(value, 0, shell.READ_LIMIT)
    ):
        flags |= Flag.POSITION
    elif role == "path" and shell.LIVE_FILE.search(value[-200:]):
        flags &= ~Flag.STORED
    elif len(value) <= 10 and encode(value.lower()) in TOOL["advance"].words:
        flags |= Flag.ADVANCES
    return value if flags & Flag.WRITE else " ".join(value.split()), flags


def _without_item(value: str, role: str, flags: int) -> str:
    """What stays the same when one operation is applied to many items."""
    if role in ("item", "path"):
        return ""
    if role == "content" or len(value) > 2 * _BULKY:
        return value
    if (
        role in ("other", "position", "input")
        and not flags & Flag.WRITE
        and (value.istitle() or " " not in value)
    ):
        return ""
    if value.startswith(("grep ", "rg ")) and value.split()[-2][0] != "-" and value.count(" ") > 1:
        value = value.rpartition(" ")[0]  # where it looks, and not what for
    return _ITEM.sub("#", value)


def _handles(values: list[str], flags: int) -> list[bytes]:
    """Words of the call that may name a job, a process or a file that is being written."""
    handles = []
    for value in values[:_MAX_VALUES]:
        last = value[-80:].rpartition(" ")[2]
        if last == value and "/" not in value and not flags & Flag.COMMAND:
            handles += words(encode(value))
        elif flags & Flag.COMMAND or last == value:
            handles += [
                word for word in words(encode(last)) if len(word) > 1 and not word.isalpha()
            ]
    return handles[:_MAX_VALUES]

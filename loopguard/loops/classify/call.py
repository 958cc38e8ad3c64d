"""Classify a tool call: what it does, what it does it to, and which arguments are only talk."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache

import msgspec

from loopguard.loops.fingerprints import Flag, encode
from loopguard.loops.hints import TOOL, name_words, words
from loopguard.loops.parse import arguments, shell
from loopguard.loops.parse.arguments import BULKY, Field
from loopguard.loops.settings import LoopRules

_MAX_VALUES = 8
_NOT_OF_A_WRITE = Flag.READ | Flag.SEARCH | Flag.STORED | Flag.STATUS | Flag.ADVANCES
_TOOL_FLAGS = {
    "search": Flag.SEARCH | Flag.READ,
    "read": Flag.READ,
    "stored": Flag.STORED,
    "status": Flag.STATUS,
    "advance": Flag.ADVANCES,
}

_USUAL_PAUSES = ("5", "10", "15", "20", "30", "45", "60", "90", "120", "300")
_LENGTH_OF_TIME = re.compile(r"[\d.]{1,12} ?(m?s|m|secs?|seconds?|mins?|minutes?)?")
_NUMBER = re.compile(r"\d(?<![\w.-].)\d*+(?:-\d++)?[a-z]?(?![\w.-])")
# What a batch varies in a command: a path, a name with a digit, a directory or an option's value.
_ITEM = re.compile(
    r"(?<!\S)(?:[^\s/.@\d]*+(?:[/@]|\.\w|\d)\S*+|\w++=\w++|cd \S++|--[\w-]++[ =][^\s-]\S*+)"
)
_PATH = re.compile(r"(?<![\w./-])[\w-]*+(?:/|\.[A-Za-z])[\w./-]*+")
_TERM = re.compile(rb"""[^\s,;'"`(){}\[\]=:&?\\]++|[|;]""")
_HANDLE = re.compile(rb"(?![a-z]+\Z)..")  # of two characters or more, and not all letters
_RANGE = re.compile(r"\d,\d|(?i:page|offset|start|skip)\W{1,3}\d|(?:head|tail) -|NR ?[<>]")


class ClassifiedCall(msgspec.Struct, gc=False):
    """A call taken apart. It holds the call's text, so it is never kept."""

    tool: str
    flags: int
    identity: str  # equal for two calls that are the same call
    operation: str  # what stays the same from one item of a batch to the next
    subject: str  # the paths and ids that it names
    values: list[str]  # of the fields that count, as they are compared
    opening: bytes  # the start of each of the first values
    words: list[bytes]  # of the opening
    shown: list[Field]  # the fields that count, as they were sent
    narration: list[Field]  # what the model says about the call
    tuning: list[Field]  # timeouts, retries and pauses

    def template(self) -> str:
        """The identity without its numbers."""
        identity = self.identity
        return _NUMBER.sub("#", identity) if len(identity) < shell.READ_LIMIT else identity

    def terms(self) -> list[bytes]:
        return _TERM.findall(self.opening)

    def handles(self) -> list[bytes]:
        """Words of the call that may name a job, a process or a file that is being written."""
        handles: list[bytes] = []
        is_command = self.flags & Flag.COMMAND
        for value in self.values[:_MAX_VALUES]:
            last = value[-80:].rpartition(" ")[2]
            if not is_command and last == value and "/" not in value:
                handles += words(encode(value))
            elif is_command or last == value:
                handles += filter(_HANDLE.match, words(encode(last)))
        return handles[:_MAX_VALUES]


def classify_call(tool: str, text: str, rules: LoopRules) -> ClassifiedCall:
    fields = arguments.fields(text)
    if rules.ignore_arguments:
        fields = [field for field in fields if not _is_ignored(tool, field[0], rules)]
    flags = _tool_flags(tool[:200], rules.exempt_tools, rules.waiting_tools)
    flags |= _time_flags(fields, flags)
    kept, narration, tuning = [], [], []
    for field in fields:
        role = field[2]
        if role == "narration":
            narration.append(field)
        elif role in ("tuning", "pause") or (role == "duration" and flags & Flag.WAITS):
            tuning.append(field)
        elif not flags & Flag.SLEEP:
            kept.append(field)
    if not kept and not flags & Flag.SLEEP:
        kept, narration = narration, []
        if len(kept) == 1 and "thought" in arguments.hints(kept[0][0]):
            flags |= Flag.THOUGHT

    identity, operation, subject, values, heads = [tool], [tool], [], [], []
    for key, sent, role in kept:
        value, flags = _read_field(sent, role, flags)
        identity += key, value
        values.append(value)
        heads.append(value[: shell.READ_LIMIT])
        if role in ("path", "item"):
            operation.append("")
            subject.append(value)
            if (
                role == "path"
                and "read" in tool.lower()
                and not shell.LIVE_FILE.search(value[-200:])
            ):
                flags |= Flag.STORED
        else:
            operation.append(_without_item(value, role, flags))
            if role == "command" or (role == "other" and len(value) < shell.READ_LIMIT):
                subject += _PATH.findall(heads[-1])
    if flags & Flag.WRITE:
        flags &= ~_NOT_OF_A_WRITE
    if not values:
        flags |= Flag.ADVANCES

    opening = encode(" ".join(heads[:_MAX_VALUES]))
    return ClassifiedCall(
        tool=tool,
        flags=flags,
        identity="\0".join(identity),
        operation="\0".join(operation),
        subject="\0".join(subject),
        values=values,
        opening=opening,
        words=words(opening),
        shown=kept or fields,
        narration=narration,
        tuning=tuning,
    )


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def _is_ignored(tool: str, name: str, rules: LoopRules) -> bool:
    return any(_matches(each, rules.ignore_arguments) for each in (name, f"{tool}.{name}"))


@lru_cache(maxsize=1024)
def _tool_flags(tool: str, exempt: tuple[str, ...], waiting: tuple[str, ...]) -> int:
    """What the settings and a tool's name say of its calls."""
    flags = Flag.EXEMPT if _matches(tool, exempt) else 0
    if _matches(tool, waiting):
        flags |= Flag.DECLARED_WAIT
    # In mcp__server__tool, the server's name says nothing about the call.
    name = name_words(tool.rpartition("__")[2])
    hints = TOOL.find(name)
    if "sleep" in hints:
        return flags | Flag.WAITS
    if "write" in hints and "read" not in hints and b"stdin" not in name:
        return flags | Flag.WRITE
    for hint in hints:
        flags |= _TOOL_FLAGS.get(hint, 0)
    # A tool that is called only "terminal" runs commands.
    is_console = len(name) > 1 and "console" in hints and "search" not in hints
    return flags | Flag.CONSOLE if is_console else flags


def _time_flags(fields: list[Field], tool_flags: int) -> int:
    """Whether the call lets time pass. Whatever its name, it sleeps if it takes only a time."""
    flags, has_time, does_more = 0, False, False
    for _, value, role in fields:
        length = _LENGTH_OF_TIME.fullmatch(value)
        if role == "pause" and value not in ("false", "0"):
            flags = Flag.WAITS
        elif length and (role == "duration" or (role == "other" and length[1])):
            has_time = True
        elif value in ("wait", "sleep"):  # the action of a tool with many uses
            flags = Flag.WAITS
        elif role not in ("narration", "tuning") and not (length and tool_flags & Flag.WAITS):
            does_more = True
    if not does_more and (has_time or (flags | tool_flags) & Flag.WAITS):
        names_an_item = any(role == "item" for _, _, role in fields)
        return Flag.WAITS if names_an_item else Flag.WAITS | Flag.SLEEP
    if len(fields) == 1:
        _, value, role = fields[0]
        has_time |= role == "other" and value in _USUAL_PAUSES
    elif _sends_nothing(fields):
        return Flag.CONSOLE | Flag.WAITS
    return flags | Flag.TIMED if has_time else flags


def _sends_nothing(fields: list[Field]) -> bool:
    """Whether the call gives a terminal empty input, and so only waits for output."""
    has_input = False
    for _, value, role in fields:
        if role in ("path", "query"):
            return False
        if role in ("input", "command", "content") and value not in ("true", "false"):
            if value.strip():
                return False
            has_input = True
    return has_input


def _read_field(value: str, role: str, flags: int) -> tuple[str, int]:
    """Return a value as it is compared, and `flags` with what the value shows of the call."""
    if role == "command":
        if value in ("view", "read"):  # an editor's subcommand
            return value, flags & ~Flag.WRITE | Flag.READ
        if flags & Flag.WRITE:
            return value, flags
        value, found = shell.read(value)
        position = Flag.POSITION if _RANGE.search(value, 0, shell.READ_LIMIT) else 0
        if value:  # the command says what the call does, whatever the tool is called
            flags &= ~Flag.CONSOLE
        return value, flags & ~Flag.STORED | found | position | Flag.COMMAND
    if role == "query":
        flags |= Flag.WRITE if shell.writes_sql(value) else Flag.SEARCH | Flag.READ
    elif role == "content" or (
        (len(value) >= BULKY or "\n" in value.strip()) and not flags & (Flag.READ | Flag.THOUGHT)
    ):
        flags |= Flag.WRITE
    elif (role == "position" and value[:1].isdigit()) or (
        role == "item" and _RANGE.search(value, 0, shell.READ_LIMIT)
    ):
        flags |= Flag.POSITION
    elif role == "path" and shell.LIVE_FILE.search(value[-200:]):
        flags &= ~Flag.STORED
    elif len(value) <= 10 and encode(value.lower()) in TOOL.words["advance"]:
        flags |= Flag.ADVANCES
    return value if flags & Flag.WRITE else " ".join(value.split()), flags


def _without_item(value: str, role: str, flags: int) -> str:
    """What stays the same when one operation is applied to many items."""
    if role == "content" or len(value) > 2 * BULKY:
        return value
    if (
        role in ("other", "position", "input")
        and not flags & Flag.WRITE
        and (value.istitle() or " " not in value)
    ):
        return ""
    parts = value.split() if value.startswith(("grep ", "rg ")) else []
    if len(parts) > 2 and not parts[-2].startswith("-"):
        value = value.rpartition(" ")[0]  # where it looks, and not what for
    return _ITEM.sub("#", value)

"""Read a command line or an SQL statement: does it read, write, search or wait?"""

import re

from loopguard.loops import content
from loopguard.loops import vocabulary as known
from loopguard.loops.prints import Is, encode

READ_LIMIT = 600

_SLEEP = re.compile(
    r"(?:sleep|Sleep|timeout /t|setTimeout)[ (]{1,3}(?:-\w{1,12} |\{?\W?\w{1,12}\W{1,3})?[\d.]{1,9}"
)
_ONLY_SLEEP = re.compile(r"(?:Start-)?sleep#\w?\W{0,3}(?:echo [^;&|]{0,80})?")
_SAYS_A_SENTENCE = re.compile(r"""echo (["'])[A-Z][a-z]*+(?:[,.]? [A-Za-z]++)++[.!]\1""")
_WATCHES_A_LOG = re.compile(r"tail .{0,200}(?:log|\.out)\b")
_BLOCKS = re.compile(r"\b(?:wait|watch)\b")
# Any program that is given only a small number and runs before another, or a counted ping.
_PAUSES_FIRST = re.compile(
    r"(?:[\w./-]{1,20} (?:[-/]\w{1,9} )?\d{1,3}[sm]?|ping [^;&|]{0,40}\b[cn] ?\d[^;&|]{0,60}) ?[;&]"
)
_TAKES_TIME = re.compile(r"\Atimeout |-(?:t|timeout|interval|delay|max-time)[ =]\d|--follow")
_SCRIPT_TUNING = re.compile(r"(?:timeout|yield_time_ms|max_output_tokens)\W{1,4}\d{1,9}")
_TIME_LIMIT = re.compile(r"\Atimeout [\d.]{1,9}[smh]? ")
_LIMIT_OPTION = re.compile(
    r"(--(?:max-time|(?:\w+-)?timeout)|\bcurl [^;&|]{0,80}?-m)[ =][\d.]+[sm]?"
)
_IN_PLACE = ("sed -i", "perl -i", "perl -pi", ".write")
_REDIRECTS = re.compile(r">(?<![-=2&]>) ?(?!/dev/null|nul\b|\d+(?![\w./]))[\w./~\"']")
_PROGRAM = re.compile(
    r"(?:.{0,60}exec_command\W{1,4}cmd\W{1,5})?"  # Codex wraps its commands in JavaScript
    r"(?:cd [^;&]{1,200}(?:&&|;) ?)?(?:git )?(\w{1,20})"
)
_SQL = re.compile(r"^\w+ (?:into|from|table) | set |[{(]")
_SHELL_LINE = re.compile(
    r"(?:cat|ls|grep|rg|git|npm|yarn|make|cargo|python3?|pytest|sleep|curl|timeout) "
    r"|.{1,80} (?:&& |--\w)"
)
_OPENING_REMARKS = re.compile(r"(?:# [^\n]*+\s++)++")
_OPTION_VALUE = re.compile(r"( --[\w-]{1,40}[ =]| -\w [a-z]{1,20}=)\w[\w-]*")
_NUMBER_GIVEN = re.compile(r"(?<=[(=])\d{3,}(?=[,)])")  # to a function, as an id is
_ITEM = re.compile(r"(?=.*?(?:[/@\d]|\w\.\w))[^<>(){}]+")


def is_command(text: str) -> bool:
    text = text[:READ_LIMIT]
    return bool(_SHELL_LINE.match(text) or _SLEEP.search(text) or _PAUSES_FIRST.match(text))


def without_comments(command: str) -> str:
    """Less the remarks before and after it. One within may be part of what is being written."""
    bare = command.lstrip()
    if remarks := _OPENING_REMARKS.match(bare):
        bare = bare[remarks.end() :]
    code, remark, rest = bare.partition(" # ")
    in_quotes = code.count("'") % 2 or code.count('"') % 2
    if remark and not in_quotes and "\n" not in code + rest.rstrip():
        bare = code
    return bare if bare.strip() else command


def read(command: str, flags: int) -> tuple[str, int]:
    """The command less its lengths of time, and `flags` with what it does."""
    head = command[:READ_LIMIT]
    if head in ("view", "read"):  # an editor's subcommand
        return command, flags & ~Is.EDIT | Is.READ
    if _SAYS_A_SENTENCE.fullmatch(head):
        return command, flags | Is.THOUGHT
    # Here and below, a test for a substring spares most commands a pattern.
    sleeps = 0
    if "leep" in head or "imeout" in head:  # with a capital or without
        head, sleeps = _SLEEP.subn("sleep#", head)
    if _PAUSES_FIRST.match(head):
        flags |= Is.WAITS
    elif ("-" in head or "timeout" in head) and _TAKES_TIME.search(head):
        flags |= Is.MAY_SLEEP
    if "tools." in head:  # a script of Codex's
        head = _SCRIPT_TUNING.sub("#", head)
    elif head.startswith("timeout "):
        head = _TIME_LIMIT.sub("", head)
    if "time" in head or "curl " in head:
        head = _LIMIT_OPTION.sub(r"\1", head)
    found = set(known.words(encode(head)))
    if sleeps and _ONLY_SLEEP.fullmatch(head):
        return "sleep", flags | Is.WAITS | Is.SLEEP
    redirects = _REDIRECTS.search(head) and not only_selects(head)
    writes = redirects or any(map(head.__contains__, _IN_PLACE))
    if writes or known.SHELL_EDITS.intersection(found) or changes_a_database(head):
        # Applying a manifest or installing a service does set something going.
        flags |= Is.EDIT if known.SHELL_PROBES.intersection(found) else Is.EDIT | Is.WRITES
    elif (program := _PROGRAM.match(head)) and encode(program[1].lower()) in known.SHELL_READS:
        flags |= Is.READ | Is.EVERYDAY
    may_block = ("wait" in head or "watch" in head) and not flags & (Is.READ | Is.EDIT)
    if sleeps or (may_block and _BLOCKS.search(head)):
        flags |= Is.WAITS
    flags |= _how_it_looks(head, found)
    may_be_stored = flags & Is.READ or b"git" in found or b"issue" in found
    if may_be_stored and not flags & Is.WAITS and content.command_reads_stored(head):
        flags = flags & ~(Is.STATUS | Is.PROBE) | Is.STORED
    if head.endswith("&") or b"nohup" in found:
        flags = flags & ~(Is.READ | Is.WRITES) | Is.STARTED
    # A sleep inside a file that is being written is content.
    return command if flags & Is.EDIT and "\n" in head else head + command[READ_LIMIT:], flags


def _how_it_looks(head: str, found: set[bytes]) -> int:
    """Whether the command searches, asks for a state, or may be doing so."""
    polls_last = (
        "; " in head and encode(head.rpartition("; ")[2].split(" ")[0]) in known.SHELL_POLLS
    )
    if known.SHELL_SEARCHES.intersection(found) and not polls_last:
        return Is.SEARCH
    if b"git" in found:  # `git status` is no poll
        return 0
    if known.SHELL_POLLS.intersection(found) or _WATCHES_A_LOG.match(head):
        return Is.STATUS
    return Is.PROBE if known.SHELL_PROBES.intersection(found) and "| tail" not in head else 0


def only_selects(statement: str) -> bool:
    return statement[:7].lower() in ("select ", "select\n")


def changes_a_database(statement: str) -> bool:
    # In lower case, "create a table" is more likely a search.
    verb = statement[:12].partition(" ")[0]
    return encode(verb.lower()) in known.SQL_EDITS and bool(
        verb.isupper() or _SQL.search(statement[:200])
    )


def without_items(text: str, in_shell: bool) -> str:
    """With a mark in place of each path, number or name that a batch would vary."""
    parts = (_NUMBER_GIVEN.sub("#", text) if "(" in text else text).split()
    if in_shell and len(parts) > 2:
        if parts[0] == "cd":
            parts[1] = "#"
        elif parts[0] in ("grep", "rg") and parts[-1].isalpha() and parts[-2][0] != "-":
            parts[-1] = "#"  # where it looks, not what for
        if " --" in text or "=" in text:
            parts = _OPTION_VALUE.sub(r"\1#", " ".join(parts)).split()
    return " ".join([p if p.isalpha() or not _ITEM.fullmatch(p) else "#" for p in parts])

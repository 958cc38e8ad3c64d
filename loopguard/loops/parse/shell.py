"""Read a command line, a short program or an SQL statement: does it read, write or wait?"""

import re

from loopguard.loops.fingerprints import Flag, encode
from loopguard.loops.hints import SHELL, TOOL, words

READ_LIMIT = 600

_SLEEP = re.compile(
    r"(?:sleep|Sleep|timeout /t|setTimeout)[ (]{1,3}(?:-\w{1,12} |\{?\W?\w{1,12}\W{1,3})?[\d.]{1,9}"
)
_ONLY_SLEEP = re.compile(r"(?:Start-)?sleep#\w?\W{0,3}(?:echo [^;&|]{0,80})?")
# A program that is given only a small number and runs before another, or a counted ping.
_PAUSES_FIRST = re.compile(
    r"(?:[\w./-]{1,20} (?:[-/]\w{1,9} )?\d{1,3}[sm]?|ping [^;&|]{0,40}\b[cn] ?\d[^;&|]{0,60}) ?[;&]"
)
_TIME_LIMIT = re.compile(
    r"\Atimeout [\d.]{1,9}[smh]? |(?<=timeout)\W{1,4}[\d.]{1,9}[sm]?|(?<=-time)[ =][\d.]{1,9}"
    r"|(?<=curl -m) \d{1,9}|(?:(?<=time_ms)|(?<=output_tokens))\W{1,4}\d{1,9}"
)
_WRITES = re.compile(
    r">(?<![-=2&]>) ?(?!/dev/null|nul\b|\d+(?![\w./]))[\w./~\"']|sed -i|perl -p?i|\.write"
)
_PROGRAM = re.compile(
    r"(?:.{0,60}exec_command\W{1,4}cmd\W{1,5})?"  # Codex wraps its commands in JavaScript
    r"(?:cd [^;&]{1,200}(?:&&|;) ?)?(git )?(\w{1,20})"
)
_SAYS_A_SENTENCE = re.compile(r"""echo (["'])[A-Z][a-z]*+(?:[,.]? [A-Za-z]++)++[.!]\1""")
_OPENING_COMMENTS = re.compile(r"(?:# [^\n]{0,300}\n\s{0,40}){1,20}")
# A file that another process is likely to be writing.
LIVE_FILE = re.compile(
    r"(?i)\.(?:out|output|err|pid|lock)\b|/(?:proc|sys|run)/"
    r"|(?<![a-z])(?:logs?|status|state|progress)(?:\.(?:txt|json|log)|\Z)"
)
_READERS = SHELL.words["read"] | SHELL.words["search"]
_SHELL_SYNTAX = re.compile(r" -{1,2}[A-Za-z]| \| |&&|; ")


def is_command(text: str) -> bool:
    """Whether text in a field with an unfamiliar name is a command."""
    head = text[:READ_LIMIT]
    program = encode(head.partition(" ")[0])
    is_known = program in SHELL.words["read"] and len(head.split()) <= 3
    return is_known or bool(_SHELL_SYNTAX.search(head, 0, 80) or _SLEEP.search(head))


def read(command: str) -> tuple[str, int]:
    """Return the command without its comments, spacing and lengths of time, and its flags."""
    whole = _without_comments(command) if "# " in command else command
    head = whole[:READ_LIMIT]
    is_query = head[:7].lower() in ("select ", "select\n")
    found = words(encode(head))
    hints = SHELL.find(found)
    if (
        "write" in hints
        or ("editor" in hints and "editor" in SHELL.find(found[:3]))
        or ("sql_write" in hints and writes_sql(head))
        or (not is_query and _WRITES.search(head))
    ):
        # Spacing matters in what is written, and a sleep in it is content.
        is_verbatim = "\n" in head or "'" in head or '"' in head
        return whole if is_verbatim else " ".join(whole.split()), Flag.WRITE | _launches(head)
    if is_query or "\n" not in whole.strip():
        head = " ".join(head.split())
    if _SAYS_A_SENTENCE.fullmatch(head):
        return head, Flag.THOUGHT

    flags = _launches(head)
    # The tests for substrings spare most commands a pattern.
    if "leep" in head or "imeout" in head:
        head, sleeps = _SLEEP.subn("sleep#", head)
        if _ONLY_SLEEP.fullmatch(head):
            return "sleep", Flag.WAITS | Flag.SLEEP
        flags |= Flag.WAITS if sleeps else 0
    if "time" in head or "curl" in head:
        head, limits = _TIME_LIMIT.subn("", head)
        flags |= Flag.TIMED if limits and "tools." not in head else 0
    flags |= _kind_of_program(head, found, hints)
    blocks = not flags & Flag.READ and (b"wait" in found or b"watch" in found)
    if blocks or _PAUSES_FIRST.match(head):
        flags |= Flag.WAITS
    return head + whole[READ_LIMIT:], flags


def writes_sql(statement: str) -> bool:
    verb = statement[:12].partition(" ")[0]
    if encode(verb.lower()) not in SHELL.words["sql_write"]:
        return False
    # In lower case, "create a table" is more likely a search.
    return verb.isupper() or any(sign in statement[:200] for sign in "(=;")


def _launches(command: str) -> int:
    return Flag.STARTED if command.rstrip().endswith("&") or "nohup " in command else 0


def _kind_of_program(command: str, found: list[bytes], hints: set[str]) -> int:
    program = _PROGRAM.match(command)
    name = encode(program[2].lower()) if program else b""
    flags = Flag.SEARCH if "search" in hints else 0
    if program and program[1]:  # `git status` and `git log` are no polls
        return flags | Flag.STORED
    if name in _READERS:
        if name == b"select":
            return Flag.SEARCH | Flag.READ
        if not LIVE_FILE.search(command):
            return flags | Flag.READ | Flag.STORED
        return flags | Flag.READ | (Flag.CONSOLE if name == b"tail" else 0)
    if "test" in hints and name not in SHELL.words["remote"]:
        return flags | Flag.STORED
    if len(found) <= 4 and "advance" in TOOL.find(found):
        flags |= Flag.ADVANCES
    if b"logs" in found or b"journalctl" in found:
        flags |= Flag.CONSOLE
    return flags | Flag.STATUS if "status" in hints else flags


def _without_comments(command: str) -> str:
    """Drop comments before and after a command. One within may be part of what it writes."""
    bare = command.lstrip()
    if comments := _OPENING_COMMENTS.match(bare):
        bare = bare[comments.end() :]
    code, comment, rest = bare.partition(" # ")
    in_quotes = code.count("'") % 2 or code.count('"') % 2
    if comment and not in_quotes and "\n" not in code + rest.rstrip():
        bare = code
    return bare if bare.strip() else command

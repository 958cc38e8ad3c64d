"""Searches for a rule's regular expression within a time limit.

Rules are written for Python's `re`, which cannot be interrupted. The `regex` library can, but it
reads a few things differently, so those are first rewritten to mean what they mean to `re`.
"""

import functools
import re
import time
from collections.abc import Iterable

import regex

_WORD = r"\p{L}\p{N}_"  # `regex` would add combining marks and joiners
_SPACE = r"\s\x1c-\x1f"
_IN_A_SET = {r"\w": _WORD, r"\s": _SPACE}
_CLASSES = {
    r"\w": f"[{_WORD}]",
    r"\W": f"[^{_WORD}]",
    r"\s": f"[{_SPACE}]",
    r"\S": f"[^{_SPACE}]",
    r"\b": f"(?:(?<![{_WORD}])(?=[{_WORD}])|(?<=[{_WORD}])(?![{_WORD}]))",
    r"\B": f"(?:(?<=[{_WORD}])(?=[{_WORD}])|(?<![{_WORD}])(?![{_WORD}])(?<!\\A(?=\\Z)))",
}
_ESCAPE = r"\\N\{[^}]*\}|\\."
# An escape, a set, a comment, a repeat count, or a brace that is none.
_TOKEN = rf"{_ESCAPE}|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?#[^)]*\)|\{{(?:\d+,?\d*|,\d*)\}}|\{{"


def search(pattern: str, texts: Iterable[str], seconds: float) -> bool | None:
    """Whether any of the texts has a match, or None if the time ran out first."""
    compiled = _compile(pattern)
    deadline = time.thread_time() + seconds  # of this thread's own, so that load does not count
    try:
        for text in texts:
            left = deadline - time.thread_time()
            if left <= 0:
                return None
            if compiled.search(text, timeout=left, concurrent=True):
                return True
    except (TimeoutError, MemoryError):
        return None
    return False


@functools.lru_cache(maxsize=1024)
def _compile(pattern: str) -> "regex.Pattern[str]":
    flags = re.compile(pattern).flags
    unicode_classes = not flags & re.ASCII and "(?a:" not in pattern

    def rewrite(token: re.Match[str]) -> str:
        text = token[0]
        if text == "{":  # `regex` reads `{e}` and `{s}` as fuzzy matching
            return r"\{"
        if text.startswith("["):
            return "[" + _rewrite_set(text[1:], unicode_classes)
        return _CLASSES.get(text, text) if unicode_classes else text

    tokens = _TOKEN + (r"|#[^\n]*" if flags & re.VERBOSE else "")
    return regex.compile(re.sub(tokens, rewrite, pattern, flags=re.DOTALL), regex.VERSION0)


def _rewrite_set(members: str, unicode_classes: bool) -> str:
    """Escape `[`, as `regex` reads `[[:alpha:]]` as a class and `re` does not."""
    # With a negated class, as in `[\w\W]`, the two halves must still make a whole.
    classes = _IN_A_SET if unicode_classes and not re.search(r"\\[WS]", members) else {}
    rewritten = classes | {"[": r"\["}
    return re.sub(rf"{_ESCAPE}|\[", lambda member: rewritten.get(member[0], member[0]), members)

"""Load `hints.toml`, and split text into the words that its lists are matched against."""

import re
import string
import tomllib
from collections import defaultdict
from importlib.resources import files

_BREAKS = bytes.maketrans(
    (string.punctuation + string.ascii_uppercase).encode(),
    (" " * len(string.punctuation) + string.ascii_lowercase).encode(),
)
_TYPOGRAPHIC_QUOTE = re.compile(rb"\xe2\x80[\x98-\x9e]|\xc2[\xab\xbb]")
_ID = re.compile(rb"(?=\D*+\d)....")
_CAMEL_CASE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_FIRST_UNSPACED_SCRIPT = "\u3040"


def words(text: bytes) -> list[bytes]:
    """Split at spaces and punctuation, and put ASCII letters in lower case."""
    if not text.isascii():
        text = _TYPOGRAPHIC_QUOTE.sub(b" ", text)
    return text.translate(_BREAKS).split()


def ids(found: list[bytes]) -> list[bytes]:
    """The words that could be ids: those of four characters or more, with a digit."""
    return list(filter(_ID.match, found))


def name_words(name: str) -> list[bytes]:
    """The words of snake_case, camelCase or dotted.names."""
    return words(_CAMEL_CASE.sub(" ", name[:200]).encode("utf-8", "replace"))


class Hints:
    """One table of the file: named lists of words and phrases, which are searched all at once."""

    def __init__(self, lists: dict[str, str]) -> None:
        self.words = {name: frozenset(entries.encode().split()) for name, entries in lists.items()}
        # Each entry with its list's name. A phrase is filed under its longest word.
        self._entries: dict[bytes, list[tuple[str, bytes]]] = defaultdict(list)
        self._unspaced: list[tuple[str, bytes]] = []
        for name, entries in lists.items():
            for entry in entries.split():
                parts = entry.encode().split(b"_")
                self._entries[max(parts, key=len)].append((name, b" %b " % b" ".join(parts)))
                if entry[0] >= _FIRST_UNSPACED_SCRIPT:
                    self._unspaced.append((name, entry.encode()))

    def find(self, found: list[bytes]) -> set[str]:
        """The names of the lists that have an entry among these words."""
        line = b" %b " % b" ".join(found)
        candidates = [] if line.isascii() else self._unspaced.copy()
        for word in self._entries.keys() & found:
            candidates += self._entries[word]
        return {name for name, entry in candidates if entry in line} if candidates else set()


_TABLES = tomllib.loads(files(__package__).joinpath("hints.toml").read_text("utf-8"))
TOOL, ARGUMENT, SHELL, RESULT, TALK = (
    Hints(_TABLES[table]) for table in ("tool", "argument", "shell", "result", "talk")
)
LABELS = {name: entries.encode().split() for name, entries in _TABLES["labels"].items()}
COUNTERS = {name: frozenset(text.encode().split()) for name, text in _TABLES["counters"].items()}
CLIENT: dict[str, tuple[str, ...]] = {name: tuple(v) for name, v in _TABLES["client"].items()}

"""Load `hints.toml`, and split text into the words that its lists are matched against."""

import re
import string
import tomllib
from importlib.resources import files

_BREAKS = bytes.maketrans(
    (string.punctuation + string.ascii_uppercase).encode(),
    (" " * len(string.punctuation) + string.ascii_lowercase).encode(),
)
_TYPOGRAPHIC_QUOTE = re.compile(rb"\xe2\x80[\x98-\x9e]|\xc2[\xab\xbb]")
_CAMEL_CASE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_FIRST_UNSPACED_SCRIPT = "\u3040"


def words(text: bytes) -> list[bytes]:
    if not text.isascii():
        text = _TYPOGRAPHIC_QUOTE.sub(b" ", text)
    return text.translate(_BREAKS).split()


def name_words(name: str) -> list[bytes]:
    """The words of snake_case, camelCase or dotted.names."""
    return words(_CAMEL_CASE.sub(" ", name[:200]).encode("utf-8", "replace"))


class Hint:
    """One list of words and phrases."""

    def __init__(self, entries: str) -> None:
        self.entries = entries.encode().split()
        self.words = frozenset(entry for entry in self.entries if b"_" not in entry)
        self._phrases: dict[bytes, list[bytes]] = {}  # by their longest word
        for phrase in set(self.entries) - self.words:
            parts = phrase.split(b"_")
            self._phrases.setdefault(max(parts, key=len), []).append(b" %b " % b" ".join(parts))
        self._keys = self.words.union(self._phrases)
        self._fragments = [e.encode() for e in entries.split() if e[0] >= _FIRST_UNSPACED_SCRIPT]

    def within(self, found: list[bytes]) -> bool:
        keys = self._keys.intersection(found)
        if not (keys or self._fragments):
            return False
        if not self.words.isdisjoint(keys):
            return True
        line = b" %b " % b" ".join(found)
        if keys and any(phrase in line for key in keys for phrase in self._phrases[key]):
            return True
        return not line.isascii() and any(fragment in line for fragment in self._fragments)


_TABLES = tomllib.loads(files(__package__).joinpath("hints.toml").read_text("utf-8"))
TOOL, ARGUMENT, SHELL, RESULT, TALK = (
    {name: Hint(entries) for name, entries in _TABLES[table].items()}
    for table in ("tool", "argument", "shell", "result", "talk")
)
CLIENT: dict[str, tuple[str, ...]] = {name: tuple(v) for name, v in _TABLES["client"].items()}

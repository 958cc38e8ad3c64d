"""Reads TOML as people save and type it."""

import codecs
import re
import tomllib
from pathlib import Path

from loopguard.config.validation import (
    BACKSLASH_ADVICE,
    ConfigError,
    M,
    Table,
    normalise,
    place_in,
    validate,
)

_ASSIGNMENT = re.compile(r"(\s*[\w.\"'-]+\s*=\s*)([^\"'\[{#\s][^#]*?)(\s*(?:#.*)?)")
_CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"
_MAX_REPAIRS = 500
# Copying from a page or a document brings these along.
_SPACES = str.maketrans("\xa0\u202f\u2009\u3000", "    ", "\u200b\ufeff")
_STRAIGHT_QUOTES = str.maketrans(_CURLY_QUOTES, '"""\'\'')
_SPACED_KEY = re.compile(r"^\s*[A-Za-z]+(?: [A-Za-z]+)+(?=\s*=)")
# What to write instead, by the look of the line. It is not quoted, since it could hold a secret.
_ADVICE = {
    r"\s*[\w-]+\s*:": "write key = value, with = and no colon",
    r"\s*(//|;)": "a comment begins with #",
    r"\s*\[[\w.]+[^\w.\]\"'-]": 'such a name needs quotes, as in [prices."openai/gpt-5"]',
    r"[^=]*=\s*(#|$)": "the value is missing",
    r'[^=]*=.*".*\\': BACKSLASH_ADVICE,
    r"[^=]*=.*[\"']": "put the whole value in one pair of quotes, or in three for several lines",
}


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}: line {line} is not UTF-8: save the file as UTF-8") from None
    if "\0" in text:
        raise ConfigError(f"{path}: is not UTF-8 text: save the file as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def read_toml(path: Path) -> Table:
    lines = read_text(path).split("\n")
    for _ in range(_MAX_REPAIRS):
        try:
            return tomllib.loads("\n".join(lines))
        except RecursionError:
            break
        except tomllib.TOMLDecodeError as error:
            at = re.search(r"at line (\d+)", str(error))
            index = int(at[1]) - 1 if at else len(lines) - 1
            repaired = _repair(lines[index])
            if repaired == lines[index]:
                advice = _advice(str(error), repaired)
                raise ConfigError(f"{path}: is not valid TOML: {error}{advice}") from None
            lines[index] = repaired
        except ValueError:
            raise ConfigError(f"{path}: has a number with too many digits") from None
    raise ConfigError(f"{path}: is not valid TOML")


def _advice(error: str, line: str) -> str:
    if "overwrite" in error or "twice" in error:
        return "; it is set twice, so remove one"
    return next((f"; {advice}" for look, advice in _ADVICE.items() if re.match(look, line)), "")


def _repair(line: str) -> str:
    """Quote a bare `$5`, `15k` or `2h`, and straighten what a word processor has bent."""
    if re.fullmatch(r"\s*```\w*\s*", line):
        return ""
    straight = _SPACED_KEY.sub(lambda key: "_".join(key[0].split()), line.translate(_SPACES))
    if re.match(r"([^=]*=)?\s*[\[{]", line):  # a table's name, or several values
        straight = straight.translate(_STRAIGHT_QUOTES)
    if straight != line:
        return straight
    match = _ASSIGNMENT.fullmatch(line)
    if match is None or "'" in match[2] or '"' in match[2]:
        return line
    return f"{match[1]}'{match[2].strip(_CURLY_QUOTES)}'{match[3]}"


def load_file(model: type[M], path: Path) -> M:
    table = normalise(model, read_toml(path), str(path))
    return validate(model, table, lambda location: place_in(path, location))

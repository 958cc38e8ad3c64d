"""Reads TOML as people save and type it, and explains what is wrong with it."""

import codecs
import difflib
import re
import tomllib
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

Table = dict[str, Any]
Location = tuple[str | int, ...]
M = TypeVar("M", bound=BaseModel)

_ASSIGNMENT = re.compile(r"(\s*[\w.\"'-]+\s*=\s*)([^\"'\[{#\s][^#]*?)(\s*(?:#.*)?)")
_CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"
_MOST_REPAIRS = 500
# Copying from a page or a document brings these along.
_SPACES = str.maketrans("\xa0\u202f\u2009\u3000", "    ", "\u200b\ufeff")
_STRAIGHT_QUOTES = str.maketrans(_CURLY_QUOTES, '"""\'\'')
_SPACED_KEY = re.compile(r"^\s*[A-Za-z]+(?: [A-Za-z]+)+(?=\s*=)")
_BACKSLASH_ADVICE = "put text that has a backslash in 'single quotes'"
# What to write instead, by the look of the line. It is not quoted, since it could hold a secret.
_ADVICE = {
    r"\s*[\w-]+\s*:": "write key = value, with = and no colon",
    r"\s*(//|;)": "a comment begins with #",
    r"\s*\[[\w.]+[^\w.\]\"'-]": 'such a name needs quotes, as in [prices."openai/gpt-5"]',
    r"[^=]*=\s*(#|$)": "the value is missing",
    r'[^=]*=.*".*\\': _BACKSLASH_ADVICE,
    r"[^=]*=.*[\"']": "put the whole value in one pair of quotes, or in three for several lines",
}


class ConfigError(Exception):
    """The message names the source, the key and what to write instead."""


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
    for _ in range(_MOST_REPAIRS):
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


def _inner_model(annotation: Any) -> tuple[type[BaseModel] | None, bool]:
    """The model inside a field's type, and whether the field is a collection of them."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation, False
    for argument in typing.get_args(annotation):
        model, many = _inner_model(argument)
        if model is not None:
            return model, many or typing.get_origin(annotation) in (dict, list, tuple)
    return None, False


def normalise(model: type[BaseModel], table: Any, where: str) -> Any:
    """Respell keys such as `Max-USD`. Names that the user chose are left as they are."""
    if not isinstance(table, dict):
        return table
    result: Table = {}
    for key, value in table.items():
        plain = re.sub(r"[-_ ]", "", key).lower()
        name = next((f for f in model.model_fields if f.replace("_", "") == plain), key)
        if name in result:
            raise ConfigError(f"{where}: {name} is set twice, once as {key!r}")
        if isinstance(value, str) and "\b" in value:  # meant as a regular expression's boundary
            raise ConfigError(f"{where}: {name}: \\b is a backspace here: {_BACKSLASH_ADVICE}")
        field = model.model_fields.get(name)
        inner, many = _inner_model(field.annotation) if field else (None, False)
        if inner and many and isinstance(value, list):
            value = [normalise(inner, each, where) for each in value]
        elif inner and many and isinstance(value, dict):
            value = {own: normalise(inner, each, where) for own, each in value.items()}
        elif inner:
            value = normalise(inner, value, where)
        result[name] = value
    return result


def validate(model: type[M], table: Table, source_of: Callable[[Location], str]) -> M:
    try:
        return model.model_validate(table)
    except ValidationError as error:
        problems = (f"{source_of(e['loc'])}: {_explain(model, e)}" for e in error.errors())
        raise ConfigError("\n".join(dict.fromkeys(problems))) from None


def load_file(model: type[M], path: Path) -> M:
    table = normalise(model, read_toml(path), str(path))
    return validate(model, table, lambda location: f"{path}: {dotted(location)}".rstrip(": "))


def dotted(location: Location) -> str:
    parts = (
        f"[{part + 1}]"
        if isinstance(part, int)
        else f".{part}"
        if part.isidentifier()
        else f".{part!r}"
        for part in location
    )
    return "".join(parts).lstrip(".")


def _explain(model: type[BaseModel], error: ErrorDetails) -> str:
    kind, location = error["type"], error["loc"]
    if kind == "extra_forbidden":
        return "unknown key; " + _suggest(model, location, error["input"])
    if kind == "missing":
        return "is missing"
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", error.get("ctx", {})["expected"])
        near = difflib.get_close_matches(str(error["input"]), choices, 1, 0.5)
        hint = f"; did you mean {near[0]!r}?" if near else ""
        return f"{error['input']!r} is not one of {', '.join(choices)}{hint}"
    if kind in ("list_type", "tuple_type") and isinstance(error["input"], dict):
        return f"is a list of tables: write [[{location[-1]}]], with double brackets"
    if kind in ("model_type", "dict_type"):
        return f"must be a table: write [{dotted(location)}] and put its keys below"
    return error["msg"].removeprefix("Value error, ").replace("Input should", "should")


def _suggest(root: type[BaseModel], location: Location, value: Any) -> str:
    model, skip = root, False
    for part in location[:-1]:
        if not skip:
            inner, skip = _inner_model(model.model_fields[str(part)].annotation)
            model = inner or model
        else:
            skip = False
    key = str(location[-1])
    if isinstance(value, dict) and len(location) == 3 and key[:1].isdigit():
        return f'a name with a dot needs quotes: [{location[0]}."{location[1]}.{key}"]'
    elsewhere = [table for table, name in _places(root) if name == key]
    near = difflib.get_close_matches(key.lower(), model.model_fields, 1, 0.6)
    if elsewhere and not difflib.get_close_matches(key.lower(), near, 1, 0.85):
        return f"it belongs {elsewhere[0]}"
    return f"did you mean {near[0]!r}?" if near else f"use one of {', '.join(model.model_fields)}"


def _places(root: type[BaseModel]) -> Iterator[tuple[str, str]]:
    yield from (("at the top, before any [table]", name) for name in root.model_fields)
    for table, field in root.model_fields.items():
        inner, many = _inner_model(field.annotation)
        if inner and not many:
            yield from ((f"under [{table}]", name) for name in inner.model_fields)

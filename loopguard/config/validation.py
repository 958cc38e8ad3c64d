"""Checks a table against a model, and explains what is wrong with it."""

import difflib
import re
import typing
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from loopguard.errors import ConfigError

Table = dict[str, Any]
Location = tuple[str | int, ...]
M = TypeVar("M", bound=BaseModel)

BACKSLASH_ADVICE = "put text that has a backslash in 'single quotes'"


def inner_model(annotation: Any) -> tuple[type[BaseModel] | None, bool]:
    """The model inside a field's type, and whether the field is a collection of them."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation, False
    for argument in typing.get_args(annotation):
        model, many = inner_model(argument)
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
            raise ConfigError(f"{where}: {name}: \\b is a backspace here: {BACKSLASH_ADVICE}")
        field = model.model_fields.get(name)
        inner, many = inner_model(field.annotation) if field else (None, False)
        if inner and many and isinstance(value, list):
            value = [normalise(inner, each, where) for each in value]
        elif inner and many and isinstance(value, dict):
            value = {own: normalise(inner, each, where) for own, each in value.items()}
        elif inner:
            value = normalise(inner, value, where)
        result[name] = value
    return result


def validate(model: type[M], table: Table, source_of: Callable[[Location], str]) -> M:
    """Build `model` from a table. Raises ConfigError, with one line for each problem."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        problems = (f"{source_of(e['loc'])}: {_explain(model, e)}" for e in error.errors())
        raise ConfigError("\n".join(dict.fromkeys(problems))) from None


def place_in(source: object, location: Location) -> str:
    """Name a key and its source, such as `loopguard.toml: budgets[2].max_usd`."""
    return f"{source}: {_dotted(location)}".rstrip(": ")


def as_flag(name: str | int) -> str:
    return "--" + str(name).replace("_", "-")


def _dotted(location: Location) -> str:
    text = ""
    for part in location:
        if isinstance(part, int):
            text += f"[{part + 1}]"
        else:
            text += f".{part}" if part.isidentifier() else f".{part!r}"
    return text.lstrip(".")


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
        return f"must be a table: write [{_dotted(location)}] and put its keys below"
    return error["msg"].removeprefix("Value error, ").replace("Input should", "should")


def _suggest(root: type[BaseModel], location: Location, value: Any) -> str:
    """Advise on an unknown key: the table that it belongs in, or the nearest known key."""
    model, in_collection = root, False
    for part in location[:-1]:
        if in_collection:  # this part is an index, or a name that the user chose
            in_collection = False
        else:
            inner, in_collection = inner_model(model.model_fields[str(part)].annotation)
            model = inner or model
    key = str(location[-1])
    # TOML reads [prices.gpt-4.1] as a table "1" inside "gpt-4".
    if isinstance(value, dict) and len(location) == 3 and key[:1].isdigit():
        return f'a name with a dot needs quotes: [{location[0]}."{location[1]}.{key}"]'
    elsewhere = [table for table, name in _known_keys(root) if name == key]
    near = difflib.get_close_matches(key.lower(), model.model_fields, 1, 0.6)
    if elsewhere and not difflib.get_close_matches(key.lower(), near, 1, 0.85):
        return f"it belongs {elsewhere[0]}"
    return f"did you mean {near[0]!r}?" if near else f"use one of {', '.join(model.model_fields)}"


def _known_keys(root: type[BaseModel]) -> Iterator[tuple[str, str]]:
    """Yield where each known key belongs, in words, and the key."""
    yield from (("at the top, before any [table]", name) for name in root.model_fields)
    for table, field in root.model_fields.items():
        inner, many = inner_model(field.annotation)
        if inner and not many:
            yield from ((f"under [{table}]", name) for name in inner.model_fields)

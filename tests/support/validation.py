"""Checks a request against its type in the official SDK, as sdk_types.py describes it."""

import functools
import json

from . import sdk_types
from .apis import Invalid

PYTHON_TYPES = {"str": str, "int": int, "float": (int, float), "bool": bool, "null": type(None)}
# They stand for fields of a later version of an API, which a proxy must pass on as they are.
FUTURE_FIELDS = ("unheard_of", "more", "other")
_member_problems = {}


def check(name, body):
    """Raise Invalid, naming the field, unless `body` is of the request type `name`."""
    if problem := _problem(_types()[name], body):
        path, message = problem
        raise Invalid(f"{'.'.join(map(str, path))}: {message}")


@functools.cache
def _types():
    return sdk_types.load()


def _resolve(node):
    return _types()[node[1]] if node[0] == "ref" else node


def _problem(node, value):
    """None if `value` fits, or else the path to the fault and a message."""
    kind, *details = _resolve(node)
    if kind == "any":
        return None
    if kind == "union":
        return _union_problem(details[0], value)
    if kind == "one_of":
        return None if value in details[0] else ([], f"Input should be one of {details[0]}")
    if kind in PYTHON_TYPES:
        fits = isinstance(value, PYTHON_TYPES[kind]) and isinstance(value, bool) == (kind == "bool")
        return None if fits else ([], f"Input should be a valid {kind}")
    if not isinstance(value, list if kind == "list" else dict):
        return [], f"Input should be a valid {'list' if kind == 'list' else 'object'}"
    if kind == "object":
        return _object_problem(*details, value)
    members = enumerate(value) if kind == "list" else value.items()
    return _first((key, _member_problem(details[0], member)) for key, member in members)


def _member_problem(node, member):
    """As `_problem`, but remembered: each request repeats the history of the one before."""
    key = id(node), hash(json.dumps(member))
    if key not in _member_problems:
        _member_problems[key] = _problem(node, member)
    return _member_problems[key]


def _first(problems):
    return next((([key, *found[0]], found[1]) for key, found in problems if found), None)


def _object_problem(fields, required, value):
    for name in value:
        if name not in fields and "*" not in fields and name not in FUTURE_FIELDS:
            return [name], "Extra inputs are not permitted"
    for name in required:
        if name not in value:
            return [name], "Field required"
    given = (name for name in value if value[name] is not None or name in required)
    return _first((name, _problem(fields.get(name, ["any"]), value[name])) for name in given)


def _has_other_tag(node, value):
    """Whether an object's `type` or `role` rules out this member of a union."""
    if node[0] != "object" or not isinstance(value, dict):
        return False
    tags = [tag for tag in ("type", "role") if tag in value and tag in node[1]]
    return any(_problem(node[1][tag], value[tag]) for tag in tags)


def _union_problem(nodes, value):
    problems = []
    for node in map(_resolve, nodes):
        if not _has_other_tag(node, value):
            if not (problem := _problem(node, value)):
                return None
            problems.append(problem)
    # The member that fitted furthest is the one that was meant.
    fallback = [], "Input matches none of the expected types"
    return max(problems, key=lambda problem: len(problem[0]), default=fallback)

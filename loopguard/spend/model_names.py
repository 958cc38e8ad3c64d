"""Recognises one model under the names that different hosts give it."""

import fnmatch
import functools
import re
from collections.abc import Iterable

# What hosts put around a model's name, as in us.anthropic.claude-opus-4-1-20250805-v1:0.
_VENDOR = re.compile(r"^(?:.*/)?(?:(?:[a-z]+-)?[a-z]+\.)*(?=[a-z])")
_VERSION_FIRST = re.compile(r"\bclaude-(\d[\d.-]*)-([a-z]+)")  # claude-4-opus is claude-opus-4
_SNAPSHOT = re.compile(r"(?:[-@](?:\d{8}|\d{4}-\d\d-\d\d|latest))?(?:-v\d+(?=:))?(?::[\w-]*)?$")


def bare_name(model: str) -> str:
    """A model's name without its vendor, date or variant."""
    return _SNAPSHOT.sub("", _VENDOR.sub("", model[:200].strip().lower()), 1)


@functools.lru_cache(1024)
def _spellings(model: str) -> frozenset[str]:
    """A model's name as given, without its vendor, and without its date or variant."""
    model = model.strip().lower()
    names = {model, _VENDOR.sub("", model)}
    names |= {_VERSION_FIRST.sub(r"claude-\2-\1", name) for name in names}
    return frozenset(names | {_SNAPSHOT.sub("", name, 1) for name in names})


def is_same_model(one: str, other: str) -> bool:
    """Whether two names are known to be spellings of one model. An alias may be missed."""
    return not _spellings(one[:200]).isdisjoint(_spellings(other[:200]))


def names_model(globs: Iterable[str], model: str) -> bool:
    """Whether one of the globs matches a model, however its host spells it."""
    names = _spellings(model[:200])
    return any(fnmatch.fnmatchcase(name, glob.lower()) for glob in globs for name in names)

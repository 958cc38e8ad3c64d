"""Which files decide a run's gates, and which files `--protect` covers."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from pathspec import GitIgnoreSpec

from loopguard.local.formats import dig
from loopguard.text import decode

_TEST_PATTERNS = """
    test/ tests/ Tests/ *.Tests/ spec/ __tests__/ __mocks__/ __snapshots__/ testdata/ e2e/
    test_* test.* tests.* *_test.* *_tests.* *_spec.* *.test.* *.spec.* *Test.* *Tests.*
    *.bats *.feature *.snap *.tftest.hcl
    conftest.py pytest.ini .pytest.ini pytest.toml tox.ini noxfile.py setup.cfg .coveragerc
    jest.config.* jest.setup.* vitest.config.* vitest.setup.* playwright.config.* cypress.config.*
    karma.conf.* ava.config.* .mocharc.* .nycrc* .rspec phpunit.xml* nextest.toml *.runsettings
"""
_TESTS_AND_SETTINGS = GitIgnoreSpec.from_lines(_TEST_PATTERNS.split())
_CACHE = re.compile(r"(^|/)(__pycache__|\.pytest_cache)/")
# These hold dependencies and much else. Only a change to one of these keys is a change to a gate.
_TEST_KEYS = {
    "pyproject.toml": ("tool.pytest", "tool.coverage", "tool.tox", "tool.hatch.envs"),
    "package.json": ("scripts", "jest", "mocha", "ava", "nyc", "c8"),
}
# A check that runs one of these programs names its file too.
_IMPLIED_FILES = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "just": ("justfile", "Justfile", ".justfile"),
    "task": ("Taskfile.yml", "Taskfile.yaml"),
    "rake": ("Rakefile",),
}
_SHELL_WORD = re.compile(r"""(?:\\.|[^\s;&|()<>=:'"`])+""")
_SCRIPT = re.compile(r"(?:^|[;&|(]) *(?:(?:\w{0,2}sh|python[\d.]*|node|ruby|perl) +)?([\w./-]+)")
_QUOTED = re.compile(r"""'([^']+)'|"([^"]+)\"""")


class GateFiles:
    """Recognises tests, test settings, and files that a check names."""

    def __init__(self, checks: Iterable[str], scores: Iterable[str] = ()) -> None:
        # A score names what it measures too, as in `wc -c app.js`, so only its scripts count.
        scripts = (script for score in scores for script in _SCRIPT.findall(score))
        self._named = {path for text in (*checks, *scripts) for path in _paths_named_by(text)}

    def includes(self, path: str) -> bool:
        """Return whether a path, given from the current folder, may be such a file."""
        if is_cache(path):
            return False
        is_test = _TESTS_AND_SETTINGS.match_file(_one_line(path))
        return is_test or path in self._named or PurePosixPath(path).name in _TEST_KEYS

    def is_unaffected(self, path: str, versions: Callable[[], tuple[bytes, bytes]]) -> bool:
        """Return whether a project file changed only in parts that have no bearing on tests."""
        name = PurePosixPath(path).name
        if name not in _TEST_KEYS or path in self._named:
            return False
        try:
            old, new = (_test_settings(name, data) for data in versions())
        except ValueError:
            return False
        return old == new


def is_cache(path: str) -> bool:
    """Return whether a file is one that merely running the tests writes."""
    return _CACHE.search(path) is not None


def _test_settings(name: str, data: bytes) -> list[Any]:
    document = tomllib.loads(decode(data)) if name.endswith(".toml") else json.loads(data)
    return [dig(document, *key.split(".")) for key in _TEST_KEYS[name]]


def _paths_named_by(command: str) -> set[str]:
    """Return every word of a command that could be a path, and every quoted text."""
    words = [re.sub(r"\\(.)", r"\1", word) for word in _SHELL_WORD.findall(command)]
    words += [single or double for single, double in _QUOTED.findall(command)]
    words += [file for word in words for file in _IMPLIED_FILES.get(Path(word).name, ())]
    words += [f"{module.replace('.', '/')}.py" for module in re.findall(r"-m +([\w.]+)", command)]
    # After `cd sub`, paths start from there.
    folders = ["", *re.findall(r"(?:\bcd|\s-C) +([\w./-]+)", command)]
    return {os.path.relpath(os.path.join(folder, word)) for folder in folders for word in words}


def protected(globs: Sequence[str], top: Path) -> Callable[[str], bool]:
    """Return a test of whether a path, given from `top`, matches one of these globs.

    They are read as lines of a .gitignore in the current folder, and may also be absolute.
    """
    here = _escaped(os.path.relpath(Path.cwd(), top))
    lines = []
    for glob in globs:
        sign, glob = ("!", glob[1:]) if glob.startswith("!") else ("", glob)
        if os.path.isabs(glob):
            pattern = os.path.relpath(os.path.realpath(glob), top)
        else:
            at_any_depth = "/" not in glob.rstrip("/") and glob.strip("./")
            pattern = os.path.normpath(os.path.join(here, "**" if at_any_depth else "", glob))
        lines.append(f"{sign}/{'**' if pattern == '.' else pattern}")
        if "[" in glob and os.path.lexists(glob):  # a name such as app/[id].test.ts
            lines.append(f"{sign}/{_escaped(os.path.relpath(glob, top))}")
    spec = GitIgnoreSpec.from_lines(lines)
    return lambda path: spec.match_file(_one_line(path))


def _escaped(path: str) -> str:
    return re.sub(r"([][*?\\])", r"\\\1", path)


def _one_line(path: str) -> str:
    """The patterns' wildcards do not match a line break, which a file's name may hold."""
    return path.replace("\n", " ")

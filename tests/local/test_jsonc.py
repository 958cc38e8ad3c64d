"""Edits to JSON with comments change one value, and keep every comment."""

import itertools
import re

import pytest

from loopguard.local import jsonc

TEXTS = [
    "",
    "// only a comment",
    "{}",
    '{"env": {"A": "http://x//y"}, "b": [1, {"env": 2}]}',
    '{\r\n\t"a": 1, // one\r\n\t"env": {}\r\n}\r\n',
    '/* top */ {\n    "env": { "A": "1", /* "B": } */ "B": "\\"//", },\n    // last\n}',
    '{\n  "a": 1 // trailing }\n}',
    '{ // opening\n  "env": null, "z": "é" }',
    '{"a": 1, // before\n "env": {"B": 1}}',
]
PLACES = [("env",), ("env", "A"), ("env", "B"), ("new", "deep", "er"), ("a",)]


def comments(text):
    return re.findall(r"// [a-z]+|/\* .*?\*/", text)


@pytest.mark.parametrize(("text", "keys"), list(itertools.product(TEXTS, PLACES)))
def test_a_value_is_set_and_removed_and_nothing_else_changes(text, keys):
    expected = table = jsonc.loads(text)
    for key in keys[:-1]:
        table[key] = table.get(key) or {}
        table = table[key]
    table[keys[-1]] = {"x": 'a"b'}
    changed = jsonc.put(text, keys, {"x": 'a"b'})
    assert jsonc.loads(changed) == expected

    del table[keys[-1]]
    removed = jsonc.remove(changed, keys)
    assert jsonc.loads(removed) == expected
    if keys != ("env",):  # a replaced value takes the comments inside it along
        assert comments(removed) == comments(changed) == comments(text)
    assert ("\r\n" in text) == ("\n" not in changed.replace("\r\n", ""))


def test_plain_json_stays_plain_and_keeps_its_indentation():
    text = '{\n    "model": "opus"\n}\n'
    changed = jsonc.put(text, ("env", "A"), "1")
    assert changed == '{\n    "model": "opus",\n    "env": {\n        "A": "1"\n    }\n}\n'
    assert jsonc.remove(changed, ("env",)) == text


@pytest.mark.parametrize("text", ["[]", '{"a": }', '{"a": 1', "{'a': 1}"])
def test_anything_but_an_object_is_refused(text):
    with pytest.raises(ValueError):
        jsonc.put(text, ("a",), 1)

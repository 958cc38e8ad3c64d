"""A file that is nearly JSON is told what is wrong with it."""

import pytest

MESSAGE = '{"role": "user", "content": "Hello."}'


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (f'{{\n "messages": [\n  {MESSAGE},\n ]\n}}', "line 3: not JSON: a trailing comma"),
        (f'{{"messages": [{MESSAGE}],}}', "line 1: not JSON: a trailing comma at column 53"),
        (f'{{\n // mine\n "messages": [\n  {MESSAGE}\n ]\n}}', "line 2: not JSON: a comment"),
        (f'/* mine */\n{{\n "messages": [\n  {MESSAGE}\n ]\n}}', "line 1: not JSON: a comment"),
    ],
)
def test_the_fault_and_its_line_are_the_last_word(scan, text, fault):
    done = scan(text)
    assert done.code == 2
    assert f"log.jsonl, {fault}" in done.err.splitlines()[-1]
    assert "No transcript found" not in done.err

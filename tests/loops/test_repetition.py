import json

import pytest

from loopguard.loops import LoopRules
from loopguard.loops.repetition import RepetitionDetector

PARAGRAPH = " ".join(f"The {a}{b} part still needs a look." for a in "abcdefgh" for b in "ijklmnop")


def share_relayed(text, kind="text", piece=37, escaped=True, **settings):
    data = (json.dumps(text)[1:-1] if escaped else text).encode()
    detector = RepetitionDetector(LoopRules(**settings))
    for start in range(0, len(data), piece):
        if finding := detector.feed(kind, data[start : start + piece]):
            assert finding.stop
            assert finding.detector == "runaway"
            return start / len(data)
    return 1


def lines(template, count):
    return "".join(template.replace("#", str(number)) for number in range(count))


@pytest.mark.parametrize("kind", ["text", "thinking", "arguments"])
@pytest.mark.parametrize("escaped", [True, False])
@pytest.mark.parametrize(
    "passage",
    [
        "I will now check the file again. ",
        "Let me try again.\n",
        "Wait, that is not right, let me reconsider\n",
        "我需要再检查一下这个文件。",
        "Надо проверить файл ещё раз. ",
        "    result = compute(result, options)\n",
        PARAGRAPH,
    ],
    ids=lambda passage: ascii(passage[:12]),
)
def test_an_endless_passage_is_cut_early(passage, escaped, kind):
    repeats = min(6000, 600_000 // len(passage))
    assert share_relayed("Here goes. " + passage * repeats, kind, escaped=escaped) < 0.25


@pytest.mark.parametrize("piece", [1, 2048, 50_000])
def test_the_size_of_the_pieces_does_not_matter(piece):
    assert share_relayed("I will now check the file again. " * 6000, piece=piece) < 0.1


def test_a_counter_does_not_hide_it():
    assert share_relayed(lines("Attempt #: I will check the file again.\n", 6000)) < 0.25


def test_endless_blank_space_is_cut():
    assert share_relayed("{" + " \n" * 60_000, "arguments") < 0.25


@pytest.mark.parametrize("kind", ["text", "arguments"])
@pytest.mark.parametrize(
    "text",
    [
        lines("| # | widget | in stock | Ships in two days. |\n", 3000),
        "| not set | not set | to be decided | none yet |\n" * 600,
        lines("2026-01-05 10:00:# INFO Request # was handled without errors.\n", 3000),
        "WARN connection refused, retrying soon\n" * 600,
        lines('{"id": #, "name": "Test user", "active": true},\n', 3000),
        lines("def test_case_#():\n    assert double(#) == 2 * #\n\n", 2000),
        lines("#. This is sample sentence number #.\n", 1000),
        "[" + "0, " * 50_000 + "0]",
        "[" + "null, " * 20_000 + "null]",
        "A" * 100_000,
        "I will not talk in class.\n" * 200,
    ],
    ids=lambda text: text[:16],
)
def test_data_and_code_arrive_whole(text, kind):
    assert share_relayed(text, kind) == 1


def test_it_can_be_switched_off():
    assert share_relayed("Let me try again. " * 6000, disable=["runaway"]) == 1

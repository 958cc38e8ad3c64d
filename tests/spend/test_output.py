import pytest

from loopguard.spend.output import OutputGauge

DIGITS = b"12345 " * 1_000  # which a real tokenizer may take a digit at a time
WORDS = b"some plain words " * 400


def gauge(*outputs):
    followed = OutputGauge(300, sent_at=0)
    for at, kind, data in outputs:
        followed.add([(kind, data)], at)
    return followed


@pytest.mark.parametrize(
    ("outputs", "now", "low", "high"),
    [
        ([], 10, 3_000, 3_000),
        ([(5, "thinking", b"A summary."), (10, "text", b"Hi.")], 11, 3_000, 3_010),
        ([(n, "text", b"some plain words ") for n in range(60)], 60, 180, 330),
        ([(0, "text", b"Hi.")], 20, 6_000, 6_010),
        ([(0, "text", WORDS)], 0.1, 1_200, 1_900),
        ([(2 * n, "text", DIGITS[:300]) for n in range(20)], 40, 5_000, 6_000),
    ],
    ids=["silence", "summarised", "slow text", "a long gap", "above the top rate", "digits"],
)
def test_output_so_far(outputs, now, low, high):
    assert low <= gauge(*outputs).tokens(now) <= high


def test_the_providers_count_of_a_sample_replaces_the_estimate():
    followed = gauge(*((2 * n, "text", DIGITS[:300]) for n in range(20)))
    followed.tokens(40)
    followed.calibrate(len(followed.sample) // 4)
    assert 1_500 <= followed.tokens(40) <= 1_700


@pytest.mark.parametrize("token", [b" a", "語".encode(), rb"\u8a9e"])
def test_a_count_that_is_too_low_leaves_a_token_for_each_word_or_character(token):
    followed = gauge(*((2 * n, "text", token * 100) for n in range(20)))
    followed.tokens(40)
    followed.calibrate(len(followed.sample) // 8)
    assert followed.tokens(40) >= 2_000


def test_a_count_does_not_raise_the_estimate_past_the_top_rate():
    """A jump would outrun the hold, and charge a stream that is cut more than its cap has left."""
    followed = gauge(*((n, "text", b"abc" * 300) for n in range(1, 11)))
    assert followed.tokens(10) <= 3_000
    followed.calibrate(len(followed.sample) // 3)
    assert followed.tokens(10) == 3_000

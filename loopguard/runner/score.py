"""Reads the number that a `--score` command printed."""

import math
import re

_NUMBER = re.compile(
    r"(?<![\w.])[-+]?(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d*)?|\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
)


def read_score(output: str, exit_code: int) -> float | None:
    """Return the one number on the last line, as in `0.93`, `87%` or `passed: 1,204`.

    A command that failed may have printed an error with a number in it, so only a bare number
    counts then. That much is allowed because `grep -c` prints 0 and exits 1.
    """
    line = output.strip().rpartition("\n")[2].strip()
    numbers = _NUMBER.findall(line)
    if len(numbers) != 1 or (exit_code and numbers[0] != line):
        return None
    score = float(numbers[0].replace(",", ""))
    return score if math.isfinite(score) else None


def format_score(score: float) -> str:
    return f"{score:.12g}"

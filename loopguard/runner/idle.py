"""Counts the attempts in a row that got nowhere."""

import re

from loopguard.runner.failures import AttemptFailed
from loopguard.units import counted

# What differs between two runs of one failing command: durations, times, ids and temporary paths.
# Small whole numbers stay, since "5 rows left" after "6 rows left" is progress.
_VOLATILE = re.compile(
    r"\d+(?:[.:]\d+)+|\d+ ?(?:[nuµm]?s|sec\w*|min\w*)\b|\b0x[\da-f]+|\d{4,}"
    r"|\b(?=[a-f-]*\d)[\da-f-]{8,}|(?:/tmp|/var/folders)/\S+",
    re.IGNORECASE,
)


class IdleCounter:
    """A `limit` of 0 is never reached."""

    def __init__(self, limit: int) -> None:
        self._limit, self._count = limit, 0
        self._last_failure: list[str] = []
        self._what = ""

    def add_failure(self, failure: AttemptFailed, changed_files: int | None) -> None:
        """Count a failed attempt. `changed_files` is None if it is not known."""
        # A judge words the same refusal differently each time.
        detail = "" if failure.reason == "goal" else failure.detail
        # Sorted, since test runners shuffle their tests or run them in parallel.
        lines = sorted(_VOLATILE.sub("#", f"{failure.message}\n{detail}").splitlines())
        if changed_files != 0:
            self._count = 0
        else:
            self._count = self._count + 1 if lines == self._last_failure else 1
        self._last_failure, self._what = lines, "changed no file and failed the same way"

    def add_score(self, is_better: bool) -> None:
        """Count an attempt of a phase that has only a score to improve."""
        self._count = 0 if is_better else self._count + 1
        self._what = "made no progress on the score"

    @property
    def is_stuck(self) -> bool:
        return 0 < self._limit <= self._count

    def explain(self) -> str:
        attempts = counted(self._count, "attempt")
        return f"It gave up, since {attempts} in a row {self._what} (--max-idle)."

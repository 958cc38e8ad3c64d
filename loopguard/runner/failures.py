"""Exit codes, and the exceptions that fail an attempt or end a run."""

from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    AGENT = 1
    USAGE = 2
    CAP = 10
    LOOP = 11
    GATE = 12
    PERSON = 13


class AttemptFailed(Exception):
    """An attempt failed, and another may succeed.

    `reason` is one word for programs. `detail` is the evidence, such as a check's output.
    """

    def __init__(self, code: Exit, reason: str, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.code, self.reason, self.message, self.detail = code, reason, message, detail


class RunFailed(AttemptFailed):
    """The run must end, since no further attempt would help."""


class PhaseCapReached(RunFailed):
    """A phase has reached its own cap. The run goes on only if that phase's gates pass."""

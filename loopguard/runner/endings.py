"""The ways in which an attempt falls short and a run ends."""

from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    AGENT = 1
    USAGE = 2
    CAP = 10
    LOOP = 11
    GATE = 12
    PERSON = 13


class Setback(Exception):
    """An attempt fell short, and another may do better.

    `reason` is one word for programs. `detail` is the evidence, such as a check's output.
    """

    def __init__(self, code: Exit, reason: str, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.code, self.reason, self.message, self.detail = code, reason, message, detail


class Ending(Setback):
    """No further attempt would help."""


class PhaseSpent(Ending):
    """A phase's own cap is reached. The run goes on only if that phase's gates hold."""

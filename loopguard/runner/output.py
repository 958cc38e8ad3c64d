"""What the runner says. It goes to stderr, since stdout is the agent's."""

import contextlib
import logging
import os
import re
import sys
from collections.abc import Sequence

from loopguard.masking import mask_secrets

_NAMES_LISTED = 10
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW", re.IGNORECASE)
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?)")


def plain(text: str) -> str:
    """Return text without colours, or anything else that a terminal would obey."""
    text = _ESCAPES.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return "".join(c if c.isprintable() or c in "\n\t" else " " for c in text)


def without_secrets(text: str) -> str:
    """Return plain text with credentials masked, including the values of secret variables."""
    for name, value in os.environ.items():
        if len(value) >= 8 and _SECRET_NAME.search(name):
            text = text.replace(value, "***")
    return mask_secrets(plain(text))


def show(text: str, end: str = "\n") -> None:
    with contextlib.suppress(OSError):  # a closed terminal must not stop us from cleaning up
        print(plain(text), end=end, file=sys.stderr, flush=True)


def say(text: str) -> None:
    show(f"loopguard: {text}")


def warn(text: str) -> None:
    say(f"WARNING: {text}")


def listed(names: Sequence[str], total: int | None = None) -> str:
    """Return the first few names, and how many more there are."""
    shown = names[:_NAMES_LISTED]
    more = (total or len(names)) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


class DeferredLog(logging.Handler):
    """Prints lines, or holds them back while an agent is drawing on the screen."""

    def __init__(self) -> None:
        super().__init__()
        self._deferring = False
        self._held: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.add(self.format(record) if record.exc_info else record.getMessage())

    def add(self, text: str) -> None:
        self._held.append(text)
        self.defer(self._deferring)

    def defer(self, deferring: bool) -> None:
        self._deferring = deferring
        while self._held and not deferring:
            say(self._held.pop(0))

"""What the runner says. It goes to stderr, since stdout is the agent's."""

import contextlib
import logging
import re
import sys

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?)")


def plain(text: str) -> str:
    """Other programs' output without colours, or anything else that a terminal would obey."""
    text = _ESCAPES.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return "".join(c if c.isprintable() or c in "\n\t" else " " for c in text)


def show(text: str, end: str = "\n") -> None:
    with contextlib.suppress(OSError):  # a closed terminal must not stop us from cleaning up
        print(plain(text), end=end, file=sys.stderr, flush=True)


def say(text: str) -> None:
    show(f"loopguard: {text}")


def warn(text: str) -> None:
    say(f"WARNING: {text}")


class Voice(logging.Handler):
    """Holds its lines back while an agent is drawing on the screen. The server logs through it."""

    def __init__(self) -> None:
        super().__init__()
        self.hushed = False
        self._held: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.tell(self.format(record) if record.exc_info else record.getMessage())

    def tell(self, text: str) -> None:
        self._held.append(text)
        self.hush(self.hushed)

    def hush(self, hushed: bool) -> None:
        self.hushed = hushed
        while self._held and not hushed:
            say(self._held.pop(0))

"""Asks a person at the terminal whether a run may go on."""

import asyncio
import contextlib
import os
import termios

from loopguard.runner.monitor import Monitor
from loopguard.runner.output import plain, show

_STDIN, _STDERR = 0, 2


async def confirm(question: str, monitor: Monitor) -> bool:
    """Return whether the person typed yes. The run's clock stops meanwhile."""
    termios.tcflush(_STDIN, termios.TCIFLUSH)  # what was typed earlier is no answer
    question = f"loopguard: {question} [y/N] "
    show(question, end="")
    if not os.isatty(_STDERR):  # in a log, nobody would see it
        with contextlib.suppress(OSError), open(os.ttyname(_STDIN), "wb") as terminal:
            terminal.write(plain(question).encode(errors="replace"))
    return (await _read_line(monitor)).strip().lower() in ("y", "yes")


async def _read_line(monitor: Monitor) -> str:
    loop = asyncio.get_running_loop()
    typed: asyncio.Future[None] = loop.create_future()
    # The loop makes what it watches non-blocking, so it must not be the agents' own descriptor.
    terminal = os.open(os.ttyname(_STDIN), os.O_RDONLY | os.O_NOCTTY)
    loop.add_reader(terminal, lambda: None if typed.done() else typed.set_result(None))
    try:
        await monitor.until_answered(typed)
        return os.read(terminal, 1024).decode(errors="replace")
    except OSError:  # the terminal was closed
        return ""
    finally:
        loop.remove_reader(terminal)
        os.close(terminal)

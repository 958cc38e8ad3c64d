"""Finds the processes that a command has started, wherever they have gone since."""

import contextlib
import ctypes
import os
import sys

import psutil

# Descendants inherit it. Where we cannot adopt orphans, it finds those that have kept it.
MARK = "LOOPGUARD_GROUP"
_PR_SET_CHILD_SUBREAPER = 36


class Census:
    """Make it before the command starts. It holds for one command at a time."""

    def __init__(self) -> None:
        self.mark = os.urandom(8).hex()
        self.found: set[psutil.Process] = set()
        if sys.platform == "linux":  # orphans now become our children, and not those of init
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        self._others = set(psutil.Process().children())

    def take(self, keeper: int, command: int) -> None:
        """Also reaps the orphans that have ended. The two that we started are reaped elsewhere."""
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.Error, OSError):
                if child.pid not in (keeper, command):
                    os.waitpid(child.pid, os.WNOHANG)
                if child.pid != keeper and child not in self._others and child.is_running():
                    self.found.update([child, *child.children(recursive=True)])
        self.found = {process for process in self.found if process.is_running()}

    def find_marked(self) -> None:
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get(MARK) == self.mark:
                    self.found.add(process)

    def outside(self, group: int) -> list[psutil.Process]:
        """Agents run their shell commands in new groups, which a signal to this one misses."""
        strays = []
        for process in self.found:
            with contextlib.suppress(OSError):
                if os.getpgid(process.pid) != group:
                    strays.append(process)
        return strays

    def any_alive(self) -> bool:
        for process in self.found:
            with contextlib.suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE:
                    return True
        return False

"""Finds the processes that a command has started, wherever they have gone since."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Collection

import psutil

# Descendants inherit it. Where we cannot adopt orphans, it finds those that have kept it.
MARK = "LOOPGUARD_GROUP"
_PR_SET_CHILD_SUBREAPER = 36


def _adopt_orphans() -> bool:
    """Make orphans our children, and not those of init. Returns whether the system allows it."""
    if sys.platform != "linux":
        return False
    arguments = map(ctypes.c_ulong, (1, 0, 0, 0))
    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *arguments) == 0)


class Descendants:
    """The processes of one command. Create this before the command starts."""

    def __init__(self) -> None:
        self.mark = os.urandom(8).hex()
        self.found: set[psutil.Process] = set()
        self._adopts_orphans = _adopt_orphans()
        self._others = psutil.Process().children()

    def scan(self, watchdog: int, command: int) -> None:
        """Find new descendants, and reap ended orphans. These two are reaped by their `Popen`."""
        ours = set(psutil.Process().children(recursive=True))
        for process in ours:
            with contextlib.suppress(OSError):  # it is no child of our own
                if process.pid not in (watchdog, command):
                    os.waitpid(process.pid, os.WNOHANG)
        for other in ours.intersection(self._others):
            with contextlib.suppress(psutil.Error):
                ours -= {other, *other.children(recursive=True)}
        self.found = {
            process
            for process in self.found | ours
            if process.pid != watchdog and process.is_running()
        }

    def find_marked(self) -> None:
        """Find orphans by their environment, on a system where they do not become our children."""
        if self._adopts_orphans:
            return
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get(MARK) == self.mark:
                    self.found.add(process)

    def outside(self, group: int) -> list[psutil.Process]:
        """Return those in other groups, where agents put their shell commands."""
        strays = []
        for process in self.found:
            with contextlib.suppress(OSError):
                if os.getpgid(process.pid) != group:
                    strays.append(process)
        return strays

    def connect_beyond(self, ports: Collection[int]) -> bool:
        """Return whether any has a TCP connection to a port that is neither these nor their own."""
        connections = []
        for process in self.found:
            with contextlib.suppress(psutil.Error, OSError):
                connections += process.net_connections("tcp")
        own = {*ports, *(each.laddr.port for each in connections if each.laddr)}
        return any(each.raddr and each.raddr.port not in own for each in connections)

    def any_alive(self) -> bool:
        for process in self.found:
            with contextlib.suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE:
                    return True
        return False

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


class Descendants:
    """The processes of one command. Create this before the command starts."""

    def __init__(self) -> None:
        self.mark = os.urandom(8).hex()
        self.found: set[psutil.Process] = set()
        if sys.platform == "linux":  # orphans now become our children, and not those of init
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        self._others = set(psutil.Process().children())

    def scan(self, watchdog: int, command: int) -> None:
        """Find new descendants, and reap ended orphans. These two are reaped by their `Popen`."""
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.Error, OSError):
                if child.pid not in (watchdog, command):
                    os.waitpid(child.pid, os.WNOHANG)
                if child.pid != watchdog and child not in self._others and child.is_running():
                    self.found.update([child, *child.children(recursive=True)])
        self.found = {process for process in self.found if process.is_running()}

    def find_marked(self) -> None:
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

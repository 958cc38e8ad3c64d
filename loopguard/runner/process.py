"""Runs a command in a process group of its own, and leaves nothing of it behind."""

import asyncio
import contextlib
import os
import signal
import subprocess
import termios
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, Self

import psutil

Sink = Callable[[bytes], None]

# The group's first member. It ends the group if we are killed, since its input then closes.
# And Ctrl-C ends it, which is how we learn of one that went to an agent that has the terminal.
_KEEPER = "trap '' TERM HUP QUIT; trap 'exit 130' INT; read _; kill -s KILL 0"
_PATIENCE_SECONDS = 3
_CENSUS_SECONDS = 1
_STDIN = 0
# Descendants inherit it, so it finds a daemon whose parent was gone before we looked.
_MARK = "LOOPGUARD_GROUP"


def has_terminal() -> bool:
    """Whether a person could be typing to us."""
    try:
        return os.tcgetpgrp(_STDIN) == os.getpgrp()
    except OSError:
        return False


def _give_terminal(group: int) -> None:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    with contextlib.suppress(OSError):
        os.tcsetpgrp(_STDIN, group)
    signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Group:
    """Use with `async with`. A stream is inherited, or goes to a descriptor or a function."""

    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        *,
        listens: bool,
        stdout: Sink | int | None = None,
        stderr: Sink | int | None = None,
    ) -> None:
        self._command, self._streams = command, (stdout, stderr)
        self._env = {**env, _MARK: os.urandom(8).hex()}
        self._terminal = listens and has_terminal()
        # From the background, reading a terminal would freeze it.
        deaf = not listens or (os.isatty(_STDIN) and not self._terminal)
        self._stdin = subprocess.DEVNULL if deaf else None
        self._modes: list[Any] = termios.tcgetattr(_STDIN) if self._terminal else []
        self._pumps: list[threading.Thread] = []
        self._descendants: set[psutil.Process] = set()
        self._counted_at = 0.0

    async def __aenter__(self) -> Self:
        self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", _KEEPER],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={},
            process_group=0,
        )
        if self._terminal:
            _give_terminal(self._keeper.pid)
        stdout, stderr = (subprocess.PIPE if callable(s) else s for s in self._streams)
        try:
            self._process = subprocess.Popen(
                list(map(_encoded, self._command)),
                env={_encoded(name): _encoded(value) for name, value in self._env.items()},
                stdin=self._stdin,
                stdout=stdout,
                stderr=stderr,
                process_group=self._keeper.pid,
            )
        except BaseException:
            self._close()
            raise
        pipes = (self._process.stdout, self._process.stderr)
        for pipe, sink in zip(pipes, self._streams, strict=True):
            if callable(sink):
                self._pumps.append(threading.Thread(target=_pump, args=(pipe, sink), daemon=True))
                self._pumps[-1].start()
        self.exited = asyncio.ensure_future(asyncio.to_thread(self._process.wait))
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            self._take_census()
            self._find_orphans()
            self._signal(signal.SIGTERM)
            self._signal(signal.SIGCONT)
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while self._any_alive() and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
        finally:
            self._take_census()
            self._close()
        await self.exited
        for pump in self._pumps:  # not for ever: a process that we lost may hold the pipe
            await asyncio.to_thread(pump.join, _PATIENCE_SECONDS)

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C was typed while the command had the terminal."""
        return self._terminal and self._keeper.poll() in (130, -signal.SIGINT)

    @property
    def interactive(self) -> bool:
        """Whether the command reads the terminal key by key, as one with a screen does."""
        with contextlib.suppress(termios.error):
            return self._terminal and not termios.tcgetattr(_STDIN)[3] & termios.ICANON
        return False

    def tend(self) -> None:
        """Call this every so often."""
        if time.monotonic() - self._counted_at > _CENSUS_SECONDS:
            self._take_census()
        with contextlib.suppress(psutil.Error):
            if self._terminal and psutil.Process(self._keeper.pid).status() == "stopped":
                self._suspend()

    def _suspend(self) -> None:
        """Ctrl-Z stopped the group. The user's shell waits for us, so we stop too."""
        _give_terminal(os.getpgrp())
        os.killpg(os.getpgrp(), signal.SIGTSTP)
        self._terminal = has_terminal()
        if self._terminal:
            _give_terminal(self._keeper.pid)
        self._signal(signal.SIGCONT)

    def _take_census(self) -> None:
        """Agents run their shell commands in new groups, which a signal to this one misses."""
        self._counted_at = time.monotonic()
        self._descendants = {known for known in self._descendants if known.is_running()}
        if self._process.returncode is None:
            with contextlib.suppress(psutil.Error):
                self._descendants.update(psutil.Process(self._process.pid).children(recursive=True))

    def _find_orphans(self) -> None:
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get(_MARK) == self._env[_MARK]:
                    self._descendants.add(process)

    def _any_alive(self) -> bool:
        for descendant in self._descendants:
            with contextlib.suppress(psutil.Error):
                if descendant.status() != psutil.STATUS_ZOMBIE:
                    return True
        return not self.exited.done()

    def _signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self._keeper.pid, number)
        for descendant in self._descendants:
            with contextlib.suppress(psutil.Error, OSError):
                if os.getpgid(descendant.pid) != self._keeper.pid:
                    descendant.send_signal(number)

    def _close(self) -> None:
        self._signal(signal.SIGKILL)
        if process := getattr(self, "_process", None):
            process.kill()  # a shell with job control leaves the group
        self._keeper.communicate()
        if self._terminal:
            _give_terminal(os.getpgrp())
            with contextlib.suppress(termios.error):
                termios.tcsetattr(_STDIN, termios.TCSADRAIN, self._modes)


def _encoded(text: str) -> bytes:
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:  # a prompt can hold what the locale cannot
        return text.encode(errors="replace")


def _pump(pipe: IO[bytes], sink: Sink) -> None:
    with pipe:
        while data := os.read(pipe.fileno(), 2**16):
            sink(data)

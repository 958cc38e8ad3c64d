"""Runs a command in a process group of its own, and leaves nothing of it behind."""

import asyncio
import contextlib
import os
import signal
import subprocess
import termios
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import IO, Any, Self

import psutil

from loopguard.runner.descendants import MARK, Descendants

OutputHandler = Callable[[bytes], None]

# The group's first member. If we are killed its input closes, and it ends the group, with the
# strays (descendants that have left the group) that we last wrote to it.
# Ctrl-C ends it too, which is how we learn of one that went to an agent that has the terminal.
_WATCHDOG = (
    "trap '' TERM HUP QUIT; trap 'exit 130' INT; "
    "while read line; do case $line in end) exit;; esac; strays=$line; done; kill -s KILL $strays 0"
)
_GRACE_SECONDS = 3
_SCAN_SECONDS = 1
_MAX_STRAYS = 200  # so that their line is written whole, or not at all
_STDIN = 0


def exit_text(code: int) -> str:
    return f"exited {code}" if code >= 0 else f"was killed by signal {-code}"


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


class ProcessGroup:
    """Use with `async with`. A stream is inherited, or goes to a descriptor or a function."""

    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        *,
        reads_input: bool,
        stdout: OutputHandler | int | None = None,
        stderr: OutputHandler | int | None = None,
    ) -> None:
        self._command, self._streams = command, (stdout, stderr)
        self._descendants = Descendants()
        self._env = {**env, MARK: self._descendants.mark}
        self._terminal = reads_input and has_terminal()
        # From the background, reading a terminal would freeze it.
        no_input = not reads_input or (os.isatty(_STDIN) and not self._terminal)
        self._stdin = subprocess.DEVNULL if no_input else None
        self._modes: list[Any] = termios.tcgetattr(_STDIN) if self._terminal else []
        self._readers: list[threading.Thread] = []
        self._strays = ""  # as the watchdog last heard
        self._scanned_at = 0.0

    async def __aenter__(self) -> Self:
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={},
            process_group=0,
        )
        if self._terminal:
            _give_terminal(self._watchdog.pid)
        stdout, stderr = (subprocess.PIPE if callable(s) else s for s in self._streams)
        try:
            self._process = subprocess.Popen(
                list(map(_encoded, self._command)),
                env={_encoded(name): _encoded(value) for name, value in self._env.items()},
                stdin=self._stdin,
                stdout=stdout,
                stderr=stderr,
                process_group=self._watchdog.pid,
            )
        except BaseException:
            self._close()
            raise
        pipes = (self._process.stdout, self._process.stderr)
        for pipe, sink in zip(pipes, self._streams, strict=True):
            if callable(sink):
                reader = threading.Thread(target=_copy_output, args=(pipe, sink), daemon=True)
                reader.start()
                self._readers.append(reader)
        self.exited = asyncio.ensure_future(asyncio.to_thread(self._process.wait))
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            self._scan()
            self._descendants.find_marked()
            self._signal(signal.SIGTERM)
            self._signal(signal.SIGCONT)
            deadline = time.monotonic() + _GRACE_SECONDS
            while self._any_alive() and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
        finally:
            self._scan()
            self._close()
        await self.exited
        for reader in self._readers:  # not for ever: a process that we lost may hold the pipe
            await asyncio.to_thread(reader.join, _GRACE_SECONDS)

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C was typed while the command had the terminal."""
        return self._terminal and self._watchdog.poll() in (130, -signal.SIGINT)

    @property
    def interactive(self) -> bool:
        """Whether the command reads the terminal key by key, as one with a screen does."""
        with contextlib.suppress(termios.error):
            return self._terminal and not termios.tcgetattr(_STDIN)[3] & termios.ICANON
        return False

    def poll(self) -> None:
        """Track new descendants, and pass on Ctrl-Z. Call this every so often."""
        if time.monotonic() - self._scanned_at > _SCAN_SECONDS:
            self._scan()
        with contextlib.suppress(psutil.Error):
            if self._terminal and psutil.Process(self._watchdog.pid).status() == "stopped":
                self._suspend()

    def connects_beyond(self, ports: Collection[int]) -> bool:
        """Return whether the command has a TCP connection out, other than to these ports."""
        return self._descendants.connect_beyond(ports)

    def _suspend(self) -> None:
        """Stop this process too after Ctrl-Z, since the user's shell is waiting for it."""
        _give_terminal(os.getpgrp())
        os.killpg(os.getpgrp(), signal.SIGTSTP)
        self._terminal = has_terminal()
        if self._terminal:
            _give_terminal(self._watchdog.pid)
        self._signal(signal.SIGCONT)

    def _scan(self) -> None:
        self._scanned_at = time.monotonic()
        self._descendants.scan(self._watchdog.pid, self._process.pid)
        pids = sorted(stray.pid for stray in self._descendants.outside(self._watchdog.pid))
        # With the group that each may lead, which holds what it starts after this scan.
        strays = " ".join(f"{pid} -{pid}" for pid in pids[-_MAX_STRAYS:])
        if strays != self._strays and self._watchdog.stdin is not None:
            with contextlib.suppress(OSError):
                os.set_blocking(self._watchdog.stdin.fileno(), False)  # it may be stopped
                os.write(self._watchdog.stdin.fileno(), f"{strays}\n".encode())
                self._strays = strays

    def _any_alive(self) -> bool:
        return self._descendants.any_alive() or not self.exited.done()

    def _signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self._watchdog.pid, number)
        for stray in self._descendants.outside(self._watchdog.pid):
            with contextlib.suppress(psutil.Error, OSError):
                stray.send_signal(number)

    def _dismiss_watchdog(self) -> None:
        """Let the watchdog exit by itself. If killed, it might not yet have acted on a Ctrl-C."""
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            if self._watchdog.stdin is not None:
                os.write(self._watchdog.stdin.fileno(), b"end\n")
            self._watchdog.wait(_GRACE_SECONDS)

    def _close(self) -> None:
        if self._terminal:
            self._dismiss_watchdog()
        self._signal(signal.SIGKILL)
        if process := getattr(self, "_process", None):
            process.kill()  # a shell with job control leaves the group
        self._watchdog.communicate()
        if self._terminal:
            _give_terminal(os.getpgrp())
            with contextlib.suppress(termios.error):
                termios.tcsetattr(_STDIN, termios.TCSADRAIN, self._modes)


def _encoded(text: str) -> bytes:
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:  # a prompt can hold what the locale cannot
        return text.encode(errors="replace")


def _copy_output(pipe: IO[bytes], sink: OutputHandler) -> None:
    with pipe:
        while data := os.read(pipe.fileno(), 2**16):
            sink(data)

"""Starts Python programs by forking a server that has already imported LoopGuard.

Importing takes two seconds and a fork a hundredth of that. The result is a real process in a
session of its own, with its own folder, environment, streams, signals and exit code.

    process = forking.start(["-m", "loopguard", "serve"], cwd=folder, env=env, stdout=log)
    done = forking.run(["-c", "import loopguard"], cwd=folder, env=env)

Pass `cold=True` for a fresh interpreter, to test what is imported or what happens on import.
An environment that would change how Python itself starts gets a fresh one anyway.
"""

import atexit
import contextlib
import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from itertools import islice
from pathlib import Path

# Set for test workers, which share one server: the descriptor of its control socket.
SERVER_VARIABLE = "TEST_FORK_SERVER"
_starting = threading.Lock()


def base_env():
    """What every scratch environment has: none of the developer's keys, proxies or settings."""
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    return {**kept, "LANG": "C.UTF-8", "COLUMNS": "200"}


def _read_at_startup(env):
    return {k: v for k, v in env.items() if k.startswith(("PYTHON", "LANG", "LC_", "LD_"))}


def _sitecustomize(env):
    """The sitecustomize.py that is the only code on PYTHONPATH, if so. A fork can run that too."""
    found = list(islice(Path(env["PYTHONPATH"]).rglob("*.py"), 2)) if "PYTHONPATH" in env else []
    return found[0] if [path.name for path in found] == ["sitecustomize.py"] else None


def _can_fork(env):
    if _sitecustomize(env):
        env = {name: value for name, value in env.items() if name != "PYTHONPATH"}
    return _read_at_startup(env) == _read_at_startup(base_env())


def start_server(env, modules=(), pass_fds=()):
    """Start a fork server, and return its control socket. It ends when the last copy is closed."""
    ours, theirs = socket.socketpair()
    script = Path(__file__).with_name("fork_server.py")
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-P", script, str(theirs.fileno()), *modules],
            env=env,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno(), *pass_fds],
            start_new_session=True,
        )
    atexit.register(server.wait)
    atexit.register(ours.close)
    return ours


@functools.cache
def _server():
    if shared := os.environ.pop(SERVER_VARIABLE, None):
        return socket.socket(fileno=int(shared))
    return start_server(base_env())


class ForkedProcess:
    """A child of a fork server, with the methods of `subprocess.Popen` that need no pipes."""

    def __init__(self, arguments, cwd, env, streams, server=None):
        self.args, self.returncode = arguments, None
        self._reading = threading.Lock()
        self._channel, theirs = socket.socketpair()
        with _starting, theirs:
            socket.send_fds(server or _server(), [b"."], [theirs.fileno(), *streams])
        request = {"arguments": arguments, "cwd": cwd, "env": env}
        request["sitecustomize"] = _sitecustomize(env)
        self._channel.sendall(json.dumps(request, default=os.fspath).encode() + b"\n")
        self.pid = self._read_number()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.wait()

    def _read_number(self):
        line = b""
        while not line.endswith(b"\n"):
            line += (byte := self._channel.recv(1))
            assert byte, "the fork server has ended: see its traceback on standard error"
        return int(line)

    def _has_news(self, seconds):
        watched = select.poll()
        watched.register(self._channel, select.POLLIN)
        return watched.poll(None if seconds is None else seconds * 1000)

    def poll(self):
        with self._reading:
            if self.returncode is None and self._has_news(0):
                self.returncode = self._read_number()
        return self.returncode

    def wait(self, timeout=None):
        self._has_news(timeout)  # once the server has closed its end, this returns at once
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __del__(self):
        self._channel.close()


def start(arguments, *, cwd, env, stdin=None, stdout=None, stderr=None, cold=False):
    """Start `python -m MODULE …` or `python -c CODE …`. A stream is an open file, or None."""
    arguments = [str(argument) for argument in arguments]
    with open(os.devnull, "r+b") as nowhere:
        streams = [(stream or nowhere).fileno() for stream in (stdin, stdout, stderr)]
        if not cold and _can_fork(env):
            return ForkedProcess(arguments, cwd, env, streams)
        files = dict(zip(("stdin", "stdout", "stderr"), streams, strict=True))
        command = [sys.executable, *arguments]
        return subprocess.Popen(command, cwd=cwd, env=env, start_new_session=True, **files)


def run(arguments, *, cwd, env, input=None, timeout=90, cold=False):
    """Run a program to its end. Returns a `subprocess.CompletedProcess` with its output as text."""
    with (
        tempfile.TemporaryFile("w+") as stdin,
        tempfile.TemporaryFile("a+") as stdout,
        tempfile.TemporaryFile("a+") as stderr,
    ):
        stdin.write(input or "")
        stdin.seek(0)
        streams = {"stdin": None if input is None else stdin, "stdout": stdout, "stderr": stderr}
        process = start(arguments, cwd=cwd, env=env, cold=cold, **streams)
        try:
            process.wait(timeout)
        finally:
            process.kill()
            process.wait()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(
            process.args, process.returncode, stdout.read(), stderr.read()
        )

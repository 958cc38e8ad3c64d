"""Imports all of LoopGuard once, then forks a process for each request from `forking.py`.

Run as a script. Its arguments are the descriptor of its control socket, and any more modules to
import. A request is one byte with four descriptors: a channel, then standard input, output and
error. The child reads its command from the channel and writes its process id there. The server
adds its exit code.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import pickle
import pkgutil
import re
import runpy
import signal
import socket
import sys
import tempfile
import threading
import time

# Libraries that LoopGuard or its dependencies import only on first use.
LIBRARIES = """
    alembic.command alembic.config anyio._backends._asyncio botocore.auth botocore.session
    concurrent.futures.thread encodings.idna genai_prices.data httpcore httpx importlib.metadata
    psycopg rich._emoji_codes sqlalchemy.dialects.postgresql sqlalchemy.dialects.sqlite
    typer._adapters typer.rich_utils uvicorn.lifespan.off uvicorn.lifespan.on uvloop
""".split()  # noqa: SIM905
NOT_PRELOADED = ("__main__", ".migrations", ".intercept.", ".mitmdump")


def preload(more_modules):
    gc.disable()
    import loopguard

    ours = [module.name for module in pkgutil.walk_packages(loopguard.__path__, "loopguard.")]
    for name in LIBRARIES + ours + more_modules:
        if not any(part in name for part in NOT_PRELOADED):
            with contextlib.suppress(ImportError):  # an optional dependency is missing
                importlib.import_module(name)
    warm_caches()
    gc.freeze()  # or each child's first collection copies every page
    gc.enable()


def warm_caches():
    """Do once the work that is the same in every child."""
    import typer.main

    from loopguard.cli import app
    from loopguard.store.database import Database

    typer.main.get_command = functools.cache(typer.main.get_command)
    with contextlib.redirect_stdout(None):
        typer.main.get_command(app)(["--version"], standalone_mode=False)
    with tempfile.TemporaryDirectory() as folder:
        Database(f"{folder}/ledger.db").close()
    tempfile.tempdir = None  # each child goes by its own TMPDIR


class SharedPatterns:
    """Regular expressions that one child has compiled, and later ones inherit in `re`'s cache."""

    def __init__(self):
        re._MAXCACHE = sys.maxsize
        self._inherited = set()
        self._inbox, self._outbox = socket.socketpair(type=socket.SOCK_DGRAM)
        self._inbox.setblocking(False)
        self._outbox.setblocking(False)

    def compile_reported(self):
        """Call this in the server, before it forks."""
        with contextlib.suppress(BlockingIOError):
            while True:
                for _, pattern, flags in pickle.loads(self._inbox.recv(2**20)):
                    re.compile(pattern, flags)
        self._inherited = set(re._cache)

    def report(self):
        """Call this in a child, as it ends."""
        if new := re._cache.keys() - self._inherited:
            with contextlib.suppress(OSError):  # no room: another child will report them
                self._outbox.send(pickle.dumps(new))


def serve(control, patterns):
    """Fork on request. Returns the request's descriptors in a child, and exits in the server."""
    channels = {}

    def report_exits(*_):
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                channel = channels.pop(ended[0])
                with contextlib.suppress(BrokenPipeError):
                    os.write(channel, b"%d\n" % os.waitstatus_to_exitcode(ended[1]))
                os.close(channel)

    signal.signal(signal.SIGCHLD, report_exits)
    while descriptors := socket.recv_fds(control, 1, 4)[1]:
        patterns.compile_reported()
        # The handler must not meet a child that is not yet in `channels`.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        if (pid := os.fork()) == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            control.close()
            for channel in channels.values():
                os.close(channel)
            return descriptors
        channels[pid] = descriptors[0]
        for descriptor in descriptors[1:]:
            os.close(descriptor)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for pid in channels:  # the tests have ended, and left these running
        os.kill(pid, signal.SIGKILL)
    os._exit(0)


def become_process(channel, *streams):
    """Take on the requested folder, environment and streams. Returns Python's arguments."""
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number, (name, descriptor) in enumerate(
        zip(("stdin", "stdout", "stderr"), streams, strict=True)
    ):
        os.dup2(descriptor, number)
        os.close(descriptor)
        old = getattr(sys, name)
        stream = os.fdopen(number, old.mode, -1, old.encoding, old.errors, closefd=False)
        stream.reconfigure(line_buffering=name == "stderr" or stream.isatty())
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    with socket.socket(fileno=channel) as peer, peer.makefile("rb") as lines:
        request = json.loads(lines.readline())
        peer.sendall(b"%d\n" % os.getpid())
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    time.tzset()
    if request["sitecustomize"]:
        runpy.run_path(request["sitecustomize"])
    return request["arguments"]


def run(option, program, *arguments):
    """Do what `python -m MODULE` or `python -c CODE` does, and return the exit code."""
    sys.argv = [option, *arguments]
    sys.path.insert(0, os.getcwd())
    try:
        if option == "-m":
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            exec(compile(program, "<string>", "exec"), {"__name__": "__main__"})
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        sys.excepthook(*sys.exc_info())
        return -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def finish(code):
    """End as Python does, but without freeing every module, which takes longer than a command."""
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        try:
            if not stream.closed:
                stream.flush()
        except OSError:
            code = 120
    if code == -signal.SIGINT:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    os._exit(code)


if __name__ == "__main__":
    patterns = SharedPatterns()
    preload(sys.argv[2:])
    descriptors = serve(socket.socket(fileno=int(sys.argv[1])), patterns)
    atexit.register(patterns.report)
    finish(run(*become_process(*descriptors)))

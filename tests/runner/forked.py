"""Runs `loopguard` in a process forked from one that has done its imports, which saves 2 s."""

import multiprocessing
import os
import sys

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["loopguard.cli", "loopguard.runner.start", "genai_prices.data", "alembic.command", "pytest"]
)


def start(arguments, cwd, env, stdout, stderr):
    process = _context.Process(target=_main, args=(arguments, cwd, env, stdout, stderr))
    process.start()
    return process


def _main(arguments, cwd, env, stdout, stderr):
    from loopguard.cli import main

    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in enumerate((os.devnull, stdout, stderr)):
        os.dup2(os.open(path, os.O_RDWR), descriptor)
    sys.argv = ["loopguard", *arguments]
    main()

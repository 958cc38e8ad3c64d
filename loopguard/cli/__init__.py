"""The `loopguard` command. Commands import what they need when run, so `--help` stays quick."""

import gc
import sys

_OBJECTS_PER_COLLECTION = 100_000


def main() -> None:
    # Imports make many objects and no garbage. At Python's default, searching them slows a start.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    if sys.argv[1:2] == ["statusline"]:
        from loopguard.cli import statusline

        # It runs every few seconds, so it is answered before the parser is even imported.
        if statusline.run_if_plain(sys.argv[2:]):
            return
    from loopguard.cli import commands

    try:
        commands.run_app()
    finally:
        gc.freeze()  # or Python would search every object again as it exits


def __getattr__(name: str) -> object:
    """Import `app`, the Typer application, on first use."""
    if name != "app":
        raise AttributeError(f"module 'loopguard.cli' has no attribute {name!r}")
    from loopguard.cli.commands import app

    return app

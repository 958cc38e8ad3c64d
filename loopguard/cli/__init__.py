"""The `loopguard` command. Commands import what they need when run, so `--help` stays quick."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["statusline"]:
        from loopguard.desk import statusline

        # It runs every few seconds, so it is answered before the parser is even imported.
        if statusline.run_if_plain(sys.argv[2:]):
            return
    from loopguard.cli import commands

    commands.run_app()


def __getattr__(name: str) -> object:
    if name != "app":
        raise AttributeError(f"module 'loopguard.cli' has no attribute {name!r}")
    from loopguard.cli.commands import app

    return app

"""`loopguard setup`."""

from typing import Annotated

from typer import Argument, Exit, Option

from loopguard.cli import options
from loopguard.cli.client import server_url
from loopguard.cli.output import printable
from loopguard.errors import ConfigError


def setup(
    agent: Annotated[str, Argument(metavar="AGENT", help="claude, codex, gemini or opencode.")],
    undo: Annotated[bool, Option("--undo", help="Put its settings back as they were.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
    service: Annotated[
        bool, Option("--service", help="Also keep LoopGuard running, as a user service.")
    ] = False,
    server: Annotated[
        str | None,
        Option(metavar="URL", help="A team's LoopGuard: its agents' port. Default: your own."),
    ] = None,
    key: Annotated[
        str | None,
        Option("--key", metavar="KEY", envvar="LOOPGUARD_KEY", help="Your key for that server."),
    ] = None,
    max_usd: options.MaxUsd = None,
    daily_usd: options.DailyUsd = None,
    config: options.Config = None,
) -> None:
    """Point an agent at LoopGuard for good, and add a status line where it has one."""
    from loopguard.local import setup as steps

    name = steps.agent_named(agent)
    if undo:
        change = steps.undo(name, service)
    else:
        url = server and server_url(server)
        caps = {"max_usd": max_usd, "daily_usd": daily_usd}
        change = steps.set_up(name, url, (key or "").strip(), service, config, caps)
    _print(change.summary)
    if change.apply is None:
        return
    if not yes and not _agreed():
        print("Nothing was changed. To go ahead without this question, pass --yes.")
        raise Exit(1)
    try:
        result = change.apply()
    except OSError as error:
        raise ConfigError(f"{error.filename}: cannot be written: {error.strerror}") from None
    _print(result.lines)
    if result.failed:
        raise Exit(1)


def _print(lines: list[str]) -> None:
    for line in lines:
        print(printable(line))


def _agreed() -> bool:
    try:
        return input("Go ahead? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        print()
        return False

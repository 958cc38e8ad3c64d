"""Options that several commands share, and the ledger that they lead to."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from loopguard.config import Settings
    from loopguard.store.database import Database as OpenDatabase

Config = Annotated[
    Path | None,
    Option("--config", metavar="FILE", help="Default: loopguard.toml, if there is one."),
]
Database = Annotated[
    str | None,
    Option(
        "--database",
        metavar="URL",
        help="A SQLite file or postgresql:// URL. Default: in your data folder.",
    ),
]
Upstream = Annotated[
    str | None, Option("--upstream", metavar="URL", help="Where bare paths such as /v1/... go.")
]
MaxUsd = Annotated[str | None, Option("--max-usd", metavar="N", help="Dollars per session.")]
MaxTokens = Annotated[
    str | None, Option("--max-tokens", metavar="N", help="Tokens per session, such as 2M.")
]
MaxTurns = Annotated[
    str | None, Option("--max-turns", metavar="N", help="Model calls per session.")
]
Timeout = Annotated[
    str | None, Option("--timeout", metavar="TIME", help="Time per session, such as 2h.")
]
DailyUsd = Annotated[
    str | None, Option("--daily-usd", metavar="N", help="Dollars per day, over all sessions.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
SessionId = Annotated[str, Argument(metavar="ID", help="A session's id, or the start of one.")]


def open_ledger(
    config: Path | None, database: str | None, *, create: bool = False, **flags: str | None
) -> "tuple[Settings, OpenDatabase]":
    from loopguard.config import load
    from loopguard.store import database as store

    settings = load(config, database=database, **flags)
    # A mistyped path should be an error, not a new and empty ledger.
    return settings, store.Database(settings.database, create=create or not settings.database)

"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
Server = Annotated[
    str | None,
    Option(
        "--server",
        metavar="URL",
        help="An admin port; takes LOOPGUARD_ADMIN_TOKEN. Default: the one running here.",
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
Since = Annotated[
    str | None, Option("--since", metavar="WHEN", help="Such as 2h, 7d or 2026-12-01.")
]
Until = Annotated[
    str | None, Option("--until", metavar="WHEN", help="Up to, and not including, this.")
]
Models = Annotated[
    str | None, Option("--models", metavar="GLOBS", help="Only these, such as claude-*,gpt-5.")
]
Rpm = Annotated[str | None, Option("--rpm", metavar="N", help="Calls a minute.")]
MaxParallel = Annotated[str | None, Option("--max-parallel", metavar="N", help="Calls at once.")]
Period = Annotated[
    str | None,
    Option("--period", metavar="P", help="hour, day, week, month or total. Default: month."),
]

"""`loopguard scan`: try the loop detectors on saved transcripts."""

from pathlib import Path
from typing import Annotated

import typer


def scan(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="Claude Code or Codex session logs, request bodies, JSON Lines of "
            "{id, messages}, or folders of them.",
        ),
    ],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one line of JSON for each transcript.")
    ] = False,
    config: Annotated[
        Path | None, typer.Option(help="The file with the loop rules and prices to use.")
    ] = None,
) -> None:
    """Find loops in saved transcripts, and show what stopping them would have saved."""
    from loopguard.config import ConfigError, load
    from loopguard.scan.run import Scan
    from loopguard.spend.prices import PriceBook

    try:
        settings = load(config)
    except ConfigError as error:
        typer.echo(str(error), err=True)
        raise typer.Exit(2) from None
    prices = PriceBook(settings.prices, settings.price_date)
    raise typer.Exit(Scan(settings.loops, prices, as_json).run(files))

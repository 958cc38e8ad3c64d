"""`loopguard scan`: try the loop detectors on saved transcripts."""

from pathlib import Path
from typing import Annotated

import typer

from loopguard.cli import options

Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        help="Agents' session logs (Claude Code, Codex, Gemini CLI, OpenCode and more), request "
        "bodies, JSON Lines of {id, messages}, or folders of them.",
    ),
]
Explain = Annotated[
    bool, typer.Option("--explain", help="Print how each step was classified, and the tally.")
]


def scan(
    files: Files,
    as_json: options.Json = False,
    explain: Explain = False,
    config: options.Config = None,
) -> None:
    """Find loops in saved transcripts, and show what stopping them would have saved."""
    from loopguard.config import load
    from loopguard.scan.run import Scan
    from loopguard.spend.prices import PriceCatalog

    settings = load(config)
    prices = PriceCatalog(settings.prices, settings.price_date)
    raise typer.Exit(Scan(settings.loops, prices, as_json=as_json, explain=explain).run(files))

"""`loopguard report`."""

from typing import Annotated, Any

from typer import Option

from loopguard.cli import options
from loopguard.cli.client import Where, takes_where
from loopguard.cli.output import print_json, print_table, usd
from loopguard.errors import ConfigError

Rows = list[dict[str, Any]]
_FORMATS = ("table", "json", "csv")
_SPEND_COLUMNS = {
    "calls": "Calls",
    "input_tokens": "Tokens in",
    "output_tokens": "Tokens out",
    "usd": "Spent",
    "estimated_usd": "Of it estimated",
    "unpriced_calls": "Unpriced calls",
}
_LOOP_COLUMNS = {
    "notes": "Notes",
    "recovered": "Recovered",
    "stopped": "Stopped",
    "no_loop": "No loop",
    "steered": "Steered",
    "open": "Open",
    "calls_after": "Calls after",
    "usd_after": "Spent after",
}


@takes_where
def report(
    where: Where,
    by: Annotated[
        str,
        Option(
            metavar="WHAT",
            help="team, person, key, tag:NAME, model, session, day or month; several with commas.",
        ),
    ] = "team",
    loops: Annotated[
        bool, Option("--loops", help="Show what followed each detector's notes instead.")
    ] = False,
    since: options.Since = None,
    until: options.Until = None,
    timezone: Annotated[
        str | None, Option(metavar="ZONE", help="For days and dates. Default: the server's.")
    ] = None,
    output: Annotated[str, Option("--format", metavar="table|json|csv")] = "table",
    as_json: options.Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Sum up spend, with estimated and unpriced spend shown apart."""
    output = "json" if as_json else "csv" if as_csv else output.lower()
    if output not in _FORMATS:
        raise ConfigError(f"--format: {output!r} is not one of {', '.join(_FORMATS)}")
    api = where.connect()
    rows = api.get(
        "/api/report/loops" if loops else "/api/report",
        by=None if loops else by,
        since=since,
        until=until,
        timezone=timezone,
        format="csv" if output == "csv" else None,
    )
    if output == "csv":
        print(rows, end="")
    elif output == "json":
        print_json(rows)
    elif not rows:
        print(f"No {'loops' if loops else 'calls'} in that time.")
    elif loops:
        _print_with_total(rows, _LOOP_COLUMNS)
    else:
        _print_with_total(rows, _SPEND_COLUMNS)
        print(
            "\nDollars are list prices, or the provider's own figure. "
            "Unpriced calls add nothing to them."
        )


def _print_with_total(rows: Rows, columns: dict[str, str]) -> None:
    groups = [name for name, value in rows[0].items() if isinstance(value, str)]
    total: dict[str, Any] = dict.fromkeys(groups, " ") | {groups[0]: "Total"}
    total |= {name: round(sum(row[name] for row in rows), 9) for name in columns}
    print_table(
        (*map(str.capitalize, groups), *(f">{heading}" for heading in columns.values())),
        (
            (
                *(row[group] or "(none)" for group in groups),
                *(usd(row[name]) if "usd" in name else f"{row[name]:,}" for name in columns),
            )
            for row in (*rows, total)
        ),
    )

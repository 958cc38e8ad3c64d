"""`loopguard report`."""

import csv
import sys
import time
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from loopguard.cli import options
from loopguard.cli.output import print_json, print_table, usd

if TYPE_CHECKING:
    from datetime import tzinfo

    from loopguard.store.database import Database
    from loopguard.store.spending import Dimension

_COLUMNS: "dict[str, Dimension]" = {
    "team": "team",
    "key": "key_id",
    "model": "model",
    "session": "session_id",
    "day": "at",
}
_MONEY = ("usd", "estimated_usd")


def report(
    by: Annotated[
        str,
        Option(metavar="WHAT", help="team, key, model, session or day; or several, with commas."),
    ] = "team",
    since: Annotated[
        str, Option(metavar="WHEN", help="Such as 7d or 2026-12-01. Default: all time.")
    ] = "",
    until: Annotated[str, Option(metavar="WHEN", help="Up to, and not including, this.")] = "",
    timezone: Annotated[
        str | None, Option(metavar="ZONE", help="For days and dates. Default: this machine's.")
    ] = None,
    output: Annotated[str, Option("--format", metavar="table|json|csv")] = "table",
    as_json: options.Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    config: options.Config = None,
    database: options.Database = None,
) -> None:
    """Sum up spend, with estimated and unpriced spend shown apart."""
    from loopguard.config import ConfigError
    from loopguard.spend.budgets import zone
    from loopguard.units import parse_moment

    groups = list(
        dict.fromkeys(word.removesuffix("s") for word in by.lower().replace(",", " ").split())
    )
    if as_json or as_csv:
        output = "json" if as_json else "csv"
    output = output.lower()
    if not groups or set(groups) - _COLUMNS.keys():
        raise ConfigError(f"--by: {by!r} is not one of {', '.join(_COLUMNS)}")
    if output not in ("table", "json", "csv"):
        raise ConfigError(f"--format: {output!r} is not one of table, json, csv")
    settings, ledger = options.open_ledger(config, database, timezone=timezone)
    place = zone(settings.timezone)
    try:
        start, end = (
            parse_moment(t, time.time(), zone=place) if t else None for t in (since, until)
        )
    except ValueError as error:
        raise ConfigError(f"--since or --until: {error}") from None
    rows = _rows(ledger, groups, start or 0, end, place)
    if output == "json":
        print_json([row | {name: row[name] / 1e9 for name in _MONEY} for row in rows])
    elif output == "csv":
        _print_csv(groups, rows)
    else:
        _print_table(groups, rows)


def _rows(
    ledger: "Database", groups: list[str], since: float, until: float | None, zone: "tzinfo | None"
) -> list[dict[str, Any]]:
    from loopguard.store import keys, spending

    names = {key.id: f"{key.name} ({key.id})" if key.name else key.id for key in keys.every(ledger)}
    with ledger.read() as connection:
        found = spending.totals(
            connection, tuple(_COLUMNS[group] for group in groups), since, until
        )

    def label(group: str, value: Any) -> str:
        if group == "day":
            return f"{datetime.fromtimestamp(value, zone):%Y-%m-%d}"
        return str(names.get(value, value) if group == "key" else value)

    # The ledger sums by the quarter hour, so that any zone's days can be made of its rows.
    merged: dict[tuple[str, ...], dict[str, Any]] = {}
    for row in found:
        labels = tuple(map(label, groups, row))
        sums = merged.setdefault(labels, dict(zip(groups, labels, strict=True)))
        for name in spending.MEASURES:
            sums[name] = sums.get(name, 0) + getattr(row, name)
    return sorted(merged.values(), key=lambda row: (row.get("day", ""), -row["usd"]))


def _print_csv(groups: list[str], rows: list[dict[str, Any]]) -> None:
    from loopguard.store.spending import MEASURES

    writer = csv.DictWriter(sys.stdout, [*groups, *MEASURES], lineterminator="\n")
    writer.writeheader()
    for row in rows:
        # A spreadsheet would run a cell that begins like a formula.
        labels = {
            g: "'" + row[g] for g in groups if row[g].lstrip().startswith(("=", "+", "-", "@"))
        }
        writer.writerow(row | labels | {name: f"{Decimal(row[name]) / 10**9:f}" for name in _MONEY})


def _print_table(groups: list[str], rows: list[dict[str, Any]]) -> None:
    from loopguard.store.spending import MEASURES

    if not rows:
        return print("No calls in that time.")
    total = (
        dict.fromkeys(groups, " ")
        | {groups[0]: "Total"}
        | {n: sum(r[n] for r in rows) for n in MEASURES}
    )
    headings = (
        ">Calls",
        ">Tokens in",
        ">Tokens out",
        ">Spent",
        ">Of it estimated",
        ">Unpriced calls",
    )
    print_table(
        (*map(str.capitalize, groups), *headings),
        (
            (
                *(row[group] or "(none)" for group in groups),
                *(f"{row[name]:,}" for name in ("calls", "input_tokens", "output_tokens")),
                *(usd(row[name] / 1e9) for name in _MONEY),
                f"{row['unpriced_calls']:,}",
            )
            for row in (*rows, total)
        ),
    )
    return print(
        "\nDollars are list prices, or the provider's own figure. "
        "Unpriced calls add nothing to them."
    )

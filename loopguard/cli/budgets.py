"""`loopguard budgets [grant]`."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from loopguard.cli import key_holder, options
from loopguard.cli.client import Where, segment
from loopguard.cli.output import local, print_json, print_table, printable, usd

app = typer.Typer()


@app.callback(invoke_without_command=True)
def budgets(
    context: typer.Context,
    as_json: options.Json = False,
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
    daily_usd: options.DailyUsd = None,
) -> None:
    """Show what each budget has spent, holds and has left. A key holder sees their own."""
    where = Where(config, database, server)
    context.obj = (where, daily_usd)
    if context.invoked_subcommand:
        return
    own = key_holder.read(where)
    listed = own["budgets"] if own else where.connect(daily_usd=daily_usd).get("/api/budgets")
    if as_json:
        print_json(listed)
    elif listed:
        print_budgets(listed)
    elif own:
        print("No budget applies to you.")
    else:
        print("There are no budgets. Add [[budgets]] to loopguard.toml, or serve with --daily-usd.")


def print_budgets(listed: list[dict[str, Any]]) -> None:
    headings = ("Budget", "For", "Period", ">Spent", ">Held", ">Left", ">Cap", "Resets")
    print_table(headings, (row for budget in listed for row in _rows(budget)))


def _rows(budget: dict[str, Any]) -> list[tuple[object, ...]]:
    whose = [f"{what} {budget[what]}" for what in ("team", "key") if budget[what]]
    head = (budget["name"], ", ".join([*whose, *budget["models"]]) or "everyone", budget["period"])
    resets = local(budget["resets_at"], "%Y-%m-%d %H:%M %Z") or "never"
    rows: list[tuple[object, ...]] = []
    if budget["max_usd"] is not None:
        rows.append(
            (*head, *(usd(budget[part + "usd"]) for part in ("", "held_", "left_", "max_")), resets)
        )
    if budget["max_tokens"] is not None:
        figures = [f"{budget[part + 'tokens']:,}" for part in ("", "held_", "left_", "max_")]
        rows.append((*head, *figures[:3], f"{figures[3]} tokens", resets))
    return rows


@app.command()
def grant(
    context: typer.Context,
    name: Annotated[str, Argument(help="The budget's name.")],
    dollars: Annotated[str | None, Option("--usd", metavar="N", help="Dollars to add.")] = None,
    tokens: Annotated[str | None, Option(metavar="N", help="Tokens to add.")] = None,
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
    daily_usd: options.DailyUsd = None,
) -> None:
    """Add to a budget, for its current period only."""
    # These options may stand before the word "grant" as well.
    before, daily_before = context.obj
    where = Where(config or before.config, database or before.database, server or before.server)
    granted = where.first_that_has(
        lambda api: api.post(f"/api/budgets/{segment(name)}/grant", usd=dollars, tokens=tokens),
        daily_usd=daily_usd or daily_before,
    )
    print(printable(granted["outcome"]))

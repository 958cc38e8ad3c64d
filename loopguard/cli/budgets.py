"""`loopguard budgets [grant]`."""

import time
from typing import Annotated, Any

import typer
from typer import Argument, Option

from loopguard.cli import options
from loopguard.cli.output import local, print_json, print_table, usd

app = typer.Typer()


@app.callback(invoke_without_command=True)
def budgets(
    context: typer.Context,
    as_json: options.Json = False,
    config: options.Config = None,
    database: options.Database = None,
    daily_usd: options.DailyUsd = None,
) -> None:
    """Show what each budget has spent, holds and has left."""
    context.obj = (config, database, daily_usd)
    if context.invoked_subcommand:
        return
    from loopguard.sessions import views
    from loopguard.store import queries

    settings, ledger = options.open_ledger(config, database, daily_usd=daily_usd)
    with ledger.read() as connection:
        spans = queries.spans(connection, settings.all_budgets, time.time())
        listed = [views.budget(span, queries.period(connection, span)) for span in spans]
    if as_json:
        print_json(listed)
    elif listed:
        headings = ("Budget", "For", "Period", ">Spent", ">Held", ">Left", ">Cap", "Resets")
        print_table(headings, (row for budget in listed for row in _rows(budget)))
    else:
        print("There are no budgets. Add [[budgets]] to loopguard.toml, or serve with --daily-usd.")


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
    dollars: Annotated[str, Option("--usd", metavar="N", help="Dollars to add.")] = "0",
    tokens: Annotated[str, Option(metavar="N", help="Tokens to add.")] = "0",
    config: options.Config = None,
    database: options.Database = None,
    daily_usd: options.DailyUsd = None,
) -> None:
    """Add to a budget, for its current period only."""
    from loopguard.config import ConfigError
    from loopguard.sessions import controls
    from loopguard.store import queries
    from loopguard.store.transaction import transact
    from loopguard.store.unit_of_work import UnitOfWork
    from loopguard.units import parse_count, parse_usd

    try:
        amounts = parse_usd(dollars), parse_count(tokens)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    # These options may stand before the word "grant" as well.
    earlier_config, earlier_database, earlier_daily = context.obj
    settings, ledger = options.open_ledger(
        config or earlier_config, database or earlier_database, daily_usd=daily_usd or earlier_daily
    )

    def add(work: UnitOfWork) -> str:
        spans = queries.spans(work.connection, settings.all_budgets, work.now)
        controls.grant(work, controls.named_period(spans, name), *amounts)
        return work.events[-1].text

    print(transact(ledger, add).replace("A person granted", "Granted"))

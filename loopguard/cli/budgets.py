"""`loopguard budgets [set | remove | grant]`."""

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
        print("There are no budgets. Add one with: loopguard budgets set NAME --max-usd N")


def print_budgets(listed: list[dict[str, Any]]) -> None:
    headings = ("Budget", "For", "Period", ">Spent", ">Held", ">Left", ">Cap", "Resets")
    print_table(headings, (row for budget in listed for row in _rows(budget)))
    for warning in filter(None, (budget.get("warning") for budget in listed)):
        print("Note:", printable(warning))


def _rows(budget: dict[str, Any]) -> list[tuple[object, ...]]:
    whose = [f"{what} {budget[what]}" for what in ("team", "key") if budget[what]]
    if budget.get("per") and not budget["of"]:
        whose.append("each person")
    head = (budget["name"], ", ".join([*whose, *budget["models"]]) or "everyone", budget["period"])
    resets = local(budget["resets_at"], "%Y-%m-%d %H:%M %Z") or "never"
    rows: list[tuple[object, ...]] = []
    for unit, show, suffix in (("usd", usd, ""), ("tokens", "{:,}".format, " tokens")):
        if budget["max_" + unit] is not None:
            amounts = (budget[part + unit] for part in ("", "held_", "left_", "max_"))
            *figures, cap = ("" if amount is None else show(amount) for amount in amounts)
            rows.append((*head, *figures, cap + suffix, resets))
    return rows


def _where(context: typer.Context, given: Where) -> Where:
    """These options may stand before the subcommand's name as well."""
    before = context.obj[0]
    return Where(
        given.config or before.config,
        given.database or before.database,
        given.server or before.server,
    )


@app.command("set")
def set_budget(
    context: typer.Context,
    name: Annotated[str, Argument(help="A new budget's name, or that of one to replace.")],
    max_usd: Annotated[str | None, Option(metavar="N", help="Dollars for each period.")] = None,
    max_tokens: Annotated[str | None, Option(metavar="N", help="Tokens for each period.")] = None,
    period: options.Period = None,
    team: Annotated[str | None, Option(metavar="T", help="Only this team's calls.")] = None,
    key: Annotated[str | None, Option(metavar="K", help="Only this key's, by name or id.")] = None,
    per: Annotated[str | None, Option(metavar="key", help="One for each person.")] = None,
    models: options.Models = None,
    timezone: Annotated[str | None, Option(metavar="ZONE", help="Default: UTC.")] = None,
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """Keep a budget in the ledger. Every replica enforces it within two seconds."""
    api = _where(context, Where(config, database, server)).connect(create=True)
    fields = {"max_usd": max_usd, "max_tokens": max_tokens, "period": period, "timezone": timezone}
    fields |= {"team": team, "key": key, "per": per, "models": models}
    print(printable(api.call("PUT", f"/api/budgets/{segment(name)}", fields)["outcome"]))


@app.command()
def remove(
    context: typer.Context,
    name: Annotated[str, Argument(help="The budget's name.")],
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """Remove a budget that is kept in the ledger."""
    api = _where(context, Where(config, database, server)).connect()
    print(printable(api.call("DELETE", f"/api/budgets/{segment(name)}", {})["outcome"]))


@app.command()
def grant(
    context: typer.Context,
    name: Annotated[str, Argument(help="The budget's name.")],
    dollars: Annotated[str | None, Option("--usd", metavar="N", help="Dollars to add.")] = None,
    tokens: Annotated[str | None, Option(metavar="N", help="Tokens to add.")] = None,
    key: Annotated[str | None, Option(metavar="K", help="Whose, in a budget per key.")] = None,
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
    daily_usd: options.DailyUsd = None,
) -> None:
    """Add to a budget, for its current period only."""
    path = f"/api/budgets/{segment(name)}/grant"
    granted = _where(context, Where(config, database, server)).first_that_has(
        lambda api: api.post(path, usd=dollars, tokens=tokens, key=key),
        daily_usd=daily_usd or context.obj[1],
    )
    print(printable(granted["outcome"]))

"""`loopguard budgets [set | remove | grant]`."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from loopguard.cli import key_holder, options
from loopguard.cli.client import Where, segment, takes_where
from loopguard.cli.output import local_time, print_json, print_outcome, print_table, printable, usd

app = typer.Typer()


@app.callback(invoke_without_command=True)
@takes_where
def budgets(
    where: Where,
    context: typer.Context,
    as_json: options.Json = False,
    daily_usd: options.DailyUsd = None,
) -> None:
    """Show what each budget has spent, holds and has left. A key holder sees their own."""
    context.obj = where  # its options may stand before a subcommand's name as well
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
    resets = local_time(budget["resets_at"], "%Y-%m-%d %H:%M %Z") or "never"
    rows: list[tuple[object, ...]] = []
    for unit, show, suffix in (("usd", usd, ""), ("tokens", "{:,}".format, " tokens")):
        if budget["max_" + unit] is not None:
            amounts = (budget[part + unit] for part in ("", "held_", "left_", "max_"))
            *figures, cap = ("" if amount is None else show(amount) for amount in amounts)
            rows.append((*head, *figures, cap + suffix, resets))
    return rows


@app.command("set")
@takes_where
def set_budget(
    where: Where,
    context: typer.Context,
    name: Annotated[
        str, Argument(metavar="NAME", help="A new budget's name, or that of one to replace.")
    ],
    max_usd: Annotated[str | None, Option(metavar="N", help="Dollars for each period.")] = None,
    max_tokens: Annotated[str | None, Option(metavar="N", help="Tokens for each period.")] = None,
    period: options.Period = None,
    team: Annotated[str | None, Option(metavar="T", help="Only this team's calls.")] = None,
    key: Annotated[str | None, Option(metavar="K", help="Only this key's, by name or id.")] = None,
    per: Annotated[str | None, Option(metavar="key", help="One for each person.")] = None,
    models: options.Models = None,
    timezone: Annotated[str | None, Option(metavar="ZONE", help="Default: UTC.")] = None,
) -> None:
    """Keep a budget in the ledger. Every replica enforces it within two seconds."""
    api = where.or_else(context.obj).connect(create=True)
    fields = {"max_usd": max_usd, "max_tokens": max_tokens, "period": period, "timezone": timezone}
    fields |= {"team": team, "key": key, "per": per, "models": models}
    print_outcome(api.call("PUT", f"/api/budgets/{segment(name)}", fields))


@app.command()
@takes_where
def remove(
    where: Where,
    context: typer.Context,
    name: Annotated[str, Argument(metavar="NAME", help="The budget's name.")],
) -> None:
    """Remove a budget that is kept in the ledger."""
    api = where.or_else(context.obj).connect()
    print_outcome(api.delete(f"/api/budgets/{segment(name)}"))


@app.command()
@takes_where
def grant(
    where: Where,
    context: typer.Context,
    name: Annotated[str, Argument(metavar="NAME", help="The budget's name.")],
    dollars: Annotated[str | None, Option("--usd", metavar="N", help="Dollars to add.")] = None,
    tokens: Annotated[str | None, Option(metavar="N", help="Tokens to add.")] = None,
    key: Annotated[str | None, Option(metavar="K", help="Whose, in a budget per key.")] = None,
    daily_usd: options.DailyUsd = None,
) -> None:
    """Add to a budget, for its current period only."""
    path = f"/api/budgets/{segment(name)}/grant"
    earlier = context.parent.params if context.parent else {}
    granted = where.or_else(context.obj).first_that_has(
        lambda api: api.post(path, usd=dollars, tokens=tokens, key=key),
        daily_usd=daily_usd or earlier.get("daily_usd"),
    )
    print_outcome(granted)

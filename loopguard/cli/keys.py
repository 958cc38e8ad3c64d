"""`loopguard keys create | list | revoke`."""

import sys
import time
from typing import Annotated

import typer
from typer import Argument, Option

from loopguard.cli import options
from loopguard.cli.output import local, print_json, print_table

app = typer.Typer(help="Keys that tie an agent's calls to a team.", no_args_is_help=True)


@app.command()
def create(
    team: Annotated[str, Option(metavar="T", help="The team whose budgets it draws on.")],
    name: Annotated[str, Option(metavar="N", help="Whose key it is.")] = "",
    expires: Annotated[str, Option(metavar="WHEN", help="Such as 90d or 2027-06-30.")] = "",
    config: options.Config = None,
    database: options.Database = None,
) -> None:
    """Make a key, and print it. It is never shown again."""
    from loopguard.config import ConfigError
    from loopguard.store import keys

    team, name = team.strip(), name.strip()
    for flag, text in (("--team", team), ("--name", name or "-")):
        if not text or len(text) > 100 or not text.isprintable():
            raise ConfigError(f"{flag}: must be 1 to 100 printable characters")
    expires_at = _expiry(expires) if expires else 0
    settings, ledger = options.open_ledger(config, database, create=True)
    configured = [*settings.teams, *(budget.team for budget in settings.budgets if budget.team)]
    # One spelling per team, so that reports do not split it.
    spellings = [*(key.team for key in keys.every(ledger)), *configured]
    team = next((known for known in spellings if known.casefold() == team.casefold()), team)
    key, secret = keys.create(ledger, team, name, expires_at)
    print(secret)
    print(
        f"Key {key.id} for team {team}, in {ledger.label}. It is not shown again.", file=sys.stderr
    )
    if configured and team.casefold() not in {known.casefold() for known in configured}:
        print(
            "Note: no budget names this team. The config has: "
            f"{', '.join(sorted(set(configured)))}.",
            file=sys.stderr,
        )


def _expiry(text: str) -> float:
    from loopguard.config import ConfigError
    from loopguard.units import parse_moment

    try:
        moment = parse_moment(text, time.time(), future=True)
    except ValueError as error:
        raise ConfigError(f"--expires: {error}") from None
    if moment <= time.time():
        raise ConfigError(f"--expires: {text!r} is in the past")
    return moment


@app.command("list")
def list_keys(
    as_json: options.Json = False, config: options.Config = None, database: options.Database = None
) -> None:
    """Show every key, without its secret."""
    from loopguard.sessions.views import moment
    from loopguard.store import keys

    listed = [
        {
            "id": key.id,
            "team": key.team,
            "name": key.name,
            "status": keys.status(key, time.time()),
            "created_at": moment(key.created_at),
            "expires_at": moment(key.expires_at),
        }
        for key in keys.every(options.open_ledger(config, database)[1])
    ]
    if as_json:
        print_json(listed)
    elif listed:
        rows = (
            (
                k["id"],
                k["team"],
                k["name"],
                k["status"],
                local(k["created_at"]),
                local(k["expires_at"]),
            )
            for k in listed
        )
        print_table(("Id", "Team", "Name", "Status", "Created", "Expires"), rows)
    else:
        print("There are no keys. Make one with: loopguard keys create --team TEAM")


@app.command()
def revoke(
    which: Annotated[str, Argument(metavar="KEY", help="Its id, its name, or the key itself.")],
    config: options.Config = None,
    database: options.Database = None,
) -> None:
    """End a key. Every replica refuses it within two seconds."""
    from loopguard.sessions.controls import NotFound, NotPossible
    from loopguard.store import keys

    which, ledger = which.strip(), options.open_ledger(config, database)[1]
    every = keys.every(ledger)
    named = [key for key in every if which and key.name.casefold() == which.casefold()]
    found = [key for key in every if which.lower() == key.id or keys.digest(which) == key.hash]
    found = found or [key for key in named if not key.revoked_at] or named[:1]
    if not found:
        raise NotFound("There is no such key. See: loopguard keys list")
    if len(found) > 1:
        raise NotPossible(
            f"Several keys have that name. Give one id: {', '.join(k.id for k in found)}"
        )
    keys.revoke(ledger, found[0])
    print(f"Revoked key {found[0].id} of team {found[0].team}.")

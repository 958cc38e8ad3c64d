"""`loopguard keys create | list | revoke`."""

import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option

from loopguard.cli import options
from loopguard.cli.client import Where
from loopguard.cli.output import local, print_json, print_table, printable

app = typer.Typer(help="Keys that tie an agent's calls to a team.", no_args_is_help=True)


@app.command()
def create(
    team: Annotated[str, Option(metavar="T", help="The team whose budgets it draws on.")],
    name: Annotated[str, Option(metavar="N", help="Whose key it is.")] = "",
    expires: Annotated[str, Option(metavar="WHEN", help="Such as 90d or 2027-06-30.")] = "",
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """Make a key, and print it. It is never shown again."""
    api = Where(config, database, server).connect(create=True)
    key = api.post("/api/keys", team=team, name=name, expires=expires)
    print(key["key"])
    made = f"Key {key['id']} for team {key['team']}, in {api.label}. It is not shown again."
    print(printable(made), file=sys.stderr)
    if key["warning"]:
        print("Note:", printable(key["warning"]), file=sys.stderr)


@app.command("list")
def list_keys(
    as_json: options.Json = False,
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """Show every key, without its secret."""
    listed = Where(config, database, server).connect().get("/api/keys")
    if as_json:
        print_json(listed)
    elif listed:
        rows = (
            (
                *(key[field] for field in ("id", "team", "name", "status")),
                *(local(key[field]) for field in ("created_at", "expires_at")),
            )
            for key in listed
        )
        print_table(("Id", "Team", "Name", "Status", "Created", "Expires"), rows)
    else:
        print("There are no keys. Make one with: loopguard keys create --team TEAM")


@app.command()
def revoke(
    which: Annotated[str, Argument(metavar="KEY", help="Its id, its name, or the key itself.")],
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """End a key. Every replica refuses it within two seconds."""
    api = Where(config, database, server).connect()
    key_id = _id_of(which.strip(), api.get("/api/keys"))
    print(printable(api.call("DELETE", f"/api/keys/{key_id}", {})["outcome"]))


def _id_of(which: str, listed: list[dict[str, Any]]) -> str:
    """Find the key with this id, secret or name. A secret begins with its key's id."""
    from loopguard.sessions.controls import NotFound, NotPossible
    from loopguard.store.keys import PREFIX

    found = [k for k in listed if which.lower() == k["id"] or which.startswith(PREFIX + k["id"])]
    named = [key for key in listed if which and key["name"].casefold() == which.casefold()]
    found = found or [key for key in named if key["status"] != "revoked"] or named[:1]
    ids: list[str] = [key["id"] for key in found]
    if not ids:
        raise NotFound("There is no such key. See: loopguard keys list")
    if len(ids) > 1:
        raise NotPossible(f"Several keys have that name. Give one id: {', '.join(ids)}")
    return ids[0]

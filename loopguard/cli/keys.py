"""`loopguard keys create | list | set | rotate | revoke`."""

import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option

from loopguard.cli import options
from loopguard.cli.client import Where
from loopguard.cli.output import local, print_json, print_table, printable, usd

app = typer.Typer(help="Keys that tie an agent's calls to a team.", no_args_is_help=True)

Which = Annotated[str, Argument(metavar="KEY", help="Its id, its name, or the key itself.")]
Expires = Annotated[str | None, Option(metavar="WHEN", help="Such as 90d or 2027-06-30.")]
Budget = Annotated[str | None, Option("--max-usd", metavar="N", help="Its own budget, in dollars.")]
Tags = Annotated[
    list[str] | None, Option("--tag", metavar="NAME=VALUE", help="Tag its calls. Repeatable.")
]


@app.command()
def create(
    team: Annotated[str, Option(metavar="T", help="The team whose budgets it draws on.")],
    name: Annotated[str, Option(metavar="N", help="Whose key it is.")] = "",
    expires: Expires = None,
    max_usd: Budget = None,
    period: options.Period = None,
    models: options.Models = None,
    rpm: options.Rpm = None,
    max_parallel: options.MaxParallel = None,
    tags: Tags = None,
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """Make a key, and print it. It is never shown again."""
    api = Where(config, database, server).connect(create=True)
    limits = {"models": models, "rpm": rpm, "max_parallel": max_parallel, "tags": tags}
    key = api.post(
        "/api/keys", team=team, name=name, expires=expires, max_usd=max_usd, period=period, **limits
    )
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
                describe_limits(key),
            )
            for key in listed
        )
        print_table(("Id", "Team", "Name", "Status", "Created", "Expires", "Limits"), rows)
    else:
        print("There are no keys. Make one with: loopguard keys create --team TEAM")


def describe_limits(view: dict[str, Any]) -> str:
    """A key's or a team's limits in a few words."""
    parts = [
        view.get("max_usd") is not None and f"{usd(view['max_usd'])}/{view['period']}",
        view["rpm"] and f"{view['rpm']:,} a minute",
        view["max_parallel"] and f"{view['max_parallel']:,} at once",
        *view["models"],
    ]
    return ", ".join(part for part in parts if part)


@app.command("set")
def change(
    which: Which,
    expires: Expires = None,
    max_usd: Budget = None,
    period: options.Period = None,
    models: options.Models = None,
    rpm: options.Rpm = None,
    max_parallel: options.MaxParallel = None,
    tags: Tags = None,
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """Change a key's budget, limits or tags. An empty value, as in --rpm '', removes one."""
    api = Where(config, database, server).connect()
    key_id = _id_of(which.strip(), api.get("/api/keys"))
    body = {"expires": expires, "max_usd": max_usd, "period": period, "tags": tags}
    body |= {"models": models, "rpm": rpm, "max_parallel": max_parallel}
    print(printable(api.call("PATCH", f"/api/keys/{key_id}", body)["outcome"]))


@app.command()
def rotate(
    which: Which,
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """Give a key a new secret, and print it. Its budgets, limits and sessions stay."""
    api = Where(config, database, server).connect()
    key = api.post(f"/api/keys/{_id_of(which.strip(), api.get('/api/keys'))}/rotate")
    print(key["key"])
    print(printable(key["outcome"]), file=sys.stderr)


@app.command()
def revoke(
    which: Which,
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

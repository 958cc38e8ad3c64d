"""`loopguard keys create | list | set | rotate | revoke`."""

import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option

from loopguard.cli import options
from loopguard.cli.client import AdminClient, Where, takes_where
from loopguard.cli.output import local_time, print_json, print_outcome, print_table, printable, usd
from loopguard.errors import NotFound, NotPossible

app = typer.Typer(help="Keys that tie an agent's calls to a team.", no_args_is_help=True)

Which = Annotated[str, Argument(metavar="KEY", help="Its id, its name, or the key itself.")]
Expires = Annotated[str | None, Option(metavar="WHEN", help="Such as 90d or 2027-06-30.")]
Budget = Annotated[str | None, Option("--max-usd", metavar="N", help="Its own budget, in dollars.")]
Tags = Annotated[
    list[str] | None, Option("--tag", metavar="NAME=VALUE", help="Tag its calls. Repeatable.")
]


@app.command()
@takes_where
def create(
    where: Where,
    team: Annotated[str, Option(metavar="T", help="The team whose budgets it draws on.")],
    name: Annotated[str, Option(metavar="N", help="Whose key it is.")] = "",
    expires: Expires = None,
    max_usd: Budget = None,
    period: options.Period = None,
    models: options.Models = None,
    rpm: options.Rpm = None,
    max_parallel: options.MaxParallel = None,
    tags: Tags = None,
) -> None:
    """Make a key, and print it. It is never shown again."""
    api = where.connect(create=True)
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
@takes_where
def list_keys(where: Where, as_json: options.Json = False) -> None:
    """Show every key, without its secret."""
    listed = where.connect().get("/api/keys")
    if as_json:
        print_json(listed)
    elif listed:
        rows = (
            (
                *(key[field] for field in ("id", "team", "name", "status")),
                *(local_time(key[field]) for field in ("created_at", "expires_at")),
                describe_limits(key),
            )
            for key in listed
        )
        print_table(("Id", "Team", "Name", "Status", "Created", "Expires", "Limits"), rows)
    else:
        print("There are no keys. Make one with: loopguard keys create --team TEAM")


def describe_limits(view: dict[str, Any]) -> str:
    """Return a key's or a team's limits in a few words."""
    parts = [
        view.get("max_usd") is not None and f"{usd(view['max_usd'])}/{view['period']}",
        view["rpm"] and f"{view['rpm']:,} a minute",
        view["max_parallel"] and f"{view['max_parallel']:,} at once",
        *view["models"],
    ]
    return ", ".join(part for part in parts if part)


@app.command("set")
@takes_where
def change(
    where: Where,
    which: Which,
    expires: Expires = None,
    max_usd: Budget = None,
    period: options.Period = None,
    models: options.Models = None,
    rpm: options.Rpm = None,
    max_parallel: options.MaxParallel = None,
    tags: Tags = None,
) -> None:
    """Change a key's budget, limits or tags. An empty value, as in --rpm '', removes one."""
    api = where.connect()
    body = {"expires": expires, "max_usd": max_usd, "period": period, "tags": tags}
    body |= {"models": models, "rpm": rpm, "max_parallel": max_parallel}
    print_outcome(api.call("PATCH", _key_path(api, which), body))


@app.command()
@takes_where
def rotate(where: Where, which: Which) -> None:
    """Give a key a new secret, and print it. Its budgets, limits and sessions stay."""
    api = where.connect()
    key = api.post(f"{_key_path(api, which)}/rotate")
    print(key["key"])
    print(printable(key["outcome"]), file=sys.stderr)


@app.command()
@takes_where
def revoke(where: Where, which: Which) -> None:
    """End a key. Every replica refuses it within two seconds."""
    api = where.connect()
    print_outcome(api.delete(_key_path(api, which)))


def _key_path(api: AdminClient, given: str) -> str:
    """Return the API path of the key with this id, secret or name. A secret begins with its id."""
    from loopguard.store.keys import PREFIX

    which, listed = given.strip(), api.get("/api/keys")
    found = [k for k in listed if which.lower() == k["id"] or which.startswith(PREFIX + k["id"])]
    named = [key for key in listed if which and key["name"].casefold() == which.casefold()]
    found = found or [key for key in named if key["status"] != "revoked"] or named[:1]
    ids: list[str] = [key["id"] for key in found]
    if not ids:
        raise NotFound("There is no such key. See: loopguard keys list")
    if len(ids) > 1:
        raise NotPossible(f"Several keys have that name. Give one id: {', '.join(ids)}")
    return f"/api/keys/{ids[0]}"

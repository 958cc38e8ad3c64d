"""`loopguard users add | list | remove`, and `loopguard audit`."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

from loopguard.cli import options
from loopguard.cli.client import Where, segment, takes_where
from loopguard.cli.output import local_time, print_json, print_outcome, print_table, printable

app = typer.Typer(help="People who may use the page and the admin API.", no_args_is_help=True)

Name = Annotated[
    str, Argument(metavar="NAME", help="Their name, or the address that your sign-in proxy gives.")
]


@app.command("create", hidden=True)  # as with keys
@app.command()
@takes_where
def add(
    where: Where,
    name: Name,
    role: Annotated[str, Option(metavar="viewer|approver|admin")] = "viewer",
    team: Annotated[str | None, Option(metavar="T", help="Show only this team's data.")] = None,
) -> None:
    """Add a user, and print their token. It is never shown again."""
    api = where.connect(create=True)
    user = api.post("/api/users", name=name, role=role, team=team)
    print(user["token"])
    print(printable(user["outcome"]), "The token is not shown again.", file=sys.stderr)


@app.command("list")
@takes_where
def list_users(where: Where, as_json: options.Json = False) -> None:
    """Show every user, without their token."""
    listed = where.connect().get("/api/users")
    if as_json:
        print_json(listed)
    elif listed:
        rows = (
            (u["name"], u["role"], u["team"] or "all", local_time(u["created_at"])) for u in listed
        )
        print_table(("Name", "Role", "Team", "Added"), rows)
    else:
        print("There are no users. Add one with: loopguard users add NAME --role viewer")


@app.command()
@takes_where
def remove(where: Where, name: Name) -> None:
    """Remove a user. Their token and their browsers stop working at once."""
    api = where.connect()
    print_outcome(api.delete(f"/api/users/{segment(name)}"))


@takes_where
def audit(
    where: Where,
    limit: Annotated[int, Option(metavar="N", help="How many entries.")] = 50,
    as_json: options.Json = False,
) -> None:
    """Show who changed, approved or adjusted what, the latest first."""
    entries = where.connect().get("/api/audit", limit=limit)["entries"]
    if as_json:
        print_json(entries)
    elif entries:
        rows = (
            (
                local_time(entry["at"]),
                *(entry[field] for field in ("actor", "action", "target")),
                ", ".join(f"{name}={value}" for name, value in entry["details"].items() if value),
            )
            for entry in entries
        )
        print_table(("When", "Who", "Action", "Of", "Details"), rows)
    else:
        print("Nobody has changed anything yet.")

"""`loopguard teams list | set`."""

from typing import Annotated

import typer
from typer import Argument

from loopguard.cli import options
from loopguard.cli.client import Where, segment, takes_where
from loopguard.cli.keys import describe_limits
from loopguard.cli.output import print_json, print_outcome, print_table

app = typer.Typer(help="Limits that all of a team's keys share.", no_args_is_help=True)


@app.command("list")
@takes_where
def list_teams(where: Where, as_json: options.Json = False) -> None:
    """Show every team, with its limits."""
    listed = where.connect().get("/api/teams")
    if as_json:
        print_json(listed)
    elif listed:
        print_table(("Team", "Limits"), ((t["name"], describe_limits(t) or "none") for t in listed))
    else:
        print("There are no teams. Begin one with: loopguard keys create --team TEAM")


@app.command("set")
@takes_where
def set_limits(
    where: Where,
    team: Annotated[str, Argument(metavar="TEAM", help="The team's name.")],
    models: options.Models = None,
    rpm: options.Rpm = None,
    max_parallel: options.MaxParallel = None,
) -> None:
    """Replace a team's limits. With none given, it has none."""
    api = where.connect(create=True)
    limits = {"models": models, "rpm": rpm, "max_parallel": max_parallel}
    print_outcome(api.call("PUT", f"/api/teams/{segment(team)}", limits))

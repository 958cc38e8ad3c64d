"""`loopguard teams list | set`."""

from typing import Annotated

import typer
from typer import Argument

from loopguard.cli import options
from loopguard.cli.client import Where, segment
from loopguard.cli.keys import describe_limits
from loopguard.cli.output import print_json, print_table, printable

app = typer.Typer(help="Limits that all of a team's keys share.", no_args_is_help=True)


@app.command("list")
def list_teams(
    as_json: options.Json = False,
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """Show every team, with its limits."""
    listed = Where(config, database, server).connect().get("/api/teams")
    if as_json:
        print_json(listed)
    elif listed:
        print_table(("Team", "Limits"), ((t["name"], describe_limits(t) or "none") for t in listed))
    else:
        print("There are no teams. Begin one with: loopguard keys create --team TEAM")


@app.command("set")
def set_limits(
    team: Annotated[str, Argument(help="The team's name.")],
    models: options.Models = None,
    rpm: options.Rpm = None,
    max_parallel: options.MaxParallel = None,
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """Replace a team's limits. With none given, it has none."""
    api = Where(config, database, server).connect(create=True)
    limits = {"models": models, "rpm": rpm, "max_parallel": max_parallel}
    print(printable(api.call("PUT", f"/api/teams/{segment(team)}", limits)["outcome"]))

"""`loopguard forget`."""

from typing import Annotated

from typer import Argument

from loopguard.cli import options
from loopguard.cli.client import Where, segment
from loopguard.cli.output import printable


def forget(
    # Not the start of an id, as elsewhere: this cannot be undone.
    session_id: Annotated[str, Argument(metavar="ID", help="A session's whole id.")],
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """Remove a session, with its notes and history. Its spend stays in the totals."""
    path = f"/api/sessions/{segment(session_id.strip())}"
    reply = Where(config, database, server).first_that_has(lambda api: api.call("DELETE", path, {}))
    print(printable(reply["outcome"]))

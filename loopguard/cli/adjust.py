"""`loopguard adjust`."""

from typing import Annotated

from typer import Argument, Option

from loopguard.cli import options
from loopguard.cli.client import Where
from loopguard.cli.controls import act_on_session
from loopguard.cli.output import printable


def adjust(
    reason: Annotated[str, Option(metavar="TEXT", help="Why. It is kept with the entry.")],
    session_id: Annotated[
        str | None, Argument(metavar="[ID]", help="The session to correct, with --usd.")
    ] = None,
    dollars: Annotated[
        str | None, Option("--usd", metavar="N", help="Dollars to add; negative takes them off.")
    ] = None,
    estimates: Annotated[
        bool, Option("--estimates", help="Write off every estimated charge from --since on.")
    ] = False,
    since: options.Since = None,
    until: options.Until = None,
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """Correct a session's spend, or write off estimates. Budgets and reports follow."""
    where, reason = Where(config, database, server), printable(reason)
    if session_id and dollars and not (estimates or since or until):
        act_on_session(where, session_id, "adjust", usd=dollars, reason=reason)
    elif estimates and since and not (session_id or dollars):
        body = {"since": since, "until": until, "reason": reason}
        print(printable(where.connect().post("/api/estimates/write-off", **body)["outcome"]))
    else:
        from loopguard.config import ConfigError

        raise ConfigError("Give either ID --usd N, or --estimates --since WHEN [--until WHEN].")

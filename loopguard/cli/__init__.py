"""The `loopguard` command. Commands import what they need when run, so `--help` stays quick."""

import typer

from loopguard.cli import (
    budgets,
    config,
    controls,
    demo,
    init,
    keys,
    report,
    run,
    scan,
    serve,
    sessions,
    streams,
)
from loopguard.cli.errors import explained

app = typer.Typer(
    help="A circuit breaker for AI agents: stops loops and holds spend under a cap.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # a traceback with local variables could show a key
    context_settings={"help_option_names": ["-h", "--help"]},
)

app.command(rich_help_panel="Guard")(serve.serve)
# From the agent's name on, options are the agent's, with or without a `--` before it.
app.command(rich_help_panel="Guard", context_settings={"allow_interspersed_args": False})(run.run)
app.command(rich_help_panel="Guard")(demo.demo)
for looking in (sessions.sessions, report.report, scan.scan, controls.approvals):
    app.command(rich_help_panel="Look")(looking)
app.add_typer(budgets.app, name="budgets", rich_help_panel="Look")
for control in controls.COMMANDS:
    app.command(rich_help_panel="Step in")(control)
app.command(rich_help_panel="Set up")(init.init)
app.add_typer(keys.app, name="keys", rich_help_panel="Set up")
app.add_typer(config.app, name="config", rich_help_panel="Set up")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("loopguard", version("loopguard-proxy"))
        raise typer.Exit


@app.callback()
def _options(
    _version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    pass


def main() -> None:
    streams.prepare()
    try:
        with explained():
            app(prog_name="loopguard")
    finally:
        streams.drop_unwritable()

"""The list of commands, in the order that `--help` shows them."""

from typing import Any

import typer
from typer.core import TyperGroup

from loopguard.cli import (
    budgets,
    config,
    controls,
    demo,
    keys,
    prices,
    report,
    run,
    runs,
    scan,
    serve,
    sessions,
    setup,
    status,
    streams,
    teams,
    users,
)
from loopguard.cli.errors import explained


class _Root(TyperGroup):
    """Keeps typer from showing `<bool>` beside flags that take no value."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        commands: list[Any] = [self]
        for command in commands:
            commands += getattr(command, "commands", {}).values()
            context = command.context_class(command, help_option_names=_HELP_FLAGS)
            for parameter in command.get_params(context):
                if getattr(parameter, "is_flag", False):
                    parameter.metavar = ""
        return super().main(*args, **kwargs)


_HELP_FLAGS = ["-h", "--help"]

app = typer.Typer(
    cls=_Root,
    help="A circuit breaker for AI agents: stops loops and holds spend under a cap.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # a traceback with local variables could show a key
    context_settings={"help_option_names": _HELP_FLAGS},
)

app.command(rich_help_panel="Guard")(setup.setup)
app.command(rich_help_panel="Guard")(serve.serve)
# From the agent's name on, options are the agent's, with or without a `--` before it.
app.command(rich_help_panel="Guard", context_settings={"allow_interspersed_args": False})(run.run)
app.command(rich_help_panel="Guard")(demo.demo)
for command in (
    *(status.status, status.statusline, sessions.sessions, report.report),
    *(scan.scan, prices.prices, controls.approvals, users.audit),
):
    app.command(rich_help_panel="Look")(command)
app.add_typer(runs.app, name="runs", rich_help_panel="Look")
app.add_typer(budgets.app, name="budgets", rich_help_panel="Look")
for command in (
    *(controls.resume, controls.pause, controls.stop, controls.steer),
    *(controls.approve, controls.deny, controls.rename, controls.adjust, controls.forget),
):
    app.command(rich_help_panel="Step in")(command)
app.command(rich_help_panel="Configure")(config.init)
app.add_typer(keys.app, name="keys", rich_help_panel="Configure")
app.add_typer(teams.app, name="teams", rich_help_panel="Configure")
app.add_typer(users.app, name="users", rich_help_panel="Configure")
app.add_typer(config.app, name="config", rich_help_panel="Configure")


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


def run_app() -> None:
    streams.prepare()
    try:
        with explained():
            app(prog_name="loopguard")
    finally:
        streams.drop_unwritable()

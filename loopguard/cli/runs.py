"""`loopguard runs`: the runs of the project in this folder, and their snapshots."""

import sys
from typing import Annotated, Any

from typer import Argument, Option, Typer
from typer.core import TyperGroup

from loopguard.cli import options
from loopguard.cli.output import local_time, print_json, print_table, printable, usd
from loopguard.errors import ConfigError


class _ShowByDefault(TyperGroup):
    """Lets `runs` and `runs ID` stand for `runs show` and `runs show ID`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args or args[0] not in (*self.commands, *ctx.help_option_names):
            args = ["show", *args]
        return super().parse_args(ctx, args)


app = Typer(
    cls=_ShowByDefault,
    help="List this folder's runs, or with an ID its attempts. See or restore what they changed.",
)

_ID_HELP = 'A run\'s id, its start or end, or "last".'
RunId = Annotated[str, Argument(metavar="ID", help=_ID_HELP)]
OptionalRunId = Annotated[str | None, Argument(metavar="[ID]", help=_ID_HELP, show_default=False)]


@app.command()
def show(run_id: OptionalRunId = None, as_json: options.Json = False) -> None:
    """List the runs, or one run's attempts. The word `show` can be left out."""
    from loopguard.runner import history

    if run_id is None:
        runs = [history.describe(folder) for folder in history.all_runs()]
        if as_json:
            print_json(runs)
        else:
            _print_runs(runs)
        return
    folder = history.find_run(run_id)
    run = history.describe(folder)
    if as_json:
        print_json(run)
        return
    print(printable(f"{run['id']}: {_outcome(run)}. {run['message'] or ''}".rstrip()))
    rows = [
        (
            record.number,
            record.phase,
            record.describe_result() or ("running" if run["state"] == "running" else "killed"),
            record.describe_changes(),
            _score(record.score),
            usd(record.usd),
        )
        for record in folder.state.history
    ]
    if rows:
        print()
        print_table((">attempt", "phase", "result", "changed", ">score", ">dollars"), rows)
    print("\nThe journal:", printable(run["journal"]))


def _print_runs(runs: list[dict[str, Any]]) -> None:
    if not runs:
        print("There are no runs in this folder. Start one with `loopguard run`.")
        return
    rows = (
        (
            run["id"],
            local_time(run["updated_at"]),
            _outcome(run),
            run["attempts"],
            _score(run["score"]),
            usd(run["usd"]),
        )
        for run in runs
    )
    print_table(("run", "last active", "outcome", ">attempts", ">score", ">dollars"), rows)


def _outcome(run: dict[str, Any]) -> str:
    from loopguard.runner.output import listed
    from loopguard.units import counted

    text = str(run["state"])
    if text == "finished":
        text = f"{run['reason']} (exit {run['exit_code']})" if run["exit_code"] else "done"
    if files := run["changed_gate_files"]:
        text += f", {counted(len(files), 'gate file')} changed ({listed(files[:3], len(files))})"
    return text


def _score(score: float | None) -> str:
    from loopguard.runner.score import format_score

    return "" if score is None else format_score(score)


@app.command()
def diff(
    run_id: RunId, attempt: Annotated[str, Argument(metavar="N", help="An attempt's number.")]
) -> None:
    """Print what an attempt changed, as a patch."""
    from loopguard.runner import history
    from loopguard.runner.output import plain, say

    patch, partly_undone = history.diff(run_id, attempt)
    if sys.stdout.isatty():  # the agent wrote this text, and a terminal would obey its escapes
        print(plain(patch.decode(errors="replace")), end="")
    else:
        sys.stdout.buffer.write(patch)
        sys.stdout.flush()
    if not patch:
        say("It changed no file.")
    if partly_undone:
        say("Its changes to protected files are shown here, though they were undone.")


@app.command()
def restore(
    run_id: RunId,
    attempt: Annotated[
        str, Argument(metavar="N", help="An attempt's number, or 0 for before the run.")
    ],
) -> None:
    """Put the files back as they were after an attempt. What this replaces is saved first."""
    from loopguard.runner import history
    from loopguard.units import counted

    run_id, saved, changed = history.restore(run_id, attempt)
    print(f"Restored snapshot {attempt} of {run_id}, which changed {counted(changed, 'file')}.")
    print(f"To undo this: loopguard runs restore {run_id} {saved}")


@app.command()
def prune(
    run_id: OptionalRunId = None,
    older_than: Annotated[
        str, Option(metavar="TIME", help="Without an ID: the age of the runs to prune.")
    ] = "14d",
) -> None:
    """Delete the snapshots of one run, or of all old runs. Journals are kept."""
    from loopguard.runner import history
    from loopguard.units import counted, parse_duration

    try:
        seconds = parse_duration(older_than)
    except ValueError as error:
        raise ConfigError(f"--older-than: {error}") from None
    runs, snapshots = history.prune(run_id, seconds)
    print(f"Deleted {counted(snapshots, 'snapshot')} of {counted(runs, 'run')}.")

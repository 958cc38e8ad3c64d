"""`loopguard run`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from loopguard.cli import options
from loopguard.errors import ConfigError

# The flags that stand for a setting in loopguard.toml.
_SETTINGS = (
    *("max_usd", "max_tokens", "max_turns", "timeout", "daily_usd"),
    *("database", "upstream", "intercept"),
)


def run(
    context: Context,
    command: Annotated[
        list[str],
        Argument(metavar="COMMAND", help="The agent, after --. {prompt} is each attempt's prompt."),
    ],
    prompt: Annotated[str | None, Option(metavar="TEXT", help="The task.")] = None,
    check: Annotated[
        list[str] | None, Option(metavar="CMD", help="Done only when this exits 0. Repeatable.")
    ] = None,
    check_timeout: Annotated[
        str | None, Option(metavar="TIME", help="For each check. Default: 10m.")
    ] = None,
    goal: Annotated[
        list[str] | None, Option(metavar="TEXT", help="Done only when a judge says this holds.")
    ] = None,
    protect: Annotated[
        list[str] | None,
        Option(metavar="GLOB", help="Undo changes to these paths before the gates. Repeatable."),
    ] = None,
    score: Annotated[
        str | None,
        Option(metavar="CMD", help="Prints a number. An attempt that lowers it is rolled back."),
    ] = None,
    workflow: Annotated[
        Path | None, Option(metavar="FILE", help="Phases. `loopguard init` writes a starter.")
    ] = None,
    attempts: Annotated[str | None, Option(metavar="N", help="Per phase. Default: 3.")] = None,
    max_idle: Annotated[
        str | None,
        Option(
            metavar="N", help="Give up after N attempts that get nowhere. Default: 3; 0: never."
        ),
    ] = None,
    require_guard: Annotated[
        bool, Option("--require-guard", help="End the run if the agent's calls skip LoopGuard.")
    ] = False,
    notify: Annotated[
        str | None, Option(metavar="CMD", help="Run at the end, with the summary as JSON on stdin.")
    ] = None,
    tag: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Tag the run's calls. Repeatable.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on with this folder's latest run of this task.")
    ] = False,
    run_id: Annotated[
        str | None, Option("--run", metavar="ID", help="Go on with this run.")
    ] = None,
    max_usd: options.MaxUsd = None,
    max_tokens: options.MaxTokens = None,
    max_turns: options.MaxTurns = None,
    timeout: options.Timeout = None,
    daily_usd: options.DailyUsd = None,
    config: options.Config = None,
    database: options.Database = None,
    upstream: Annotated[
        str | None, Option(metavar="URL", help="Where every base URL leads.")
    ] = None,
    server: Annotated[
        str | None, Option(metavar="URL", help="A team's LoopGuard, in place of a private one.")
    ] = None,
    intercept: Annotated[
        bool, Option("--intercept", help="Also catch HTTPS calls that ignore the base URLs.")
    ] = False,
    as_json: Annotated[
        bool, Option("--json", help="Print the summary as JSON, and the agent's output on stderr.")
    ] = False,
) -> None:
    """Run an agent unattended, until its gates pass or a cap is reached.

    Exits 0 done, 1 the agent failed, 2 bad usage, 10 a cap, 11 a loop, 12 a gate, 13 a person.
    """
    from loopguard.config.validation import as_flag, validate

    if os.name != "posix":
        raise ConfigError("`loopguard run` needs Linux, macOS or WSL.")
    from loopguard.runner.start import RunFlags, start
    from loopguard.runner.workflow import Job

    given = {name: value for name, value in context.params.items() if value not in (None, False)}
    what_to_do = {name: value for name, value in given.items() if name in Job.model_fields}
    job = validate(Job, what_to_do, lambda location: as_flag(location[0]))
    settings = {name: value for name, value in given.items() if name in _SETTINGS}
    raise Exit(start(job, RunFlags(config, settings, server, resume, run_id, as_json)))

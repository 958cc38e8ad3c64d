"""`loopguard init` and `loopguard config check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from loopguard.cli import options
from loopguard.errors import ConfigError

if TYPE_CHECKING:
    from loopguard.spend.budgets import Budget

app = typer.Typer(help="Work with loopguard.toml.", no_args_is_help=True)


def init(
    folder: Annotated[Path, typer.Argument(help="Default: here.", show_default=False)] = Path(),
) -> None:
    """Write a starter loopguard.toml and workflow.toml. A file that exists is left alone."""
    from importlib.resources import files

    for name in ("loopguard.toml", "workflow.toml"):
        path = folder / name
        if path.exists() or path.is_symlink():
            print(f"Kept {path}, which exists already.")
            continue
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes((files("loopguard.runner") / "starters" / name).read_bytes())
        except OSError as error:
            raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None
        print(f"Wrote {path}.")
    print(
        "\nLook over their caps, and then:\n"
        '  loopguard run --workflow workflow.toml --check "make test" --prompt "YOUR TASK" \\\n'
        "    -- claude -p {prompt} --allowedTools Bash,Edit,Write"
    )


@app.command()
def check(
    file: Annotated[Path | None, typer.Argument(help="The same as --config.")] = None,
    config: options.Config = None,
    send_test: Annotated[
        bool,
        typer.Option("--send-test", "--notify", help="Send a test notice to each notify URL."),
    ] = False,
) -> None:
    """Read the config as `serve` would, and say what it means."""
    from loopguard.config import upstreams
    from loopguard.local.source import SourceWithSetups
    from loopguard.server.banner import describe_caps
    from loopguard.sinks import notify
    from loopguard.spend.budgets import BudgetIndex

    source = SourceWithSetups.find(file or config)
    settings = source.read(serving=True)
    notify.check_urls(settings.alerts.notify)
    print(
        f"{source.path} is valid."
        if source.path
        else "There is no config file, so the defaults apply."
    )
    print(describe_caps(settings))
    for budget in settings.all_budgets:
        print(_describe(budget))
    for warning in BudgetIndex(settings.all_budgets).for_nobody([]).values():
        if "*" in warning:  # the others may be for keys, which the file does not have
            print(f"Warning: {warning}")
    resolved = upstreams.resolve(settings)
    if (judge := settings.judge.upstream) and judge.lower() not in resolved:
        print(f"Warning: judge.upstream: there is no upstream {judge!r}, unless --server has one.")
    for name in settings.upstreams:
        print(
            f"Upstream /{name}: {resolved[name].url or 'the host of its region'}, priced as "
            f"{resolved[name].provider or 'its models suggest'}."
        )
    for rule in settings.approvals:
        print(f"Approval rule: {rule.action} on {rule.label}.")
    print(f"Loops end with: {settings.loops.on_stop}.")
    _check_notices(settings.alerts.notify, send_test)


def _check_notices(urls: tuple[str, ...], send_test: bool) -> None:
    from loopguard.sinks import notify

    if send_test and not urls:
        raise ConfigError("--send-test: there is nowhere to send it. Set notify under [alerts].")
    if urls and not send_test:
        print(f"Notices go to: {', '.join(map(notify.label, urls))}. To try them: --send-test")
    elif urls:
        problems = [notify.send(url, notify.TEST_NOTICE) for url in urls]
        for url, problem in zip(urls, problems, strict=True):
            print(f"Test notice to {notify.label(url)}: {problem or 'sent'}.")
        if any(problems):
            raise typer.Exit(1)


def _describe(budget: "Budget") -> str:
    from loopguard.spend.caps import show

    caps = [show("max_usd", budget.usd_cap)] if budget.usd_cap is not None else []
    caps += [show("max_tokens", budget.max_tokens)] if budget.max_tokens is not None else []
    if budget.team:
        whose = f"team {budget.team}"
    else:
        whose = f"key {budget.key}" if budget.key else "everyone"
    if budget.per:
        whose = f"each person of {whose}" if budget.team else "each person"
    when = "in total" if budget.period == "total" else f"per {budget.period} ({budget.timezone})"
    return f"Budget {budget.name}: {' and '.join(caps)} {when}, for {whose}."

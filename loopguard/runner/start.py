"""From the command line to an exit code. What can be refused is refused before a cent is spent."""

import asyncio
import contextlib
import json
import shutil
import signal
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from xxhash import xxh3_64_hexdigest

from loopguard import server
from loopguard.config import ConfigError, Settings, Source
from loopguard.config.settings import UpstreamSettings
from loopguard.config.validation import as_flag, validate
from loopguard.runner import agents, environment, summary
from loopguard.runner.command import require_safe
from loopguard.runner.endings import Setback
from loopguard.runner.folder import Folder
from loopguard.runner.gates import Gates
from loopguard.runner.host import hosting
from loopguard.runner.judge import Judge
from loopguard.runner.monitor import Monitor
from loopguard.runner.output import Voice, say, show, warn
from loopguard.runner.routing import Routing, own_key
from loopguard.runner.run import Run
from loopguard.runner.tap import Tap
from loopguard.runner.workflow import Job, Phase
from loopguard.sinks import log
from loopguard.spend import caps

_LIMITS = (*caps.CAP_NAMES, "daily_usd")


@dataclass(frozen=True)
class Flags:
    """Those that say where to run, and how."""

    config: Path | None
    settings: Mapping[str, str | bool | None]
    server: str | None
    resume: bool
    run_id: str | None
    as_json: bool


def start(job: Job, flags: Flags) -> int:
    phases = job.phases()
    _check_command(job)
    folder = _folder(job, phases, flags)
    state = folder.state
    # A cap that is left out on resuming is still the run's cap.
    state.caps |= {name: str(value) for name in _LIMITS if (value := flags.settings.get(name))}
    server_url = _server_url(flags)
    source = Source.find(flags.config, **{**flags.settings, **state.caps})
    settings = source.read(serving=server_url is None)
    log.set_up("text", Voice())
    if server_url is not None:
        settings = _without_what_is_the_servers(settings)
    return server.run(_conduct(job, phases, flags, server_url, settings, folder))


def _check_command(job: Job) -> None:
    program = job.command[0]
    if shutil.which(program) is None:
        hint = " Give the command without quotes around it." if " " in program else ""
        raise ConfigError(f"The command {program!r} was not found, or cannot be run.{hint}")
    require_safe(job.command)
    known = agents.recognise(job.command) is not None
    if known and (job.prompt or job.workflow) and not job.takes_prompt:
        raise ConfigError("The agent would not see its prompt. Put {prompt} in its command.")
    if known and (job.check or job.goal) and not job.takes_prompt:
        warn("without {prompt} in its command, the agent is not told why a gate failed.")


def _folder(job: Job, phases: tuple[Phase, ...], flags: Flags) -> Folder:
    # Caps and phases' prompts are left out, so that they can be mended before resuming.
    outline = [(phase.account, phase.artifact, phase.check, phase.goal) for phase in phases]
    task = xxh3_64_hexdigest(ascii([job.prompt, outline]).encode())
    gated = any(phase.gated for phase in phases)
    if not flags.resume and not flags.run_id:
        folder = Folder.new(task)
    else:
        folder = Folder.to_resume(task, flags.run_id)
        folder.lock()
        state = folder.state
        if state.gated and not gated:
            raise ConfigError(
                f"{state.id} has gates. Give its --check, --goal or --workflow again."
            )
        if state.task != task:
            if not flags.run_id:
                raise ConfigError(
                    "No run here has this prompt, these phases and these gates. To go on with the "
                    f"latest all the same, add --run {state.id}"
                )
            warn(f"{state.id} began with another prompt, or other phases or gates.")
            state.task, last = task, state.phases.get(phases[-1].account)
            if last is not None and last.finished:  # but it was another task that it finished
                last.stage = "ungated" if phases[-1].gated else "working"
    folder.state.gated = gated
    return folder


def _server_url(flags: Flags) -> str | None:
    if flags.server is None:
        return None
    for name in ("daily_usd", "intercept"):
        if flags.settings.get(name):
            raise ConfigError(f"{as_flag(name)} cannot be used with --server.")
    for name in ("upstream", "database"):
        if flags.settings.get(name):
            warn(f"--{name} is not used: with --server, the server has its own.")
    url = flags.server if "://" in flags.server else f"http://{flags.server}"
    checked = validate(UpstreamSettings, {"url": url}, lambda _: "--server").url or ""
    return checked.removesuffix("/v1")


def _without_what_is_the_servers(settings: Settings) -> Settings:
    for name, given in (("budgets", settings.all_budgets), ("approval rules", settings.approvals)):
        if given:
            warn(f"the {name} that are set here do not apply: with --server, only the server's do.")
    return settings.replacing(budgets=(), daily_usd=None, approvals=())


def _describe_caps(settings: Settings, run: Run) -> str:
    status = run.host.session.status
    in_force = caps.CapSettings(**{name: getattr(status, name) for name in caps.CAP_NAMES}).caps()
    if held := settings.session_caps() | in_force:
        return "Caps: " + ", ".join(caps.show(name, cap) for name, cap in held.items()) + "."
    if settings.all_budgets or all(phase.caps() for phase in run.phases):
        return "It has no cap of its own."
    return "No cap is set: spend is only metered. Set one with --max-usd 5."


async def _conduct(
    job: Job,
    phases: tuple[Phase, ...],
    flags: Flags,
    server_url: str | None,
    settings: Settings,
    folder: Folder,
) -> int:
    routing = Routing(settings, server_url)
    point = agents.pointer_for(job.command, routing)
    judge = Judge(settings, routing) if any(phase.goal for phase in phases) else None
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        host = await enter(hosting(settings, server_url, routing, phases, folder.state))
        tap = await enter(Tap(host.session.url, own_key()))
        scratch = stack.enter_context(TemporaryDirectory("-loopguard", ignore_cleanup_errors=True))

        at = (agents.recognise(job.command) or 0) + 1
        env = environment.for_agent(settings, routing, tap, folder, host.server)
        launch = agents.Launch(list(job.command[at:]), env, tap.url, Path(scratch))
        if point is not None:
            point(launch)
        command = [*job.command[:at], *launch.arguments]

        monitor = Monitor(host.session, folder, settings.session.timeout if server_url else None)
        log.set_up("text", monitor.voice)
        _catch_signals(monitor)
        check_env = environment.for_checks(settings)
        gates = Gates(host.session, folder, monitor, judge, check_env, job.check_timeout)
        run = Run(job, phases, command, env, flags.as_json, folder, host, tap, monitor, gates)
        verb = "Resuming" if folder.state.phases else "Starting"
        say(f"{verb} {host.session.status.id}. {_describe_caps(settings, run)}")
        return await _finish(run, flags.as_json)


def _catch_signals(monitor: Monitor) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # under nohup
            how = "Ctrl-C" if number == signal.SIGINT else number.name
            loop.add_signal_handler(number, monitor.interrupt, how)


async def _finish(run: Run, as_json: bool) -> int:
    folder, end = run.folder, None
    folder.lock()
    try:
        await run.go()
    except Setback as setback:
        end = setback
        if setback.reason != "checkpoint":
            folder.state.setbacks += 1
    folder.save()
    current = await run.monitor.read_last()
    status = run.host.session.status
    result = summary.summarise(
        folder,
        run.phases,
        status,
        end,
        unguarded=run.unguarded,
        had_finished=run.had_finished,
        spend_is_current=current,
    )
    folder.note(
        f"The run ended with exit {result['exit_code']}. {result['message']}", result["detail"]
    )
    folder.write("summary.json", json.dumps(result, indent=2).encode() + b"\n")
    folder.save()
    show("")
    say(summary.as_text(result))
    if as_json:
        with contextlib.suppress(OSError):  # summary.json has it, and the exit code matters more
            print(json.dumps(result))
    return int(result["exit_code"])

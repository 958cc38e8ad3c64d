"""From the command line to an exit code. What can be refused is refused before a cent is spent."""

import asyncio
import contextlib
import json
import re
import shutil
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from xxhash import xxh3_64_hexdigest

from loopguard import server
from loopguard.config import Settings, Source
from loopguard.config.settings import UpstreamSettings
from loopguard.config.validation import as_flag, validate
from loopguard.errors import ConfigError
from loopguard.guard.interfaces import Headers
from loopguard.runner import agents, environment, summary
from loopguard.runner.attempt import AgentRunner
from loopguard.runner.command import require_safe
from loopguard.runner.failures import AttemptFailed
from loopguard.runner.folder import RunFolder
from loopguard.runner.gates import Gates, gate_records
from loopguard.runner.host import hosting
from loopguard.runner.judge import Judge
from loopguard.runner.monitor import Monitor
from loopguard.runner.output import DeferredLog, say, show, warn
from loopguard.runner.reporting import RunReporter
from loopguard.runner.review import Reviewer
from loopguard.runner.routing import Routing, own_key
from loopguard.runner.run import Runner
from loopguard.runner.session import SessionStatus
from loopguard.runner.tap import Tap
from loopguard.runner.workflow import Job, Phase
from loopguard.runner.workspace import find_repository, open_workspace
from loopguard.server.listener import bind
from loopguard.sinks import log
from loopguard.spend import caps

_LIMITS = (*caps.CAP_NAMES, "daily_usd")


@dataclass(frozen=True)
class RunFlags:
    """The flags of `loopguard run` that say where to run, and how."""

    config: Path | None
    settings: Mapping[str, str | bool | None]
    server: str | None
    resume: bool
    run_id: str | None
    as_json: bool


def start(job: Job, flags: RunFlags) -> int:
    """Carry out a run, and return its exit code. Raises `ConfigError` for bad usage."""
    phases = job.phases()
    _check_command(job)
    folder = _open_folder(job, phases, flags)
    state = folder.state
    # Protected paths that are left out on resuming stay protected.
    state.protect = job.protect or state.protect
    phases = job.model_copy(update={"protect": state.protect}).phases()
    # A cap that is left out on resuming is still the run's cap.
    state.caps |= {name: str(value) for name in _LIMITS if (value := flags.settings.get(name))}
    server_url = _server_url(flags)
    source = Source.find(flags.config, **{**flags.settings, **state.caps})
    settings = source.read(serving=server_url is None)
    log.set_up("text", DeferredLog())
    if server_url is not None:
        settings = _without_server_settings(settings)
    result = server.run(_run(job, phases, flags, server_url, settings, folder))
    given = {
        "config": flags.config,
        "database": flags.settings.get("database"),
        "server": server_url,
    }
    same = " and ".join(as_flag(name) for name, value in given.items() if value)
    if same and re.search(r"loopguard (resume|budgets) ", result["message"]):
        say(f"Give the command above the same {same} as this run.")
    if job.notify:
        summary.notify(job.notify, result)
    return int(result["exit_code"])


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


def _open_folder(job: Job, phases: tuple[Phase, ...], flags: RunFlags) -> RunFolder:
    # Caps and phases' prompts are left out, so that they can be corrected before resuming.
    outline = [(phase.account, phase.artifact, phase.check, phase.goal) for phase in phases]
    task = xxh3_64_hexdigest(ascii([job.prompt, outline]).encode())
    gated = any(phase.gated for phase in phases)
    scored = any(phase.score for phase in phases)
    if not flags.resume and not flags.run_id:
        folder = RunFolder.new(task)
    else:
        folder = RunFolder.to_resume(task, flags.run_id)
        folder.lock()
        state = folder.state
        if state.gated and not gated:
            raise ConfigError(
                f"{state.id} has gates. Give its --check, --goal or --workflow again."
            )
        if state.scored and not scored:
            raise ConfigError(f"{state.id} has a score. Give its --score again.")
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
    folder.state.gated, folder.state.scored = gated, scored
    folder.state.gates = gate_records(phases, folder.state.gates)
    return folder


def _server_url(flags: RunFlags) -> str | None:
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


def _without_server_settings(settings: Settings) -> Settings:
    for name, given in (("budgets", settings.all_budgets), ("approval rules", settings.approvals)):
        if given:
            warn(f"the {name} that are set here do not apply: with --server, only the server's do.")
    return settings.replacing(budgets=(), daily_usd=None, approvals=())


def _describe_caps(settings: Settings, status: SessionStatus, phases: Sequence[Phase]) -> str:
    in_force = caps.CapSettings(**{name: getattr(status, name) for name in caps.CAP_NAMES}).caps()
    if held := settings.session_caps() | in_force:
        return "Caps: " + ", ".join(caps.show(name, cap) for name, cap in held.items()) + "."
    if settings.all_budgets or all(phase.caps() for phase in phases):
        return "It has no cap of its own."
    return "No cap is set: spend is only metered. Set one with --max-usd 5."


async def _run(
    job: Job,
    phases: tuple[Phase, ...],
    flags: RunFlags,
    server_url: str | None,
    settings: Settings,
    folder: RunFolder,
) -> summary.Summary:
    routing = Routing(settings, server_url)
    repository = find_repository(phases)
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        bound = stack.enter_context(bind("127.0.0.1", 0, "--port"))
        address = f"127.0.0.1:{bound.getsockname()[1]}"
        scratch = stack.enter_context(TemporaryDirectory("-loopguard", ignore_cleanup_errors=True))
        env = environment.for_agent(settings, routing, folder, address)
        at = (agents.recognise(job.command) or 0) + 1
        launch = agents.Launch(list(job.command[at:]), env, env["LOOPGUARD_URL"], Path(scratch))
        agents.configure(job.command, launch, routing, job.require_guard)
        command = [*job.command[:at], *launch.arguments]

        # Only now does `routing` have all the upstreams.
        judge = Judge(settings, routing) if any(phase.goal for phase in phases) else None
        labels = _labels(job)
        host = await enter(hosting(settings, server_url, routing, phases, folder.state, labels))
        session = host.session
        tap = await enter(Tap(bound, session, own_key(), host.server))
        env = environment.with_proxy(launch.env, host.server, folder, address)

        monitor = Monitor(session, folder, settings.session.timeout if server_url else None)
        log.set_up("text", monitor.log)
        _catch_signals(monitor)
        verb = "Resuming" if folder.state.phases else "Starting"
        say(f"{verb} {session.status.id}. {_describe_caps(settings, session.status, phases)}")
        folder.lock()
        folder.forget_summary()
        folder.save()
        workspace = stack.enter_context(open_workspace(repository, folder, phases))
        reporter = await enter(RunReporter(session, folder, phases))
        check_env = environment.for_checks(settings)
        gates = Gates(session, folder, monitor, judge, check_env, job.check_timeout)
        agent = AgentRunner(
            command, env, flags.as_json, job.require_guard, session, folder, tap, monitor, reporter
        )
        reviewer = Reviewer(workspace, folder, gates)
        runner = Runner(job, phases, folder, host, monitor, agent, reviewer, gates)
        result = await _run_and_summarise(runner, flags.as_json)
        await reporter.finish(result)
        return result


def _labels(job: Job) -> Headers:
    """Return the headers by which the ledger lists the run."""
    labels = [("x-loopguard-project", quote(Path.cwd().name, errors="replace"))]
    if job.tag:
        labels.append(("x-loopguard-tags", "; ".join(job.tag).encode().decode("latin-1")))
    return labels


def _catch_signals(monitor: Monitor) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # under nohup
            how = "Ctrl-C" if number == signal.SIGINT else number.name
            loop.add_signal_handler(number, monitor.interrupt, how)


async def _run_and_summarise(runner: Runner, as_json: bool) -> summary.Summary:
    folder, end = runner.folder, None
    try:
        await runner.run()
    except AttemptFailed as failure:
        end = failure
        if failure.reason != "checkpoint":
            folder.state.failures += 1
    folder.save()
    current = await runner.monitor.read_for_summary()
    status = runner.host.session.status
    result = summary.summarise(
        folder,
        runner.phases,
        status,
        end,
        unguarded=runner.agent.unguarded,
        had_finished=runner.had_finished,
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
            print(json.dumps(result), flush=True)
    return result

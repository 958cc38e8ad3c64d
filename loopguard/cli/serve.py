"""`loopguard serve`."""

import contextlib
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from loopguard.cli import options

if TYPE_CHECKING:
    from loopguard.config import Settings, Source


def serve(
    context: Context,
    config: options.Config = None,
    host: Annotated[str | None, Option(metavar="H", help="Default: 127.0.0.1.")] = None,
    port: Annotated[str | None, Option(metavar="N", help="For agents. Default: 4747.")] = None,
    admin_host: Annotated[
        str | None, Option(metavar="H", help="Default: the same as --host.")
    ] = None,
    admin_port: Annotated[
        str | None, Option(metavar="N", help="For people. Default: 4748.")
    ] = None,
    tls_cert: Annotated[
        str | None, Option(metavar="FILE", help="Speak HTTPS, with this PEM certificate chain.")
    ] = None,
    tls_key: Annotated[
        str | None, Option(metavar="FILE", help="Its key, if that is in a file of its own.")
    ] = None,
    intercept: Annotated[
        bool, Option("--intercept", help="Also guard agents that only have HTTPS_PROXY set.")
    ] = False,
    intercept_port: Annotated[str | None, Option(metavar="N", help="Default: 4749.")] = None,
    database: options.Database = None,
    upstream: options.Upstream = None,
    max_usd: options.MaxUsd = None,
    max_tokens: options.MaxTokens = None,
    max_turns: options.MaxTurns = None,
    timeout: options.Timeout = None,
    daily_usd: options.DailyUsd = None,
    observe: Annotated[
        bool, Option("--observe", help="Report what would be done, and change nothing.")
    ] = False,
    require_key: Annotated[
        bool, Option("--require-key", help="Serve only LoopGuard keys.")
    ] = False,
    allow_anonymous: Annotated[
        bool, Option("--allow-anonymous", help="Serve other machines without keys.")
    ] = False,
    log_format: Annotated[str | None, Option(metavar="text|json", help="Default: text.")] = None,
    hide_token: Annotated[
        bool, Option("--hide-token", help="Keep the admin token and sign-in link out of the log.")
    ] = False,
) -> None:
    """Run the proxy. Point an agent's base URL at it."""
    from loopguard import server
    from loopguard.local.source import SourceWithSetups
    from loopguard.sinks import log

    # A switch that is off was not given, and must not beat the config file.
    flags = {name: value for name, value in context.params.items() if value is not False}
    del flags["config"]
    flags.pop("hide_token", None)
    source = SourceWithSetups.find(config, **flags)
    settings = source.read(serving=True)
    log.set_up(settings.log_format)
    server.run(_serve(settings, source, hide_token))


async def _serve(settings: "Settings", source: "Source", hide_token: bool) -> None:
    import asyncio
    import signal

    from loopguard.local import running
    from loopguard.server import Server, memory
    from loopguard.server.banner import banner, describe_caps, sign_in_link
    from loopguard.sinks.log import log

    loop, stopping = asyncio.get_running_loop(), asyncio.Event()

    def on_signal() -> None:
        if stopping.is_set():
            server.abandon_calls()
        stopping.set()

    _raise_file_limit()
    async with contextlib.AsyncExitStack() as stack:
        server = await stack.enter_async_context(Server(settings, source))
        stack.enter_context(running.recorded(server))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(on_signal))
        memory.calm_collector()
        trimming = asyncio.create_task(memory.return_freed_memory())
        if settings.log_format == "json":
            link = sign_in_link(server, hide_token)
            urls = {"event": "start", "url": server.url, "admin_url": link}
            if server.interceptor:
                urls["intercept_url"] = f"http://{server.interceptor.address}"
            caps = describe_caps(settings, server.services.budgets.all)
            log.info("LoopGuard is running. %s", caps, extra={"fields": urls})
        else:
            print(banner(server, source, hide_token), flush=True)
        await stopping.wait()
        trimming.cancel()
        log.info("Finishing the calls in flight. Signal again to cut them short.")


def _raise_file_limit() -> None:
    """Each stream takes two sockets, and the usual soft limit is 1,024 or less."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))

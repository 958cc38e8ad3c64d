"""Runs a whole LoopGuard inside a mitmproxy that the user started."""

import asyncio
import contextlib
import logging
import sys
from pathlib import Path

from mitmproxy import addonmanager, connection, ctx

from loopguard.config import Source
from loopguard.errors import ConfigError, DatabaseError
from loopguard.frontends.intercept.addon import Interception
from loopguard.server.banner import describe_caps, sign_in_link
from loopguard.server.server import Server, leave_own_proxy
from loopguard.sinks.log import log


class LoopGuardAddon:
    def __init__(self) -> None:
        self.addons: list[Interception] = []  # mitmproxy calls the hooks of these too
        self._stack = contextlib.AsyncExitStack()
        self._started = asyncio.Event()

    def load(self, loader: addonmanager.Loader) -> None:
        loader.add_option(
            "loopguard_config", str, "", "LoopGuard's config file. Default: loopguard.toml."
        )

    async def running(self) -> None:
        logging.getLogger("uvicorn").setLevel(logging.WARNING)
        logging.getLogger("alembic").setLevel(logging.WARNING)
        for address in ctx.master.addons.get("proxyserver").listen_addrs():
            leave_own_proxy(address[1])
        try:
            await self._start()
        except (ConfigError, DatabaseError) as error:
            # Agents must not go on through a proxy that guards nothing.
            print(f"loopguard: {error}", file=sys.stderr)
            print("Under mitmproxy, give --some-flag as LOOPGUARD_SOME_FLAG.", file=sys.stderr)
            sys.exit(2)
        finally:
            self._started.set()

    async def _start(self) -> None:
        given = ctx.options.loopguard_config
        source = Source.find(Path(given) if given else None, intercept=False)
        settings = source.read(serving=True)
        server = await self._stack.enter_async_context(Server(settings, source))
        self.addons.append(Interception(server.services, server.open_origin_port()))
        if not ctx.options.has_changed("tcp_timeout"):
            ctx.options.update(tcp_timeout=max(round(settings.upstream_timeout), 600))
        lines = f"Agents  {server.url}\nPeople  {sign_in_link(server)}"
        caps = describe_caps(settings, server.services.budgets.all)
        log.info("LoopGuard is running. %s\n%s", caps, lines)

    async def client_connected(self, client: connection.Client) -> None:
        """mitmproxy listens before we are ready, and nothing may slip through meanwhile."""
        await self._started.wait()
        if not self.addons:
            client.error = "LoopGuard did not start."

    async def done(self) -> None:
        await self._stack.aclose()
        for addon in self.addons:
            await addon.flush()

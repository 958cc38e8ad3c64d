"""`--intercept`: mitmproxy inside our own process, with our addon and only those that it needs."""

import asyncio
import contextlib
import logging
import os
import tempfile
import urllib.request
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

import platformdirs
from mitmproxy import certs, master, options
from mitmproxy.addons import core, next_layer, proxyserver, tlsconfig, upstream_auth

from loopguard.errors import ConfigError
from loopguard.frontends.intercept.addon import Interception

_HOST = "127.0.0.1"  # it tunnels to anywhere, so other machines must never reach it
_CLOSING_SECONDS = 1
_IDLE_SECONDS = 86_400  # mitmproxy's ten minutes would cut a call that waits for a person


class Interceptor:
    def __init__(self, addon: Interception, port: int) -> None:
        self._addon, self._port = addon, port

    async def __aenter__(self) -> Self:
        folder = _ca_folder()
        self.ca = folder / f"{options.CONF_BASENAME}-ca-cert.pem"
        # Its messages quote URLs, which can hold keys, and the addon reports what matters.
        logging.getLogger("mitmproxy").setLevel(logging.CRITICAL)
        self._master = master.Master(options.Options(confdir=str(folder)))
        self._servers = proxyserver.Proxyserver()
        self._master.addons.add(
            core.Core(),
            self._servers,
            self._addon,
            next_layer.NextLayer(),
            tlsconfig.TlsConfig(),
            upstream_auth.UpstreamAuth(),
        )
        self._master.options.update(
            listen_host=_HOST, listen_port=self._port, tcp_timeout=_IDLE_SECONDS, **_proxy_options()
        )
        if not await self._servers.setup_servers():
            await self._master.done()
            raise ConfigError(
                f"Cannot listen on {_HOST}:{self._port}. Choose another with --intercept-port."
            )
        await self._master.running()
        self.address = f"{_HOST}:{self._servers.listen_addrs()[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._addon.flush()
        await self._servers.servers.update([])
        for handler in list(self._servers.connections.values()):
            await handler.on_timeout()  # closes an idle connection or a tunnel
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                while self._servers.connections:
                    await asyncio.sleep(0.01)
        await self._master.done()


def _ca_folder() -> Path:
    """Return the folder of this user's own CA. It is made once, and put in no trust store."""
    folder = platformdirs.user_data_path("loopguard") / "ca"
    try:
        if not (folder / f"{options.CONF_BASENAME}-ca.pem").exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                draft = Path(scratch, "ca")
                draft.mkdir(mode=0o700)
                certs.CertStore.create_store(
                    draft, options.CONF_BASENAME, 2048, "LoopGuard", "LoopGuard local CA"
                )
                os.rename(draft, folder)
    except OSError as error:
        if not (folder / f"{options.CONF_BASENAME}-ca.pem").exists():  # else another run made it
            raise ConfigError(f"Cannot make a CA in {folder}: {error.strerror}.") from None
    return folder


def _proxy_options() -> dict[str, object]:
    """Return the options that send tunnels through the user's own proxy, if there is one."""
    proxies = urllib.request.getproxies()
    for_all = proxies.get("all", "")
    given = proxies.get("https") or ("" if for_all.startswith("socks") else for_all)
    if not given:
        return {}
    try:
        proxy = urlsplit(given if "://" in given else f"http://{given}")
        usable = proxy.scheme in ("http", "https") and proxy.hostname and proxy.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ConfigError("--intercept needs HTTPS_PROXY to be unset, or an http:// proxy.")
    login = f"{unquote(proxy.username or '')}:{unquote(proxy.password or '')}"
    return {
        "mode": [f"upstream:{proxy.scheme}://{proxy.netloc.rpartition('@')[2]}"],
        "upstream_auth": login if proxy.username else None,
    }

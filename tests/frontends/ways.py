"""Each way in, behind one face: `url` and `http` for an `Agent`, and `usage(session)`."""

import dataclasses
import importlib.util
import re
import shlex
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import pytest

import loopguard
from tests.support import Proxy, eventually, price_table
from tests.support.proxy import scratch_env
from tests.support.reference import ROOT

needs_mitmproxy = pytest.mark.skipif(
    importlib.util.find_spec("mitmproxy") is None, reason="needs mitmproxy: make test-intercept"
)


def lab(url):
    return f'[upstreams.lab]\nurl = "{url}"\n'


class Way:
    def __init__(self):
        self._clients = {}

    @property
    def http(self):
        if (thread := threading.get_ident()) not in self._clients:
            self._clients[thread] = self.client()
        return self._clients[thread]

    def __enter__(self):
        self.inner.__enter__()
        return self

    def __exit__(self, *details):
        for client in self._clients.values():
            client.close()
        self.inner.__exit__(*details)

    def usage(self, session):
        return self.inner.session(session)


class BaseUrl(Way):
    def __init__(self, folder, provider):
        super().__init__()
        self.inner = Proxy(folder, provider.url, config=lab(provider.url))

    @property
    def url(self):
        return f"{self.inner.url}/lab"

    def client(self):
        return httpx.Client(trust_env=False, timeout=60, verify=False)


class InProcess(Way):
    def __init__(self, folder, provider, config=""):
        super().__init__()
        path = folder / "loopguard.toml"
        path.write_text(lab(provider.url) + config + price_table())
        self.inner = loopguard.LoopGuard(config=path, database=folder / "ledger.db")
        self.folder, self.url = folder, provider.url

    def client(self):
        return httpx.Client(transport=self.inner.transport(), timeout=60)

    def usage(self, session):
        with self.inner.session(session) as found:
            return dataclasses.asdict(found.usage())


class Intercepted(Way):
    """`serve --intercept`, before a provider that speaks TLS."""

    def __init__(self, folder, provider, config="", env=None):
        super().__init__()
        self.url = provider.tls_url
        # Its tunnels to our own loopback servers would leave by the harness's HTTPS_PROXY.
        env = {"SSL_CERT_FILE": str(provider.certificates.ca), "HTTPS_PROXY": None, **(env or {})}
        flags = "--intercept", "--intercept-port", "0"
        self.inner = Proxy(folder, provider.url, *flags, config=lab(self.url) + config, env=env)

    @property
    def env(self):
        """As the banner gives it."""
        lines = re.findall(r"^\s*export (.*)", self.inner.output, re.MULTILINE)
        pairs = (shlex.split(line)[0].split("=", 1) for line in lines)
        return {name: value for name, value in pairs if not name.endswith("BASE_URL")}

    @property
    def proxy_url(self):
        return self.env["HTTPS_PROXY"]

    @property
    def ca(self):
        return self.env["NODE_EXTRA_CA_CERTS"]

    def client(self, login="", roots=None):
        """By default it trusts only the interceptor, so a tunnelled call would fail."""
        return httpx.Client(
            proxy=self.proxy_url.replace("//", f"//{login}"),
            verify=ssl.create_default_context(cafile=roots or self.ca),
            trust_env=False,
            timeout=60,
        )


class MitmdumpProcess(Proxy):
    def command(self):
        program = Path(sys.executable).with_name("mitmdump")
        addon = ROOT / "addons/loopguard_addon.py"
        return [program, "--listen-host", "127.0.0.1", "-p", "0", "-s", addon, *self.flags]

    def start(self):
        (self.folder / "loopguard.toml").write_text(self.config + price_table())
        settings = {"PORT": "0", "ADMIN_PORT": "0", "DATABASE": str(self.database)}
        env = {f"LOOPGUARD_{name}": value for name, value in settings.items()} | self.env
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command(),
                cwd=self.folder,
                env=scratch_env(self.folder, PYTHONUNBUFFERED="1", **env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            self.admin_url = eventually(lambda: self._announced("People", 0), "start-up", 60)
        except BaseException:
            self.kill()
            raise
        return self


class Mitmdump(Intercepted):
    def __init__(self, folder, provider, config=""):
        super().__init__(folder, provider, config)
        self.inner = MitmdumpProcess(
            folder, provider.url, config=self.inner.config, env=self.inner.env
        )

    @property
    def proxy_url(self):
        return "http://" + re.search(r"listening at (127\.0\.0\.1:\d+)", self.inner.output)[1]

    @property
    def ca(self):
        folder = self.inner.folder / "home/.mitmproxy"
        eventually((folder / "mitmproxy-dhparam.pem").exists, "the CA")  # which is written last
        return folder / "mitmproxy-ca-cert.pem"

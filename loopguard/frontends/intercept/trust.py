"""The environment that sends one program through the interceptor, and makes it trust our CA."""

import os
import ssl
import tempfile
import urllib.request
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

import certifi
from xxhash import xxh3_64_hexdigest

from loopguard.frontends.origins import Origin
from loopguard.text import decode

SESSION_USER = "session"

# Each of these replaces its program's roots, so its file must hold the usual ones too.
_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")
# These add to them. Codex reads its own in place of SSL_CERT_FILE.
_NODE_EXTRA, _CODEX = "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"
_SYSTEM_ROOTS = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def child_env(address: str, session: str, ca: Path, guarded: Iterable[Origin]) -> dict[str, str]:
    """Return the variables to add for a child. `address` is the interceptor's host and port."""
    login = f"{SESSION_USER}:{quote(session, safe='')}@" if session else ""
    env = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), f"http://{login}{address}")
    env["NODE_USE_ENV_PROXY"] = "1"
    hosts = [f"{origin.host}:{origin.port}" for origin in guarded if origin.scheme == "https"]
    for name in ("NO_PROXY", "no_proxy"):
        if listed := os.environ.get(name):
            env[name] = ",".join(_harmless_entries(hosts, listed))
    usual = _read(os.environ.get("SSL_CERT_FILE")) or _system_roots()
    for name in _BUNDLES:
        env[name] = _bundle(ca, _read(os.environ.get(name)) or usual)
    env[_NODE_EXTRA] = _bundle(ca, _read(os.environ.get(_NODE_EXTRA)))
    if theirs := _read(os.environ.get(_CODEX)):
        env[_CODEX] = _bundle(ca, theirs)
    return env


def _harmless_entries(hosts: list[str], no_proxy: str) -> Iterable[str]:
    """Yield the entries of NO_PROXY, except those that would let an LLM host bypass the guard."""
    for entry in no_proxy.replace(",", " ").split():
        rule = {"no": entry if entry == "*" else entry.lstrip("*")}
        if not any(urllib.request.proxy_bypass_environment(h, rule) for h in hosts):  # type: ignore[attr-defined]
            yield entry


def _read(path: str | None) -> bytes:
    try:
        return Path(path).read_bytes() if path else b""
    except OSError:
        return b""


def _system_roots() -> bytes:
    for path in (*_SYSTEM_ROOTS, ssl.get_default_verify_paths().cafile):
        if roots := _read(path):
            return roots
    stored = ssl.create_default_context().get_ca_certs(binary_form=True)  # Windows has no file
    return "".join(map(ssl.DER_cert_to_PEM_cert, stored)).encode() + _read(certifi.where())


def _bundle(ca: Path, roots: bytes) -> str:
    """Return a file with `roots` and the CA. It is named by its content, so runs can share it."""
    if not roots:
        return str(ca)
    ours = ca.read_bytes()
    content = roots if ours in roots else f"{decode(roots, 'replace')}\n".encode() + ours
    path = ca.with_name(f"bundle-{xxh3_64_hexdigest(content)}.pem")
    if not path.exists():
        with tempfile.NamedTemporaryFile(dir=ca.parent, delete=False) as draft:
            draft.write(content)
        os.replace(draft.name, path)
    return str(path)

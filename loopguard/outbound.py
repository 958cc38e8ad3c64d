"""How outgoing connections are made, to providers and to the webhook: TLS and the user's proxy."""

import functools
import logging
import os
import ssl
import urllib.request
from urllib.parse import urlsplit

import certifi

log = logging.getLogger("loopguard")


@functools.cache
def tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    if not os.environ.get("SSL_CERT_FILE") and not os.environ.get("SSL_CERT_DIR"):
        context.load_verify_locations(certifi.where())  # some systems give Python no roots
    context.set_alpn_protocols(["http/1.1"])
    return context


def proxy_for(url: str) -> str | None:
    """Return the proxy that HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY choose for a URL."""
    if not urllib.request.getproxies():
        return None
    from requests import utils  # slow to import, and most users have no proxy

    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    if urllib.request.proxy_bypass(f"{parts.hostname}:{port}"):  # names and ports
        return None
    no_proxy = urllib.request.getproxies().get("no", "").replace("*.", ".")
    proxy = utils.select_proxy(url, utils.get_environ_proxies(url, no_proxy))  # and networks
    if proxy and "://" not in proxy:
        return f"http://{proxy}"
    if proxy and not proxy.lower().startswith(("http://", "https://")):
        log.warning("Only an HTTP proxy can be used, so %s is called directly.", parts.hostname)
        return None
    return proxy or None

"""The TLS settings for outgoing connections, to providers and to the webhook."""

import functools
import os
import ssl

import certifi


@functools.cache
def tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    if not os.environ.get("SSL_CERT_FILE") and not os.environ.get("SSL_CERT_DIR"):
        context.load_verify_locations(certifi.where())  # some systems give Python no roots
    context.set_alpn_protocols(["http/1.1"])
    return context

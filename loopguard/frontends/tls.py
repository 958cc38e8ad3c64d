"""The certificate that `serve` presents."""

import os
import ssl
from pathlib import Path

from loopguard.errors import ConfigError


class _Encrypted(Exception):
    pass


def _no_password() -> str:
    raise _Encrypted  # OpenSSL would otherwise wait for one at the terminal


def server_context(cert: Path | None, key: Path | None) -> ssl.SSLContext | None:
    """Return the TLS context, or None for plain HTTP. The key may be in the certificate's file."""
    if cert is None:
        if key is not None:
            raise ConfigError("--tls-key needs --tls-cert beside it.")
        return None
    cert, key = (Path(os.path.expanduser(path)) for path in (cert, key or cert))
    for flag, path, label in (
        ("--tls-cert", cert, "CERTIFICATE"),
        ("--tls-key", key, "PRIVATE KEY"),
    ):
        try:
            content = path.read_bytes()
        except OSError as error:
            raise ConfigError(f"{flag}: cannot read {path}: {error.strerror}.") from None
        if f"{label}-----".encode() not in content:
            raise ConfigError(f"{flag}: {path} holds no {label.lower()} in PEM form.")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(["http/1.1"])
    try:
        context.load_cert_chain(cert, key, _no_password)
    except _Encrypted:
        raise ConfigError(f"--tls-key: {key} has a passphrase. Give a key without one.") from None
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise ConfigError(f"--tls-key: {key} is not the key of {cert}.") from None
        why = (error.reason or "damaged PEM").lower().replace("_", " ")
        raise ConfigError(f"Cannot use {cert} with the key {key}: {why}.") from None
    return context

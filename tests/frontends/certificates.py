"""A throwaway CA, and loopback servers that present its certificates."""

import ipaddress
import ssl
from datetime import UTC, datetime, timedelta

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support import Provider

ISSUER = "Test roots"


def _sign(name, key, ca_key, *extensions):
    def named(text):
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

    now, day = datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(
        named(ISSUER),
        named(name),
        key.public_key(),
        x509.random_serial_number(),
        now - day,
        now + day,
    )
    identifiers = (
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
    )
    for extension in (*identifiers, *extensions):
        builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
    return builder.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.PEM)


class Certificates:
    """`ca` is the root's file. `cert` and `key` are good for 127.0.0.1."""

    def __init__(self, folder):
        self.ca, self.cert, self.key = (folder / f"{n}.pem" for n in ("ca", "cert", "key"))
        ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        signs = x509.KeyUsage(*[False] * 5, True, True, False, False)
        self.ca.write_bytes(_sign(ISSUER, ca_key, ca_key, x509.BasicConstraints(True, 0), signs))
        names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        self.cert.write_bytes(_sign("loopback", key, ca_key, names))
        self.key.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


class TlsProvider(Provider):
    """The scripted provider, at `tls_url` too."""

    def __init__(self, certificates):
        super().__init__()
        self.certificates = certificates

    async def _listen(self):
        await super()._listen()
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(self.certificates.cert, self.certificates.key)
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=context).start()
        self.tls_url = f"https://127.0.0.1:{self._runner.addresses[1][1]}"

"""Checks a SigV4 signature as AWS documents it, without botocore, which made it."""

import hashlib
import hmac
import re
from urllib.parse import quote

_HEADER = re.compile(r"AWS4-HMAC-SHA256 Credential=(\S+), SignedHeaders=(\S+), Signature=(\w+)")


def _sha(data):
    return hashlib.sha256(data).hexdigest()


def verified(request, secret):
    """The (access key, region, service) of a received request, or None if it is badly signed."""
    [header] = request.headers.getall("authorization")
    credential, names, signature = _HEADER.fullmatch(header).groups()
    access_key, *scope = credential.split("/")
    signed = names.split(";")
    if not {"host", *(n.lower() for n in request.headers if "x-amz-" in n.lower())} <= set(signed):
        return None
    path, _, query = request.target.partition("?")
    canonical = [
        request.method,
        quote(path, safe="/~"),  # encoded a second time
        "&".join(sorted(query.split("&"))),
        "".join(f"{name}:{','.join(request.headers.getall(name))}\n" for name in signed),
        names,
        _sha(request.raw),
    ]
    moment, digest = request.headers["x-amz-date"], _sha("\n".join(canonical).encode())
    key = f"AWS4{secret}".encode()
    for part in (*scope, "\n".join(["AWS4-HMAC-SHA256", moment, "/".join(scope), digest])):
        key = hmac.digest(key, part.encode(), "sha256")
    return (access_key, scope[1], scope[2]) if key.hex() == signature else None

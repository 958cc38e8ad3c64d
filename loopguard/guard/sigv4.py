"""AWS signatures. One covers the host, the path and the body, so a client's cannot pass a proxy."""

import asyncio
import math
import re
import threading
import time
from typing import Any, NamedTuple

from loopguard.config.upstreams import Upstream
from loopguard.guard.interfaces import Headers, UpstreamError

_SIGV4 = re.compile(r"AWS4-\S+ +Credential=([^/]*)/\d*/([^/]*)/([^/]*)/.*?SignedHeaders=([^, ]*)")
_SIGNATURE_HEADERS = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")

# botocore renews a role's credentials, but never looks again at a file that a login tool rewrites.
_FILE_SECONDS = 60

_credentials: dict[str | None, tuple[float, Any]] = {}  # by profile: until when they are kept
_loading = threading.Lock()


class Signature(NamedTuple):
    """What a client's SigV4 header says. We cannot check it: only AWS has the secret."""

    access_key: str
    region: str
    service: str
    headers: str


class Unsigned(UpstreamError):
    """A request cannot be given a signature that AWS would take, so it is not sent."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message, sent=False)
        self.status = status


def signature_in(authorization: str) -> Signature | None:
    found = _SIGV4.match(authorization)
    return Signature(*found.groups()) if found else None


def broken(upstream: Upstream, why: str) -> Unsigned:
    name = upstream.name if re.fullmatch(r"[\w-]+", upstream.name) else "NAME"
    return Unsigned(
        400,
        f"This call's AWS signature (SigV4) {why}, so Bedrock would refuse it. Use a Bedrock API "
        "key, or have LoopGuard sign with its own AWS credentials by adding this to "
        f"loopguard.toml:\n[upstreams.{name}]\naws_sign = true",
    )


async def sign(upstream: Upstream, method: str, url: str, headers: Headers, body: bytes) -> Headers:
    """`headers` with our signature in place of the client's."""
    headers = [header for header in headers if header[0] not in _SIGNATURE_HEADERS]
    # In a thread, since credentials may have to be fetched or renewed.
    return headers + await asyncio.to_thread(_signature, upstream, method, url, headers, body)


def _signature(upstream: Upstream, method: str, url: str, headers: Headers, body: bytes) -> Headers:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    request = AWSRequest(method, url, data=body)
    for name, value in headers:
        # AWS asks for no others, and a front end's HTTP client is free to change them.
        if name == "content-type" or name.startswith("x-amz-"):
            request.headers[name] = value  # adds, so a repeated header is signed whole
    service = "bedrock-mantle" if upstream.host.startswith("bedrock-mantle.") else "bedrock"
    SigV4Auth(_current_credentials(upstream), service, upstream.region).add_auth(request)
    made = ((name.lower(), value) for name, value in request.headers.items())
    return [header for header in made if header[0] in _SIGNATURE_HEADERS]


def _current_credentials(upstream: Upstream) -> Any:
    import botocore.exceptions
    import botocore.session

    assert upstream.signing is not None
    profile, problem = upstream.signing.profile, "none were found"
    try:
        with _loading:
            until, found = _credentials.get(profile, (0, None))
            if found is None or time.monotonic() >= until:
                found = botocore.session.Session(profile=profile).get_credentials()
                kept = math.inf if hasattr(found, "refresh_needed") else _FILE_SECONDS
                _credentials[profile] = time.monotonic() + kept, found
        if found is not None:
            return found.get_frozen_credentials()
    except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError) as error:
        # Its message is left out: that of a credential process holds whatever it printed.
        problem = f"botocore gave {type(error).__name__}"
    except (RuntimeError, OSError, ValueError):
        problem = "they have expired or cannot be read"
    _credentials.pop(profile, None)  # so that a new login is picked up without a restart
    raise Unsigned(
        502,
        f"The upstream {upstream.name} signs with LoopGuard's own AWS credentials, but {problem}. "
        "Check them where LoopGuard runs, with: aws sts get-caller-identity",
    )

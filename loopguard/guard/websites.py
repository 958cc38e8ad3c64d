"""Keeps web sites off the agents' port. Any page can make its visitor's browser post to it."""

import fnmatch
import ipaddress
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from loopguard.guard.responses import Refusal
from loopguard.text import clean

# Nobody can register a name under these.
_LOCAL_DOMAINS = (".localhost", ".localdomain", ".local", ".internal", ".lan", ".home.arpa")


def check_origin(headers: Mapping[str, str], allowed: Iterable[str]) -> None:
    """Raise `Refusal` for a request from a public site that is not among the `allowed`."""
    origin = headers.get("origin", "").lower()
    if origin and _is_public(origin) and not any(_matches(origin, site) for site in allowed):
        shown = clean(origin, 100)
        text = (
            f"A web page at {shown} may not call LoopGuard without a LoopGuard key. "
            f'To allow it, add this to loopguard.toml: allowed_origins = ["{shown}"]'
        )
        raise Refusal(403, "origin", text)


def _is_public(origin: str) -> bool:
    if origin == "null":  # which any site can send, from a sandboxed frame
        return True
    try:
        parts = urlsplit(origin)
    except ValueError:
        return False
    if parts.scheme not in ("http", "https"):  # a desktop app, an extension or a file
        return False
    host = parts.hostname or ""
    try:
        return ipaddress.ip_address(host).is_global
    except ValueError:
        return "." in host and not f".{host}".rstrip(".").endswith(_LOCAL_DOMAINS)


def _matches(origin: str, site: str) -> bool:
    """A site is written as its origin or as its host, and may have `*` in it."""
    site = site.lower().rstrip("/").removesuffix(":443").replace("[", "[[]")
    return fnmatch.fnmatchcase(origin if "://" in site else origin.rpartition("://")[2], site)

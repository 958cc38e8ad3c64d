"""Signed tokens for links and browsers, so that the admin token is never printed or kept there.

A link's is `EXPIRY.SIGNATURE`. A page's is `EXPIRY.RANDOM.SIGNATURE`, and for a user
`EXPIRY.RANDOM.USER_HASH.SIGNATURE`.
"""

import functools
import hmac
import secrets
import time

from loopguard.store.records import User

_LINK_SECONDS = 3600
_PAGE_SECONDS = 30 * 86400


def for_link(token: str) -> str:
    """For the link that start-up prints. It only signs a browser in: here, and for an hour."""
    return _signed(_link_key(token), str(int(time.time()) + _LINK_SECONDS))


def for_page(token: str, user: User | None = None) -> str:
    """What a browser keeps. Every replica takes it, until the admin token is changed."""
    # The random part lets one browser be signed out without another.
    claim = f"{int(time.time()) + _PAGE_SECONDS}.{secrets.token_hex(8)}"
    return _signed(_page_key(token, user), f"{claim}.{user.hash}" if user else claim)


def claimed_user(given: str) -> str:
    """The hash of the user that a page's token says it is for, or "" for the admin token's."""
    parts = given.split(".")
    return parts[2] if len(parts) == 4 and parts[2].isalnum() else ""


def accepts(token: str, given: str, *, signing_in: bool, user: User | None = None) -> bool:
    """Whether `given` is ours and unexpired: a link's token to sign in, or else a page's.

    A page's token cannot sign in again, or it would never expire.
    """
    key = _link_key(token) if signing_in else _page_key(token, user)
    return expires_at(given) >= time.time() and same(given, _signed(key, given.rpartition(".")[0]))


def expires_at(given: str) -> int:
    """When a link's or a page's token says that it expires, or 0 if it is neither."""
    until = given.partition(".")[0]
    return int(until) if until.isascii() and until.isdigit() and len(until) < 12 else 0


@functools.cache
def _link_key(token: str) -> bytes:
    # Random rather than derived, so that a link in a log is no help in guessing the token.
    # The token only picks the cache's entry.
    return secrets.token_bytes(32)


def _page_key(token: str, user: User | None) -> bytes:
    # A user does not know their salt, so their browser's token is no help in guessing the admin's.
    return f"page {token}{user.salt if user else ''}".encode(errors="replace")


def _signed(key: bytes, claim: str) -> str:
    return f"{claim}.{hmac.digest(key, claim.encode(errors='replace'), 'sha256')[:16].hex()}"


def same(first: str, second: str) -> bool:
    """Compare in constant time."""
    return hmac.compare_digest(first.encode(errors="replace"), second.encode(errors="replace"))

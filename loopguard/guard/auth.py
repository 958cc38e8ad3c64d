"""LoopGuard keys: who is calling, and which credential the provider gets."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from loopguard.config.upstreams import Upstream
from loopguard.guard.interfaces import Headers, HttpRequest
from loopguard.guard.responses import Refusal
from loopguard.guard.sigv4 import signature_in
from loopguard.store import keys
from loopguard.store.ledger import Ledger, LedgerDown
from loopguard.store.records import Caller, Key

# How long a revoked key can go on working. The promise is two seconds.
_FRESH_SECONDS = 1.5
_SLOTS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_KEY_IN_QUERY = re.compile(r"(?:^|(?<=&))key=([^&]*)")
ANONYMOUS = Caller()


class Credentials(NamedTuple):
    ours: str  # a LoopGuard key
    theirs: str  # a provider's key or login

    @property
    def digest(self) -> str:
        return xxh3_64_hexdigest(self.theirs.encode(errors="replace"))


def _token(value: str) -> str:
    signature = signature_in(value)
    return signature.access_key if signature else value.strip().rpartition(" ")[2]


def _holds_ours(header: tuple[str, str]) -> bool:
    return header[0] in _SLOTS and _token(header[1]).startswith(keys.PREFIX)


def credentials(http: HttpRequest) -> Credentials:
    given = [_token(value) for name, value in http.headers if name in _SLOTS]
    if http.query:
        given += _KEY_IN_QUERY.findall(http.query)
    ours = _token(http.named.get("x-loopguard-key", ""))
    theirs = ""
    for token in given:
        if token.startswith(keys.PREFIX):
            ours = ours or token
        else:
            theirs = theirs or token
    return Credentials(ours, theirs)


def for_provider(
    headers: Headers, query: str, given: Credentials, upstream: Upstream, usual_slot: str
) -> tuple[Headers, str]:
    """Put the upstream's key where ours was. Ours never leaves, even with none to swap in."""
    if not given.ours:
        return headers, query
    slots = [header[0] for header in headers if _holds_ours(header)]
    headers = [header for header in headers if not _holds_ours(header)]
    query = "&".join(part for part in query.split("&") if not part.startswith("key=" + keys.PREFIX))
    if upstream.key and (slots or not given.theirs):
        for slot in dict.fromkeys(slots or [usual_slot]):
            headers.append(
                (slot, f"Bearer {upstream.key}" if slot == "authorization" else upstream.key)
            )
    return headers, query


def require_key(caller: Caller, required: bool) -> None:
    if required and not caller.key_id:
        raise Refusal(
            401,
            "key",
            "A LoopGuard key is needed. Send it as the API key, or in x-loopguard-key beside "
            "your own login. An admin makes one with: loopguard keys create --team TEAM",
        )


class Keyring:
    """Checks LoopGuard keys against the ledger, and remembers them for a moment.

    It calls `refresh` for each key that is new to it, so that the key's budget holds at once.
    """

    def __init__(self, ledger: Ledger, refresh: Callable[[], Awaitable[None]]) -> None:
        self._ledger, self._refresh = ledger, refresh
        self._known: dict[str, tuple[float, Key]] = {}  # by hash, with when it was checked
        self._by_id: dict[str, Key] = {}
        self._lookups: dict[str, asyncio.Future[Key | None]] = {}

    async def caller(self, secret: str) -> Caller:
        """Who holds this LoopGuard key. Raises `Refusal` unless it is valid or empty."""
        if not secret:
            return ANONYMOUS
        key = await self._key(keys.digest(secret)) if secret.startswith(keys.PREFIX) else None
        return self._holder(key)

    async def confirm(self, caller: Caller) -> None:
        """Check the key again, for a call that has been waiting."""
        if caller.key_id:
            self._holder(await self._key(self._by_id[caller.key_id].hash))

    def key_of(self, caller: Caller) -> Key | None:
        return self._by_id.get(caller.key_id)

    def _holder(self, key: Key | None) -> Caller:
        status = keys.status(key, time.time()) if key else "not known"
        if key is None or status != "active":
            advice = "An admin makes one with: loopguard keys create --team TEAM"
            raise Refusal(401, "key", f"This LoopGuard key is {status}. {advice}")
        self._by_id[key.id] = key
        return Caller(key.id, key.team, key.name)

    async def _key(self, hashed: str) -> Key | None:
        checked_at, key = self._known.get(hashed, (None, None))
        if checked_at is not None and time.monotonic() - checked_at < _FRESH_SECONDS:
            return key
        lookup = self._lookups.get(hashed)
        if lookup is None:
            lookup = asyncio.ensure_future(self._look_up(hashed))
            lookup.add_done_callback(lambda _: self._lookups.pop(hashed, None))
            self._lookups[hashed] = lookup
        try:
            key = await asyncio.shield(lookup)
        except LedgerDown as error:
            if key is None:
                raise Refusal(503, "database", f"{error}. The key cannot be checked.") from None
            return key
        if key is not None:  # so made-up keys cannot crowd out the real ones
            self._known[hashed] = (time.monotonic(), key)
        else:
            self._known.pop(hashed, None)
        return key

    async def _look_up(self, hashed: str) -> Key | None:
        key = await self._ledger.run(lambda work: keys.find(work.connection, hashed))
        if key is not None and key.id not in self._by_id:
            await self._refresh()
        return key

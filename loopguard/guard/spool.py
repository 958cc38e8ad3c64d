"""Keeps in a file the settlements that the database could not take before we had to exit."""

import asyncio
import logging
from pathlib import Path

import msgspec
import platformdirs
from xxhash import xxh3_64_hexdigest

from loopguard.guard.services import Services
from loopguard.store.accounting import Settlement

log = logging.getLogger("loopguard")


def write(services: Services, unsettled: list[Settlement]) -> None:
    path, count = _folder(services) / f"{services.replica}.calls", len(unsettled)
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")  # a replica that is starting must not read half
        draft.write_bytes(msgspec.msgpack.encode(unsettled))
        draft.replace(path)
    except OSError as error:
        why = error.strerror
        log.error("%d calls could not be entered (%s). Their holds will be charged.", count, why)
    else:
        log.warning("%d calls wait in %s, and are entered at the next start.", count, path)


async def settle(services: Services) -> None:
    """Enter what any earlier process has left for this database."""

    async def enter(settlement: Settlement) -> None:
        periods = services.periods_of(settlement.caller, settlement.call.started_at)
        await services.settle(settlement, periods)

    for path in sorted(_folder(services).glob("*.calls")):
        try:
            spooled = msgspec.msgpack.decode(path.read_bytes(), type=list[Settlement])
            await asyncio.gather(*map(enter, spooled))
            if not services.ledger.down:
                path.unlink()
        except FileNotFoundError:
            pass  # another replica has entered them
        except (OSError, msgspec.MsgspecError) as error:
            log.error("The calls in %s could not be entered: %s", path, error)


def _folder(services: Services) -> Path:
    database = xxh3_64_hexdigest(services.database.label.encode(errors="replace"))
    return platformdirs.user_state_path("loopguard") / "unsettled" / database

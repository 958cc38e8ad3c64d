"""Request bodies share one allowance of memory: they wait their turn, and never for ever."""

import asyncio
import gzip
import random

import pytest

from loopguard.guard import allowance, uploads
from loopguard.guard.allowance import MIB, MemoryAllowance
from loopguard.guard.interfaces import HttpRequest
from loopguard.guard.responses import Refusal
from loopguard.guard.uploads import Upload
from loopguard.wire.routes import RouteKind

LIMIT = 96 * MIB
PIECE = bytes(MIB // 4)


class Client:
    """Sends its pieces, and then ends the body or stalls."""

    def __init__(self, pieces, stalls=False, pause=0):
        self.pieces, self.stalls, self.pause, self.sent = list(pieces), stalls, pause, 0

    @property
    def finished(self):
        return not (self.pieces or self.stalls)

    async def read(self):
        await asyncio.sleep(self.pause if self.pieces else 3600)
        self.sent += len(self.pieces[0])
        return self.pieces.pop(0)


def upload(memory, client, length=None, timeout=30, **headers):
    headers = {"content-length": str(length)} if length else headers
    http = HttpRequest("POST", "/", "", list(headers.items()), b"", source=client)
    return Upload(http, memory, timeout)


def run(test):
    asyncio.run(asyncio.wait_for(test(MemoryAllowance(LIMIT)), 60))


@pytest.mark.parametrize("kind", ["sized", "chunked", "compressed"])
def test_many_large_bodies_all_pass_and_few_are_held_at_once(kind):
    packed, waits = gzip.compress(bytes(12 * MIB), 1), random.Random(19)
    held, totals = {}, []

    async def call(memory):
        if kind == "compressed":
            client = Client([packed])
            body = upload(memory, client, **{"content-encoding": "gzip"})
        else:
            client = Client([PIECE] * 48)
            body = upload(memory, client, 12 * MIB if kind == "sized" else None)
        await body.receive(RouteKind.MODEL)
        held[client] = len(await body.decompressed())
        totals.append(sum(held.values()))
        await asyncio.sleep(waits.random() / 20)
        assert held.pop(client) == 12 * MIB
        body.release()

    async def test(memory):
        await asyncio.gather(*(call(memory) for _ in range(40)))
        await asyncio.wait_for(memory.reserve("nothing is left over", LIMIT * 3 // 4), 5)

    run(test)
    assert len(totals) == 40 and 12 * MIB < max(totals) <= LIMIT


def test_an_ordinary_body_passes_large_ones_that_wait():
    async def test(memory):
        await memory.reserve("in flight", 64 * MIB)
        large = Client([PIECE] * 80)
        waiting = asyncio.create_task(upload(memory, large, 20 * MIB).receive(RouteKind.MODEL))
        await upload(memory, Client([PIECE] * 4), MIB).receive(RouteKind.MODEL)
        ordinary = upload(memory, Client([gzip.compress(PIECE)]), **{"content-encoding": "gzip"})
        await ordinary.receive(RouteKind.MODEL)
        assert await ordinary.decompressed() == PIECE
        assert not waiting.done() and large.sent == len(PIECE)
        memory.shrink("in flight", 0)
        await waiting

    run(test)


def test_stalled_uploads_do_not_keep_what_they_have_only_promised(monkeypatch):
    monkeypatch.setattr(uploads, "_RESERVED_SECONDS", 0.01)

    async def test(memory):
        stalled = [upload(memory, Client([PIECE], stalls=True), 60 * MIB) for _ in range(5)]
        tasks = [asyncio.create_task(each.receive(RouteKind.MODEL)) for each in stalled]
        await asyncio.sleep(0)
        await upload(memory, Client([PIECE] * 160), 40 * MIB).receive(RouteKind.MODEL)
        assert not any(task.done() for task in tasks)

    run(test)


def test_a_trickle_runs_out_of_time_but_a_slow_line_does_not():
    async def test(memory):
        with pytest.raises(Refusal, match="upload_timeout"):
            await upload(memory, Client([b" "] * 999, pause=0.01), 999, 0.2).receive_rest()
        await upload(memory, Client([PIECE[:2000]] * 30, pause=0.05), 60_000, 1).receive_rest()

    run(test)


def test_a_wait_for_memory_ends_in_a_retryable_refusal(monkeypatch):
    monkeypatch.setattr(allowance, "_WAIT_SECONDS", 0.01)

    async def test(memory):
        await memory.reserve("paused", 64 * MIB)
        with pytest.raises(Refusal, match="request_memory_mib") as refused:
            await memory.reserve("next", 64 * MIB)
        assert refused.value.status == 503

    run(test)

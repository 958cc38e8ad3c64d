"""Request bodies share one allowance of memory: they wait their turn, and never for ever."""

import asyncio
import gzip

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


# A chunked body waits with its first 2 MiB in memory, so 40 of them would leave room for only one.
@pytest.mark.parametrize(("kind", "count"), [("sized", 40), ("chunked", 20), ("compressed", 40)])
def test_many_large_bodies_all_pass_and_few_are_held_at_once(kind, count):
    packed = gzip.compress(bytes(12 * MIB), 1)
    held, totals = {}, []
    several_are_held = asyncio.Event()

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
        if len(held) == 3:
            several_are_held.set()
        await several_are_held.wait()  # for ever, if bodies pass only one by one
        await asyncio.sleep(0)
        assert held.pop(client) == 12 * MIB
        body.release()

    async def test(memory):
        await asyncio.gather(*(call(memory) for _ in range(count)))
        await memory.reserve("nothing is left over", LIMIT * 3 // 4)

    run(test)
    assert len(totals) == count and max(totals) <= LIMIT


def test_a_body_that_fits_again_lets_the_next_go_over_the_limit():
    async def test(memory):
        await memory.reserve("in flight", 68 * MIB)
        await memory.reserve("first", MIB)
        await memory.reserve("second", MIB)
        await memory.reserve("first", 64 * MIB)
        memory.shrink("first", 12 * MIB)
        second = asyncio.create_task(memory.reserve("second", 64 * MIB))
        await asyncio.sleep(0)
        assert not second.done()
        memory.shrink("in flight", 50 * MIB)
        await second

    run(test)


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
        await upload(memory, Client([PIECE[:2000]] * 80, pause=0.05), 160_000, 3.5).receive_rest()

    run(test)


def test_a_wait_for_memory_ends_in_a_retryable_refusal(monkeypatch):
    monkeypatch.setattr(allowance, "_WAIT_SECONDS", 0.01)

    async def test(memory):
        await memory.reserve("paused", 64 * MIB)
        with pytest.raises(Refusal, match="request_memory_mib") as refused:
            await memory.reserve("next", 64 * MIB)
        assert refused.value.status == 503

    run(test)

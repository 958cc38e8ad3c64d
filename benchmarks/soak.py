"""100,000 short sessions, a third streamed or aborted, then 1,000 streams open at once.

    python -m benchmarks.soak

It fails if a hold is left, or if the ledger and the provider's bill differ by more than the
calls that are marked as estimates.
"""

import argparse
import asyncio
import contextlib
import resource

import aiohttp
import sqlalchemy as sa
import uvloop

from benchmarks.rig import processes
from benchmarks.rig.agents import Agent, Endpoint, Work, http_client
from loopguard.store import tables
from loopguard.store.database import Database

PLAIN = Work("plain", 0, 2)
STREAMED = Work("streamed", 0, 2, chunks=5)
ABORTED = Work("aborted, but its usage still comes", 0, 2, chunks=5, chunk_seconds=0.01)
# Outlasts the second for which LoopGuard listens on after a hang-up.
LOST = Work("aborted before its usage", 0, 2, chunks=4, chunk_seconds=1)
# Outlasts its first hold, which has to grow.
LONG = Work("long", 0, 2, chunks=30, chunk_seconds=0.5)
WORKERS = 48


async def _session(number: int, url: str, http: aiohttp.ClientSession) -> None:
    if number % 6 > 1:
        agent = Agent(PLAIN, Endpoint(url))
        for _ in range(1 + (number % 6 == 2)):
            await agent.call(http)
    elif number % 6:
        await Agent(STREAMED, Endpoint(url)).call(http)
    else:
        work, account = (LOST, "slow") if number % 60 == 0 else (ABORTED, "")
        async with Agent(work, Endpoint(url), {"x-account": account}).request(http) as reply:
            await reply.content.readany()
            reply.close()


async def soak(proxy: processes.Running, sessions: int) -> None:
    numbers = iter(range(sessions))

    async def worker() -> None:
        for number in numbers:
            await _session(number, proxy.url, http)
            if (number + 1) % (sessions // 10) == 0:
                print(f"{number + 1:7,} sessions: {proxy.megabytes():.0f} MB", flush=True)

    async with http_client() as http:
        await asyncio.gather(*(worker() for _ in range(WORKERS)))


async def many_streams(proxy: processes.Running, count: int) -> None:
    async with http_client() as http, contextlib.AsyncExitStack() as stack:
        requests = (Agent(LONG, Endpoint(proxy.url)).request(http) for _ in range(count))
        replies = await asyncio.gather(*map(stack.enter_async_context, requests))
        still_open = sum(reply.status == 200 and not reply.content.is_eof() for reply in replies)
        print(f"{still_open:,} streams open at once: {proxy.megabytes():.0f} MB")
        bodies = await asyncio.gather(*(reply.read() for reply in replies))
    assert still_open == count and all(body.endswith(b"[DONE]\n\n") for body in bodies)


async def reconcile(proxy: processes.Running, provider: processes.Running) -> None:
    await asyncio.sleep(5)
    async with http_client() as http, http.get(provider.url + "/bill") as reply:
        bills = await reply.json()
    call = tables.calls.c
    with Database(str(proxy.folder / "ledger.db")).read() as connection:
        by_state = sa.select(call.state, sa.func.count(), sa.func.sum(call.usd)).group_by(
            call.state
        )
        found = {state: (calls, usd) for state, calls, usd in connection.execute(by_state)}
        held, spent = connection.execute(
            sa.select(*map(sa.func.sum, tables.periods.c["held_usd", "usd"]))
        ).one()
    (exact_calls, exact), (estimates, estimated) = (
        found["settled"],
        found.get("provisional", (0, 0)),
    )
    slow = bills.get("slow", 0)
    print(
        f"Exact: {exact_calls:,} calls, ${exact / 1e9:.6f} against a bill of ${bills[''] / 1e9:.6f}"
    )
    print(
        f"Estimated: {estimates:,} calls, ${estimated / 1e9:.2f} "
        f"against a bill of ${slow / 1e9:.2f}"
    )
    print(f"Holds left: {found.get('held', (0,))[0]}, ${held / 1e9}")
    assert "held" not in found and held == 0 and spent == exact + estimated
    assert exact == bills[""] and estimated >= slow


async def main(sessions: int, streams: int) -> None:
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    with processes.provider() as provider, processes.loopguard(provider.url) as proxy:
        await soak(proxy, sessions)
        await many_streams(proxy, streams)
        await reconcile(proxy, provider)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=100_000)
    parser.add_argument("--streams", type=int, default=1_000)
    uvloop.run(main(**vars(parser.parse_args())))

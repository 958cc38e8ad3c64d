"""Time, memory and the pause in another agent's stream, for extreme requests and replies.

    python -m benchmarks.limits [WORD ...]

Each case gets a fresh `loopguard serve`. Words pick cases by name. Linux only.
"""

import asyncio
import contextlib
import gzip
import json
import re
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import brotli
import zstandard
from aiohttp import web

from benchmarks.rig import processes
from benchmarks.rig.provider import MODEL

MIB = 2**20
MAX_SECONDS, MAX_MEGABYTES = 2, 400
TICK_SECONDS = 0.005
PATH = "/v1/chat/completions"
USAGE = b'"usage":{"prompt_tokens":7,"completion_tokens":5}'
HELLO = b'{"role":"user","content":"Hello"}'


def request(messages: bytes = HELLO, more: bytes = b"0", stream: bool = False) -> bytes:
    head = json.dumps({"model": MODEL, "max_tokens": 100, "stream": stream})[:-1].encode()
    return b'%b,"tools":[{"type":"function"}],"messages":[%b],"more":%b}' % (head, messages, more)


def listed(item: bytes, count: int) -> bytes:
    return (item + b",") * (count - 1) + item


def numbered(item: bytes, count: int) -> bytes:
    return b",".join(item % number for number in range(count))


def step(result: bytes = b"ok", arguments: bytes = b"{}", calls: int = 1) -> bytes:
    call = b'{"id":"c%d","function":{"name":"bash","arguments":"' + arguments + b'"}}'
    return b'%b,{"role":"assistant","tool_calls":[%b]},%b' % (
        HELLO,
        numbered(call, calls),
        b'{"role":"tool","tool_call_id":"c0","content":"%b"}' % result,
    )


def bomb(encoding: str, gibibytes: int, before: bytes = b"", after: bytes = b"") -> bytes:
    if encoding == "br":
        packer = brotli.Compressor(quality=2, lgwin=24)
        pieces = [before, *[b"a" * MIB] * (1024 * gibibytes), after]
        return b"".join([*map(packer.process, pieces), packer.finish()])
    pack = gzip.compress if encoding == "gzip" else zstandard.compress
    return pack(before) + pack(b"a" * 16 * MIB) * (64 * gibibytes) + pack(after)


@dataclass
class Case:
    name: str
    status: int
    body: Callable[[], bytes] = request
    encoding: str = ""
    chunked: bool = False
    reply: Callable[[], Iterable[bytes]] = lambda: [b"{%b}" % USAGE]
    reply_headers: tuple[tuple[str, str], ...] = (("content-type", "application/json"),)
    path: str = PATH
    at_once: int = 1  # requests
    reply_seconds: float = 0
    keyless: bool = False  # it never finishes its upload to a server that wants keys
    max_megabytes: int | None = None


def nineteen_megabytes(start: str = "") -> bytes:
    return request(step(start.encode() + TEXT * (19_000_000 // len(TEXT))))


TEXT = b'def grep(path): return [line for line in open(path) if \\"x\\" in line]\\n'
OPENING, CLOSING = b'{"choices":[{"message":{"content":"', b'"}}],%b}' % USAGE
CASES = [
    Case(
        "18 keyless uploads of 60 MiB",
        401,
        lambda: request(more=b'"%b"' % (b"a" * 60 * MIB)),
        at_once=18,
        keyless=True,
        max_megabytes=150,
    ),
    *(
        Case(
            f"25 requests of 19 MB{name}",
            200,
            body,
            encoding,
            chunked,
            at_once=25,
            reply_seconds=2,
            max_megabytes=600,
        )
        for name, body, encoding, chunked in (
            ("", nineteen_megabytes, "", False),
            (", chunked", nineteen_megabytes, "", True),
            # One such character makes Python take four bytes for each of the others.
            (", with an emoji", lambda: nineteen_megabytes("\N{ROCKET}"), "", False),
            (", zstd", lambda: zstandard.compress(nineteen_megabytes()), "zstd", False),
        )
    ),
    Case("a file of 1 GiB", 200, lambda: bytes(1024 * MIB), path="/v1/files", max_megabytes=150),
    Case("65 MiB", 413, lambda: request(more=b'"%b"' % (b"a" * 65 * MIB))),
    Case("65 MiB, chunked", 413, lambda: request(more=b'"%b"' % (b"a" * 65 * MIB)), chunked=True),
    *(
        Case(f"{name} of 4 GiB", 413, lambda name=name: bomb(name, 4), name)
        for name in ("gzip", "br", "zstd")
    ),
    Case("gzip in gzip, of 4 GiB", 413, lambda: gzip.compress(bomb("gzip", 4)), "gzip, gzip"),
    Case("3 million empty gzip members", 400, lambda: gzip.compress(b"") * 3_000_000, "gzip"),
    Case("nested 300 deep", 400, lambda: request(more=b"[" * 300 + b"]" * 300)),
    Case("nested 2 million deep", 400, lambda: request(more=b"[" * 2 * MIB + b"]" * 2 * MIB)),
    Case("20 million empty messages", 413, lambda: request(listed(b"{}", 20_000_000))),
    Case("2 million tiny messages", 413, lambda: request(listed(b"0", 2_000_000))),
    Case("30 million numbers", 413, lambda: request(more=b"[%b]" % listed(b"0", 30_000_000))),
    Case("60 MiB of escapes, cut short", 400, lambda: request(more=b'"' + b"\\\\" * 30 * MIB)),
    Case("a 60 MiB tool result", 200, lambda: request(step(TEXT * (60 * MIB // len(TEXT))))),
    Case(
        "60 MiB of tool arguments",
        200,
        lambda: request(step(arguments=b'{\\"a\\":[%b]}' % listed(b"[]", 20_000_000))),
    ),
    Case("50,000 calls in one reply", 200, lambda: request(step(calls=50_000))),
    Case(
        "100,000 messages",
        200,
        lambda: request(numbered(b'{"role":"user","content":"Line %d"}', 100_000)),
    ),
    Case("100,000 messages in 600 KB", 200, lambda: request(numbered(b"%d", 100_000))),
    Case("1.2 million lists", 200, lambda: request(more=b"[%b]" % listed(b"[]", 1_200_000))),
    Case("a reply of 1 GiB", 200, reply=lambda: [OPENING, *[b"a" * MIB] * 1024, CLOSING]),
    Case(
        "one event of 1 GiB",
        200,
        lambda: request(stream=True),
        reply=lambda: [b"data: " + OPENING, *[b"a" * MIB] * 1024, CLOSING + b"\n\n"],
        reply_headers=(("content-type", "text/event-stream"),),
    ),
    Case(
        "a zstd reply of 1 GiB",
        200,
        reply=lambda: [bomb("zstd", 1, OPENING, CLOSING)],
        reply_headers=(("content-type", "application/json"), ("content-encoding", "zstd")),
    ),
]


@contextlib.asynccontextmanager
async def provider(case: Case) -> AsyncIterator[str]:
    chunks = list(case.reply())

    async def answer(incoming: web.BaseRequest) -> web.StreamResponse:
        while await incoming.content.readany():
            pass
        if incoming.path != PATH:
            return web.Response()
        ticks = "x-ticks" in incoming.headers
        headers = {"content-type": "text/event-stream"} if ticks else dict(case.reply_headers)
        reply = web.StreamResponse(headers=headers)
        with contextlib.suppress(ConnectionError):
            await asyncio.sleep(0 if ticks else case.reply_seconds)
            await reply.prepare(incoming)
            while ticks:
                await reply.write(b": tick\n\n")
                await asyncio.sleep(TICK_SECONDS)
            for chunk in chunks:
                await reply.write(chunk)
        return reply

    server = web.Server(answer, auto_decompress=False, handler_cancellation=True)
    runner = web.ServerRunner(server, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def listen(reply: aiohttp.ClientResponse, pauses: list[float]) -> None:
    last = time.perf_counter()
    while await reply.content.readany():
        pauses.append(time.perf_counter() - last)
        last += pauses[-1]


async def in_pieces(body: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(body), MIB):
        yield body[start : start + MIB]
        await asyncio.sleep(0)  # the other agent's stream comes from this loop too


async def post(case: Case, body: bytes, number: int, url: str, http: aiohttp.ClientSession) -> int:
    headers = {"x-loopguard-session": f"case{number}"}
    headers |= {} if case.chunked else {"content-length": str(len(body))}
    headers |= {"content-encoding": case.encoding} if case.encoding else {}
    async with http.post(url + case.path, data=in_pieces(body), headers=headers) as reply:
        while await reply.content.readany():
            pass
    return reply.status


async def never_finish(body: bytes, url: str, stack: contextlib.AsyncExitStack) -> int:
    """Send all of a body but its last byte, whatever the answer, and leave the connection open."""
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
    stack.callback(writer.close)
    writer.write(f"POST {PATH} HTTP/1.1\r\ncontent-length: {len(body) + 1}\r\n\r\n".encode())
    async for piece in in_pieces(body):
        writer.write(piece)
        await writer.drain()
    return int((await reader.readline()).split()[1])


async def measure(case: Case, body: bytes, proxy: processes.Running) -> bool:
    pauses, ticks = list[float](), {"x-ticks": "1"}
    admin = {"authorization": f"Bearer {processes.ADMIN_TOKEN}"}
    async with (
        aiohttp.ClientSession(auto_decompress=False) as http,
        contextlib.AsyncExitStack() as stack,
    ):
        if case.keyless:
            team = {"team": "bench", "name": "bench"}
            async with http.post(proxy.admin_url + "/api/keys", json=team, headers=admin) as made:
                ticks["x-loopguard-key"] = (await made.json())["key"]
        other = http.post(proxy.url + PATH, data=request(stream=True), headers=ticks)
        listening = asyncio.create_task(listen(await stack.enter_async_context(other), pauses))
        began, cpu = time.perf_counter(), proxy.cpu_seconds()
        calls: list[Awaitable[int]] = [
            never_finish(body, proxy.url, stack)
            if case.keyless
            else post(case, body, number, proxy.url, http)
            for number in range(case.at_once)
        ]
        statuses = set(await asyncio.gather(*calls))
        seconds, cpu = time.perf_counter() - began, proxy.cpu_seconds() - cpu
        await asyncio.sleep(0.1)
        still_ticking = listening.cancel()
        async with http.get(proxy.admin_url + "/api/sessions/case0", headers=admin) as session:
            metered = case.path != PATH or (await session.json()).get("output_tokens") == 5
    status = Path(f"/proc/{proxy.process.pid}/status").read_text()
    megabytes = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6
    if case.max_megabytes:
        within = megabytes <= case.max_megabytes
    else:
        within = case.status == 200 or (seconds <= MAX_SECONDS and megabytes <= MAX_MEGABYTES)
    good = statuses == {case.status} and within and still_ticking and (metered or case.status > 200)
    figures = f"{seconds:.2f} | {cpu:.2f} | {megabytes:.0f} | {max(pauses) * 1000:.0f}"
    seen = ", ".join(map(str, sorted(statuses)))
    print(f"| {case.name} | {seen} | {figures} |{'' if good else ' FAILED'}", flush=True)
    return good


async def run(case: Case) -> bool:
    body = case.body()
    async with provider(case) as upstream:
        with contextlib.ExitStack() as stack:
            # In a thread, since start-up is probed through the provider, which this loop serves.
            server = processes.loopguard(upstream, *["--require-key"] * case.keyless)
            proxy = await asyncio.to_thread(stack.enter_context, server)
            return await measure(case, body, proxy)


def main(words: list[str]) -> int:
    print("| case | status | seconds | CPU seconds | peak MB | longest pause, ms |")
    print("|---|---|---|---|---|---|")
    chosen = [case for case in CASES if not words or any(word in case.name for word in words)]
    failed = [case for case in chosen if not asyncio.run(run(case))]
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

import asyncio
import contextlib
import socket

import pytest

from loopguard.runner import session


def test_a_server_that_never_answers_is_said_to_have_timed_out(monkeypatch):
    monkeypatch.setattr(session, "_ANSWER_SECONDS", 0.1)

    async def read(port):
        own = session.SessionClient(f"http://127.0.0.1:{port}", "run", key="")
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(own.close)
            await own.read()

    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(session.GuardUnreachable, match="cannot be reached: timed out"),
    ):
        asyncio.run(read(silent.getsockname()[1]))

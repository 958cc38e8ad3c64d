"""Asks a provider's free counting route how many tokens a request or a text has."""

import asyncio
import contextlib

from loopguard.guard.flow import Flow
from loopguard.guard.interfaces import UpstreamError, read_and_close
from loopguard.wire.apis.base import Api, ConversationApi
from loopguard.wire.body import Body, encode, loads

_TIMEOUT_SECONDS = 5
_MAX_REPLY_BYTES = 2**16


async def of_request(flow: Flow, api: Api, body: Body) -> int:
    """Return the count, or 0 if there is none to be had. `body` is changed."""
    if path := api.count_request(body, flow.path):
        with contextlib.suppress(UpstreamError, TimeoutError):
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                response = await flow.send(body, path)
                data = await read_and_close(response, _MAX_REPLY_BYTES)
                return api.counted(loads(data)) if response.status == 200 else 0
    return 0


async def of_text(flow: Flow, api: Api, model: str, text: str) -> int:
    if not (isinstance(api, ConversationApi) and api.can_question):
        return 0
    _, question = api.question(model, ".", text, 1)
    return await of_request(flow, api, Body.parse(encode(question)))

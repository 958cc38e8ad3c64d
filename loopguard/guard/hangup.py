"""What becomes of a paid call when its agent hangs up."""

import asyncio
import time

from loopguard.guard.settlement import OpenCall

# How long the usage is waited for before the call is charged as an estimate.
_STREAM_GRACE_SECONDS = 1
_PLAIN_GRACE_SECONDS = 5
# How long the reply is still read after that, for usage to replace the estimate.
_MAX_LISTENING_SECONDS = 900


class HangupWatch:
    """Makes `timeout` expire once there is no more reason to listen to the provider.

    A stream is closed soon, which stops its bill. Any other call is billed in full whatever we do,
    so it is read to its end, and its usage replaces the estimate.
    """

    def __init__(self, open_call: OpenCall, timeout: asyncio.Timeout) -> None:
        self._open, self._timeout = open_call, timeout
        self._listening: asyncio.Task[None] | None = None
        open_call.flow.client.when_gone(self._hung_up)

    def close(self) -> None:
        self._open.flow.client.when_gone(None)
        if self._listening is not None:
            self._listening.cancel()

    def _hung_up(self) -> None:
        self._listening = self._listening or asyncio.create_task(self._listen())

    async def _listen(self) -> None:
        call, host = self._open.admission.call, self._open.flow.upstream.host_info
        if call.request is not None and call.request.options.stream and not host.writes_after_close:
            await asyncio.sleep(_STREAM_GRACE_SECONDS)
        elif call.request is not None:
            await asyncio.sleep(_PLAIN_GRACE_SECONDS)
            # A local model costs nothing, and a close frees it for other work.
            if self._open.hold.usd and not self._open.settled:
                await self._open.charge_for_now()
                deadline = time.monotonic() + _MAX_LISTENING_SECONDS
                while time.monotonic() < deadline and not self._open.services.draining:
                    await asyncio.sleep(1)
        if self._timeout.when() is None:
            self._timeout.reschedule(0)

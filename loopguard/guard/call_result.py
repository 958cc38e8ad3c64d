"""What became of a paid call. Each stage fills in its part, for the `CallFinished` event."""

import time
from collections.abc import Mapping

import msgspec

from loopguard.wire.response import ResponseSummary


class CallResult(msgspec.Struct):
    began: float  # on the monotonic clock
    status: int = 0
    waited: float = 0  # seconds, for room under a cap
    paused: float = 0  # seconds, for a person or a token count
    decided: float = 0  # when admission ended
    first_chunk: float | None = None
    latency: float | None = None
    usd: int = 0
    headers: Mapping[str, str] = {}
    error: bytes = b""
    broke_off: bool = False
    denied: bool = False
    summary: ResponseSummary | None = None

    @property
    def overhead(self) -> float:
        return (self.decided or time.monotonic()) - self.began - self.waited - self.paused

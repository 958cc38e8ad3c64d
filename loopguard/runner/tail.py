"""The end of what a command printed."""

import contextlib
import os
import threading

from loopguard.runner.process import Sink


class Tail:
    """Keeps the end of a stream, however long the stream is."""

    def __init__(self, most: int) -> None:
        self._most, self._kept, self._cut = most, b"", False
        self._lock = threading.Lock()

    def write(self, data: bytes) -> None:
        with self._lock:
            self._cut |= len(self._kept) + len(data) > self._most
            self._kept = (self._kept + data)[-self._most :]

    def copying_to(self, descriptor: int) -> Sink:
        def write(data: bytes) -> None:
            self.write(data)
            with contextlib.suppress(OSError):
                while data:
                    data = data[os.write(descriptor, data) :]

        return write

    def text(self) -> str:
        return ("[...]" if self._cut else "") + self._kept.decode(errors="replace").strip("\n")

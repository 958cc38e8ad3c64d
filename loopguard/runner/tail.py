"""The end of what a command printed."""

import contextlib
import os
import re
import threading

from loopguard.runner.process import OutputHandler


class Tail:
    """Keeps the end of a stream, however long the stream is."""

    def __init__(self, limit: int) -> None:
        self._limit, self._kept, self._cut = limit, b"", False
        self._lock = threading.Lock()

    def write(self, data: bytes) -> None:
        with self._lock:
            self._cut |= len(self._kept) + len(data) > self._limit
            self._kept = (self._kept + data)[-self._limit :]

    def copying_to(self, descriptor: int) -> OutputHandler:
        def write(data: bytes) -> None:
            self.write(data)
            with contextlib.suppress(OSError):
                while data:
                    data = data[os.write(descriptor, data) :]

        return write

    def text(self) -> str:
        text = self._kept.decode(errors="replace").strip("\n")
        # The word that was cut goes too: the end of a secret could not be recognised and masked.
        return "[...]" + re.sub(r"^\S{1,256}(?=\s|$)", "", text) if self._cut else text

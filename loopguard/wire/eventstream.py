"""AWS's binary event stream, in which Bedrock streams.

A frame is its own length and its headers' length, a CRC32 of those two, the headers, a payload,
and a CRC32 of it all. Checking the last one is left to the client, which gets the same bytes.
"""

import binascii
import re
import struct
from collections.abc import Iterator
from zlib import crc32

from loopguard.wire.body import Json, encode, loads, obj, string
from loopguard.wire.framing import Framing, cut_at

_PRELUDE = struct.Struct(">III")
_OVERHEAD = _PRELUDE.size + 4
_STRING = 7
# The sizes of header values by their type. Those of the other two types carry their length.
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


def _ends(data: bytes) -> Iterator[int]:
    """Yield the end of each complete frame. Invalid bytes count as one, so that they pass on."""
    at = 0
    while len(data) - at >= _PRELUDE.size:
        size, _, check = _PRELUDE.unpack_from(data, at)
        at = at + size if size >= _OVERHEAD and check == crc32(data[at : at + 8]) else len(data)
        if at <= len(data):
            yield at


def _unpack(frame: bytes) -> tuple[dict[str, str], bytes]:
    """Return a frame's text headers and its payload, both empty if it is cut or damaged."""
    if len(frame) < _OVERHEAD:
        return {}, b""
    size, headers_size, _ = _PRELUDE.unpack_from(frame)
    at, end, headers = _PRELUDE.size, _PRELUDE.size + headers_size, {}
    if size != len(frame) or end > size - 4:
        return {}, b""
    while at < end and (kind_at := at + 1 + frame[at]) < end:
        name, kind, at = frame[at + 1 : kind_at], frame[kind_at], kind_at + 1
        if kind in _FIXED_SIZES:
            at += _FIXED_SIZES[kind]
            continue
        start, at = at + 2, at + 2 + int.from_bytes(frame[at : at + 2])
        if kind == _STRING:
            headers[name.decode("latin-1")] = frame[start:at].decode("latin-1")
    return headers, frame[end:-4]


def _pack(headers: dict[str, str], payload: bytes) -> bytes:
    head = b"".join(
        struct.pack(
            f">B{len(name)}sBH{len(value)}s",
            *(len(name), name.encode("latin-1"), _STRING, len(value), value.encode("latin-1")),
        )
        for name, value in headers.items()
    )
    sizes = struct.pack(">II", _OVERHEAD + len(head) + len(payload), len(head))
    frame = sizes + crc32(sizes).to_bytes(4) + head + payload
    return frame + crc32(frame).to_bytes(4)


def _event(name: str, value: Json) -> bytes:
    headers = {":event-type": name, ":content-type": "application/json", ":message-type": "event"}
    return _pack(headers, encode(value))


def _from_base64(data: str | bytes) -> bytes:
    try:
        return binascii.a2b_base64(data)
    except ValueError:
        return b""


class EventStream(Framing):
    """An event is `{its name: its payload}`, as the AWS SDKs show it.

    Any other frame, such as an exception, is `{":headers": ..., ":payload": ...}`, from which it
    can be written again when it was held back with the end of a stream.
    """

    content_type = "application/vnd.amazon.eventstream"
    delimited = False

    def whole(self, data: bytes) -> int:
        return max(_ends(data), default=0)

    def split(self, data: bytes) -> list[bytes]:
        return cut_at(data, _ends(data))

    def payload(self, frame: bytes) -> bytes:
        headers, payload = _unpack(frame)
        if not headers:
            return b""
        readable = headers.get(":message-type") == "event" and payload.startswith(b"{")
        if readable and (event := self._unwrap(headers.get(":event-type", ""), payload)):
            return event
        return encode({":headers": headers, ":payload": payload.decode("latin-1")})

    def frame(self, event: Json) -> bytes:
        if ":headers" in event:
            return _pack(event[":headers"], event[":payload"].encode("latin-1"))
        return self._wrap(event)

    def _unwrap(self, name: str, payload: bytes) -> bytes:
        return b"{%b:%b}" % (encode(name), payload)

    def _wrap(self, event: Json) -> bytes:
        return b"".join(_event(name, value) for name, value in event.items())


class ChunkStream(EventStream):
    """InvokeModel's stream, whose events each hold one of the model's own, in base64."""

    _BYTES = re.compile(rb'"bytes"\s*:\s*"([^"]*)"')

    def searchable(self, frames: bytes) -> bytes:
        return b"\n".join(map(_from_base64, self._BYTES.findall(frames)))

    def _unwrap(self, name: str, payload: bytes) -> bytes:
        return _from_base64(string(obj(loads(payload)).get("bytes")))

    def _wrap(self, event: Json) -> bytes:
        return _event("chunk", {"bytes": encode(event)})  # bytes are written in base64


EVENT_STREAM = EventStream()
CHUNK_STREAM = ChunkStream()

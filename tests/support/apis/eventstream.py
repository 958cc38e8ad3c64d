"""AWS's binary event stream: written here, and read by botocore, which checks every CRC."""

import json
import struct
from zlib import crc32

from botocore.eventstream import EventStreamBuffer

CONTENT_TYPE = "application/vnd.amazon.eventstream"


def frame(name, data, kind="event"):
    """`kind` may also be "exception"."""
    headers = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    head = b""
    for key, value in headers.items():
        head += bytes([len(key)]) + key.encode() + b"\x07" + len(value).to_bytes(2) + value.encode()
    payload = json.dumps({**data, "p": "abcdefg"}).encode()  # Bedrock pads every event
    prelude = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    message = prelude + crc32(prelude).to_bytes(4) + head + payload
    return message + crc32(message).to_bytes(4)


def frames(stream):
    """The (name, JSON payload) of each frame."""
    buffer = EventStreamBuffer()
    buffer.add_data(stream)
    return [
        (each.headers[f":{each.headers[':message-type']}-type"], json.loads(each.payload))
        for each in buffer
    ]

"""Content encodings, undone in bounded pieces so that a small body cannot fill the memory."""

import zlib
from collections.abc import Callable, Iterator

import brotli
import zstandard

from loopguard.wire.body import BadRequest

MAX_REQUEST_BYTES = 64 * 2**20
PIECE = 2**20
_SLICE = 2**14
_ZSTD_SLICE = 512
_MAX_PIECES = MAX_REQUEST_BYTES // _ZSTD_SLICE + 1000
_GZIP_OR_ZLIB, _RAW_DEFLATE = 32 + zlib.MAX_WBITS, -zlib.MAX_WBITS

Decoder = Callable[[bytes], Iterator[bytes]]


class CodingError(Exception):
    """The encoding is unknown, or the bytes are not in it."""


class TooLarge(BadRequest):
    def __init__(self) -> None:
        super().__init__("The request is larger than the limit of 64 MiB, uncompressed.", 413)


def _zlib() -> Decoder:
    state: zlib._Decompress | None = None

    def decode(data: bytes) -> Iterator[bytes]:
        # zlib copies all the input that it has not reached, for each piece and each member.
        for start in range(0, len(data), _SLICE):
            yield from decode_slice(data[start : start + _SLICE])

    def decode_slice(data: bytes) -> Iterator[bytes]:
        nonlocal state
        while data:
            if state is None or state.eof:  # gzip members may follow one another
                # "deflate" is sent both with and without its zlib header.
                wrapped = data[0] == 0x1F or data[0] & 0x0F == 8
                state = zlib.decompressobj(_GZIP_OR_ZLIB if wrapped else _RAW_DEFLATE)
            piece = state.decompress(data, PIECE)
            yield piece
            while len(piece) == PIECE and not state.eof:
                piece = state.decompress(state.unconsumed_tail, PIECE)
                yield piece
            data = state.unused_data if state.eof else b""

    return decode


def _brotli() -> Decoder:
    state = brotli.Decompressor()

    def decode(data: bytes) -> Iterator[bytes]:
        yield state.process(data, output_buffer_limit=PIECE)
        while not state.is_finished() and (piece := state.process(b"", output_buffer_limit=PIECE)):
            yield piece

    return decode


def _zstd() -> Decoder:
    state = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)

    def decode(data: bytes) -> Iterator[bytes]:
        # This decoder has no output limit, but 512 bytes expand to 16 MiB at most.
        for start in range(0, len(data), _ZSTD_SLICE):
            whole = state.decompress(data[start : start + _ZSTD_SLICE])
            yield from (whole[at : at + PIECE] for at in range(0, len(whole) or 1, PIECE))

    return decode


_DECODERS = {"gzip": _zlib, "x-gzip": _zlib, "deflate": _zlib, "br": _brotli, "zstd": _zstd}


def _layers(content_encoding: str) -> list[str]:
    """The encodings, outermost first."""
    names = content_encoding.lower().replace(",", " ").split()
    names = [name for name in reversed(names) if name != "identity"]
    if len(names) > 2 or any(name not in _DECODERS for name in names):
        raise CodingError(f"{content_encoding[:40]!r} is not gzip, deflate, br or zstd")
    return names


def decoder(content_encoding: str) -> Decoder | None:
    """A decoder for one body, or None if it is not encoded."""
    names = _layers(content_encoding)
    if not names:
        return None
    first, *rest = (_DECODERS[name]() for name in names)

    def decode(data: bytes) -> Iterator[bytes]:
        try:
            for piece in first(data):
                yield from rest[0](piece) if rest and piece else (piece,)
        except (zlib.error, brotli.error, zstandard.ZstdError) as error:
            raise CodingError(f"it is not valid {content_encoding}: {error}") from None

    return decode


def decode_request(data: bytes, content_encoding: str, limit: int = MAX_REQUEST_BYTES) -> bytes:
    """Decompress a request. Raises `BadRequest`, or `TooLarge` beyond `limit` bytes."""
    try:
        layers = _layers(content_encoding)
    except CodingError as error:
        raise BadRequest(f"The request's content-encoding is unknown: {error}.", 415) from None
    # One at a time, so that the limit also holds for what lies between two.
    for layer in layers:
        data = _within_limit(data, layer, limit)
    return data


def _within_limit(data: bytes, layer: str, limit: int) -> bytes:
    decode = decoder(layer)
    assert decode is not None
    pieces, size = [], 0
    try:
        for number, piece in enumerate(decode(data)):
            size += len(piece)
            if size > limit:
                raise TooLarge
            if number > _MAX_PIECES:  # such as millions of empty members, which take minutes
                raise CodingError("it is made of too many parts")
            pieces.append(piece)
    except CodingError as error:
        raise BadRequest(f"The request cannot be decompressed: {error}.") from None
    return b"".join(pieces)

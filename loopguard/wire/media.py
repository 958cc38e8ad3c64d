"""Measures the pictures, PDFs and sound in a request. Providers bill them by size, not by bytes.

The libraries that read them are slow to import and seldom needed, so each is imported on first use.
"""

import binascii
import logging
import math
from io import BytesIO
from typing import Literal, NamedTuple

Kind = Literal["image", "pdf", "audio", "video", "text", "other"]

# A JPEG states its size after its metadata, which can take a few hundred kilobytes.
_HEADER_CHARACTERS = 400_000
# Tagged MP3, Ogg, FLAC, AIFF and AMR; then the frame headers of bare MP3 and AAC.
_AUDIO_MARKS = (b"ID3", b"OggS", b"fLaC", b"FORM", b"#!AMR")
_AUDIO_FRAMES = (b"\xff\xfb", b"\xff\xfa", b"\xff\xf3", b"\xff\xf2", b"\xff\xe3", b"\xff\xf1")
_WEBM_MARK = b"\x1a\x45\xdf\xa3"


class Attachment(NamedTuple):
    """A file as a request gives it."""

    source: str  # base64, a data URL or plain text; empty if the provider fetches it
    image: bool
    detail: str = ""  # OpenAI's `detail`, or Gemini's `mediaResolution`


class Media(NamedTuple):
    """The measurements of a file. Zero means unknown."""

    kind: Kind
    size: int  # the bytes that it takes up in the request
    width: int = 0
    height: int = 0
    detail: str = ""
    pages: int = 0
    seconds: int = 0


def measure(attachment: Attachment) -> Media:
    """Measure a file by its content, whatever type the request claims. Never raises."""
    source = attachment.source
    start = source.find(",", 0, 200) + 1 if source.startswith("data:") else 0
    if attachment.image:
        width, height = _picture_size(_decode(source[start : start + _HEADER_CHARACTERS]))
        return Media("image", len(source), width, height, attachment.detail)
    measured = measure_file(_decode(source[start:]))
    return measured._replace(size=len(source), detail=attachment.detail)


def measure_file(data: bytes) -> Media:
    """Measure a file that is not base64, such as an upload. Never raises."""
    head = data[:1024]
    if b"%PDF-" in head:
        return Media("pdf", len(data), pages=_page_count(data))
    marked = head.startswith(_AUDIO_MARKS + _AUDIO_FRAMES)
    if marked or head[8:12] == b"WAVE" or head[4:11] == b"ftypM4A":
        return Media("audio", len(data), seconds=_seconds(data))
    if head[4:8] == b"ftyp" or head.startswith(_WEBM_MARK):
        return Media("video", len(data), seconds=_seconds(data))
    width, height = _picture_size(data)
    if width:
        return Media("image", len(data), width, height)
    return Media("other" if b"\0" in head else "text", len(data))


def _decode(text: str) -> bytes:
    """Base64 in either alphabet, cut anywhere. Empty if the text is not base64."""
    text = text.replace("-", "+").replace("_", "/").replace("\n", "").replace("\r", "").rstrip("=")
    if len(text) % 4 == 1:
        text = text[:-1]
    try:
        return binascii.a2b_base64(text + "=" * (-len(text) % 4), strict_mode=True)
    except ValueError:
        return b""


def _picture_size(data: bytes) -> tuple[int, int]:
    import imagesize  # type: ignore[import-untyped]

    width, height = imagesize.get(BytesIO(data))  # -1 for what it cannot read
    return (int(width), int(height)) if width >= 1 and height >= 1 else (0, 0)


def _page_count(data: bytes) -> int:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # its warnings quote the file
    try:
        return len(pypdf.PdfReader(BytesIO(data)).pages)
    except Exception:  # a damaged file can raise nearly anything
        return 0


def _seconds(data: bytes) -> int:
    from tinytag import TinyTag

    try:
        return math.ceil(TinyTag.get(file_obj=BytesIO(data), tags=False).duration or 0)
    except Exception:  # a damaged file can raise nearly anything
        return 0

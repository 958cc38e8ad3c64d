"""OpenAI's routes that make pictures and transcribe sound. Both can take a multipart form."""

import math
import re

from loopguard.text import decode
from loopguard.wire.apis import openai
from loopguard.wire.apis.base import Options, RouteKind, RouteRule
from loopguard.wire.body import Body, Json, TooMany, count, obj, objects, raw, string
from loopguard.wire.media import Attachment, Media, measure, measure_file
from loopguard.wire.response import ResponseSummary, Usage

_MAX_PARTS = 1_000
_BOUNDARY = re.compile(rb"\s{0,8}(--[^\r\n]{1,70})\r?\n")
_HEADERS_END = re.compile(rb"\r?\n\r?\n")
_FIELD_NAME = re.compile(rb'(?i)[;\s]name="?([^";\r\n]*)')


class _Form(Body):
    """A multipart form: its text fields, and the measurements of its files. It is never edited."""

    __slots__ = ("uploads",)

    def __init__(self, data: bytes, boundary: bytes) -> None:
        super().__init__({})
        self.uploads: list[Media] = []
        parts = data.split(boundary, _MAX_PARTS + 2)[1:]
        if len(parts) > _MAX_PARTS + 1:
            raise TooMany(_MAX_PARTS, "form fields")
        for part in parts:
            head, *rest = _HEADERS_END.split(part, maxsplit=1)
            content = rest[0] if rest else b""
            name = _FIELD_NAME.search(head)
            if b"filename" in head.lower():
                self.uploads.append(measure_file(content))
            elif name:
                self.fields[decode(name[1], "replace")] = raw(decode(content, "replace").strip())


class _MediaApi(openai.OpenAi):
    generates = True
    default_model = ""

    def parse(self, data: bytes) -> Body:
        boundary = _BOUNDARY.match(data)
        return _Form(data, boundary[1]) if boundary else Body.parse(data)

    def options(self, body: Body, path: str) -> Options:
        sources = (string(image.get("image_url")) for image in objects(body.get("images")))
        inline = (measure(Attachment(s if s.startswith("data:") else "", True)) for s in sources)
        return Options(
            model=openai.model_of(body, path) or self.default_model,
            stream=body.get("stream") in (True, "true", "True"),
            choices=max(count(body.get("n")), 1),
            uploads=tuple(body.uploads if isinstance(body, _Form) else inline),
        )


class Images(_MediaApi):
    name = "openai-images"
    default_model = openai.IMAGE_MODEL

    def read(self, reply: Json, summary: ResponseSummary) -> None:
        super().read(reply, summary)
        if summary.usage is None and (made := len(objects(reply.get("data")))):
            summary.usage, summary.final = Usage(images=made), True
        elif summary.usage and not obj(reply.get("usage")).get("output_tokens_details"):
            summary.usage.output_image = summary.usage.output
        summary.fees = openai.svg_fees([reply])


class Transcription(_MediaApi):
    name = "openai-transcription"

    def read(self, reply: Json, summary: ResponseSummary) -> None:
        super().read(reply, summary)
        seconds = obj(reply.get("usage")).get("seconds", reply.get("duration"))
        if summary.usage is None and isinstance(seconds, int | float) and 0 <= seconds < 1e9:
            summary.usage, summary.final = Usage(audio_seconds=math.ceil(seconds)), True


IMAGES = Images()
TRANSCRIPTION = Transcription()
ROUTES = (
    RouteRule(r"/images/(generations|edits|variations)$", RouteKind.MODEL, IMAGES),
    RouteRule(r"/audio/(transcriptions|translations)$", RouteKind.MODEL, TRANSCRIPTION),
)

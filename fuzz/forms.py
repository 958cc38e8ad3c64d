"""Any multipart form is read or refused by name, and an undamaged one gives its model and file."""

from fuzz.choices import Choices
from loopguard.wire.apis.openai_media import IMAGES, TRANSCRIPTION
from loopguard.wire.body import BadRequest
from loopguard.wire.parser import RequestParser

_PART = b'--a-long-boundary\r\nContent-Disposition: form-data; name="%b"%b\r\n\r\n%b\r\n'
_STARTS = [b"", b"\x89PNG\r\n\x1a\n", b"RIFF\0\0\0\0WAVEfmt ", b"\r\n\r\n", b'name="model"']


def check(data: bytes) -> None:
    choices = Choices(data)
    api, content = choices.pick([IMAGES, TRANSCRIPTION]), choices.pick(_STARTS) + choices.take(40)
    parts = [_PART % (b"model", b"", b"m"), _PART % (b"file", b'; filename="f"', content)]
    form = b"".join(parts[:: choices.pick([1, -1])]) + b"--a-long-boundary--\r\n"
    sent = choices.damaged(choices.damaged(form))
    try:
        options = RequestParser().read(api, "/", sent).options
    except BadRequest:
        assert sent != form
        return
    assert sent != form or (options.model, len(options.uploads)) == ("m", 1)

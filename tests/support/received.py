"""A request as the scripted provider got it."""

import json
from dataclasses import dataclass, field
from functools import cached_property

from .apis import CHAT, GEMINI, MESSAGES, RESPONSES
from .codecs import decompress
from .script import Usage

MODEL_ROUTES = {
    "/chat/completions": CHAT,
    "/responses": RESPONSES,
    "/messages": MESSAGES,
    ":generateContent": GEMINI,
    ":streamGenerateContent": GEMINI,
}


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from strings(each)


@dataclass
class Received:
    method: str
    target: str  # path and query, still percent-encoded
    headers: dict  # case-insensitive
    raw: bytes = field(repr=False)
    stored: list = field(default_factory=list, repr=False)  # behind previous_response_id
    status: int | None = None
    sent: bytes = field(default=b"", repr=False)  # the body of the reply
    usage: Usage | None = None  # what it was billed

    @property
    def path(self):
        return self.target.partition("?")[0]

    @cached_property
    def json(self):
        return json.loads(decompress(self.raw, self.headers.get("content-encoding")))

    @property
    def api(self):
        """None unless this is a model call."""
        matches = (api for end, api in MODEL_ROUTES.items() if self.path.endswith(end))
        return next(matches, None) if self.method == "POST" else None

    @property
    def model(self):
        return self.json.get("model") or self.path.rpartition("/")[2].partition(":")[0]

    @property
    def stream(self):
        return bool(self.json.get("stream")) or self.path.endswith(":streamGenerateContent")

    @property
    def items(self):
        """The whole conversation that the model sees."""
        return self.stored + self.api.items(self.json)

    @property
    def limit(self):
        return self.api.limit(self.json)

    @property
    def tools_off(self):
        return self.api.tools_off(self.json)

    @property
    def may_call_tools(self):
        return bool(self.json.get("tools")) and not self.tools_off

    @property
    def notes(self):
        return [
            text for text in strings([self.stored, self.json]) if text.startswith("[LoopGuard]")
        ]

    def extends(self, earlier):
        """Whether this repeats all that the model saw in `earlier`, unchanged."""
        same_start = self.api.preamble(self.json) == self.api.preamble(earlier.json)
        return same_start and self.items[: len(earlier.items)] == earlier.items

"""A request as the scripted provider got it."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import unquote

from .apis import BY_ROUTE, CHATGPT, RESPONSES
from .codecs import decompress
from .script import Usage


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
    stored: list = field(default_factory=list, repr=False)  # the history that the provider holds
    inherited: dict = field(default_factory=dict, repr=False)  # its thread's tools and system
    status: int | None = None
    sent: bytes = field(default=b"", repr=False)  # the body of the reply
    usage: Usage | None = None  # what it has been billed so far
    finished: bool = False  # the provider has stopped working on it
    closed_early: bool = False  # the caller hung up before the reply ended

    @property
    def path(self):
        return self.target.partition("?")[0]

    @cached_property
    def json(self):
        return json.loads(decompress(self.raw, self.headers.get("content-encoding")))

    @property
    def body(self):
        """The JSON, with what it inherits from its thread."""
        return self.inherited | self.json

    @cached_property
    def api(self):
        """None unless this is a model call."""
        matches = (api for api in BY_ROUTE if api.match(unquote(self.path)))
        api = next(matches, None) if self.method == "POST" else None
        return CHATGPT if api is RESPONSES and "chatgpt-account-id" in self.headers else api

    @property
    def model(self):
        in_path = self.api.match(unquote(self.path)).groups() if self.api else ()
        return in_path[0] if in_path else self.json.get("model") or ""

    @property
    def stream(self):
        return self.api.is_stream(self) if self.api else bool(self.json.get("stream"))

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
        return bool(self.api.tools(self.body)) and not self.tools_off

    @property
    def notes(self):
        return [
            text for text in strings([self.stored, self.json]) if text.startswith("[LoopGuard]")
        ]

    def extends(self, earlier):
        """Whether this repeats all that the model saw in `earlier`, unchanged."""
        same_start = self.api.preamble(self.body) == self.api.preamble(earlier.body)
        return same_start and self.items[: len(earlier.items)] == earlier.items

"""Streams of every API, and the official SDKs as their readers, with no socket between them."""

import base64
import functools
import json
from typing import NamedTuple

import anthropic
import httpx
import httpx2
import openai
from google import genai
from google.genai import types

from fuzz.samples import EXCHANGES
from loopguard.wire import routes
from loopguard.wire.apis.base import Api
from loopguard.wire.framing import Framing
from loopguard.wire.meter import Meter
from loopguard.wire.rewriter import StreamRewriter
from tests.support.corpus import recorded

STREAMED = [exchange for exchange in EXCHANGES if exchange.agent.stream]


class Stream(NamedTuple):
    id: str
    api: Api
    framing: Framing
    frames: list[bytes]


def name(exchange):
    return f"{exchange.agent.api}-{len(exchange.said.calls)}"


def made_of(api, events, framing=None):
    framing = framing or api.framing
    data = framing.join(events, first=True) + framing.terminator
    return Stream(api.name, api, framing, framing.split(data))


def recorded_streams():
    for row in recorded():
        if row["stream"] and row["status"] == 200 and row["method"] == "POST":
            body = json.dumps(row["request"]).encode()
            api = routes.classify("POST", row["path"].partition("?")[0], body).api
            data = (
                base64.b64decode(row["body_b64"]) if row.get("body_b64") else row["body"].encode()
            )
            if api is not None and api.can_end_early:
                yield Stream(row["id"], api, api.framing, api.framing.split(data))


def output(api, framing, pieces):
    """All the output that a meter reports, decoded, by kind."""
    meter, found = Meter(api, framing, tracks_output=True), {}
    for piece in pieces:
        meter.feed(piece)
        for kind, escaped in meter.take_output():
            whole_object = escaped.startswith(b'{"')
            text = escaped.decode() if whole_object else json.loads(b'"%b"' % escaped)
            found[kind] = found.get(kind, "") + text
    return found


def cut(api, framing, frames, text, hold_from=None):
    """What the agent gets if the stream is ended after these frames."""
    rewriter, sent = StreamRewriter(api, framing, model="test-model"), b""
    for at, frame in enumerate(frames):
        if at == hold_from:
            rewriter.hold_tool_calls()
        sent += rewriter.feed(frame)
    return sent + rewriter.end_early(text)


class Sdks:
    """Each method reads `data` with that API's stream accumulator."""

    def __init__(self):
        self.data = b""
        self.openai = openai.OpenAI(api_key="k", http_client=self._client(httpx2))
        self.anthropic = anthropic.Anthropic(api_key="k", http_client=self._client(httpx2))
        options = types.HttpOptions(httpx_client=self._client(httpx))
        self.google = genai.Client(api_key="k", vertexai=False, http_options=options)

    def _client(self, http):
        def answer(request):
            return http.Response(
                200, content=self.data, headers={"content-type": "text/event-stream"}
            )

        return http.Client(transport=http.MockTransport(answer))

    def read(self, api, data):
        """The text, and the arguments of the calls that an agent would go on to run."""
        self.data = data
        return getattr(self, api.name.replace("-", "_"))()

    def openai_chat(self):
        with self.openai.chat.completions.stream(model="m", messages=[]) as stream:
            choice = stream.until_done().current_completion_snapshot.choices[0]
        calls = choice.message.tool_calls if choice.finish_reason != "length" else []
        return choice.message.content or "", [call.function.arguments for call in calls or []]

    def openai_responses(self):
        with self.openai.responses.stream(model="m", input=[]) as stream:
            reply = stream.get_final_response()
        calls = [item.arguments for item in reply.output if item.type == "function_call"]
        return reply.output_text, calls

    def message(self):
        with self.anthropic.beta.messages.stream(model="m", messages=[], max_tokens=9) as stream:
            return stream.get_final_message()

    def anthropic_messages(self):
        reply = self.message()
        blocks = reply.content if reply.stop_reason == "tool_use" else []
        text = "".join(block.text for block in reply.content if block.type == "text")
        return text, [json.dumps(block.input) for block in blocks if block.type == "tool_use"]

    def gemini(self):
        chunks = list(self.google.models.generate_content_stream(model="m", contents="Hi"))
        assert chunks[-1].candidates[0].finish_reason
        parts = [part for chunk in chunks for part in chunk.parts or []]
        calls = [json.dumps(part.function_call.args) for part in parts if part.function_call]
        return "".join(part.text or "" for part in parts if not part.thought), calls


sdks = functools.cache(Sdks)
READ_BY_SDK = ("openai-chat", "openai-responses", "anthropic-messages", "gemini")

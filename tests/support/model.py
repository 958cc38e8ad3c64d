"""The scripted provider's logic: it checks a request, counts its tokens and picks the reply."""

import base64
import json
import re
from collections import deque
from dataclasses import dataclass, replace

from . import other_routes, pacing, validation
from .apis import CHAT, MESSAGES, RESPONSES, Invalid
from .apis.base import REASONING, require
from .codecs import COMPRESS
from .histories import Histories
from .script import Gate, Raw, Reply, Usage, as_json, new_id

OUTPUT_TOKENS = 20
# A PDF, PNG, JPEG, GIF or WebP file in base64, known by its first bytes.
INLINE_FILE = re.compile(r'[",]((?:JVBERi|iVBORw|/9j/|R0lGOD|UklGR)[\w+/]*=*)"')


@dataclass
class Refusal:
    applies: object  # a function of the request
    status: int
    message: str


class Model:
    def __init__(self):
        self.queue = deque()
        self.behaviour = lambda request: Reply("Hello there.")
        self.refusals = []
        self.check_types = True  # refuse a request that the official SDK's types do not allow
        self.extra_fields = set()  # top-level fields to accept although those types lack them
        self.context_window = None  # refuse a prompt and limit that pass it together, as vLLM does
        self.greedy = False  # use every output token allowed
        self.caching = False  # bill a prefix seen before as a cache read
        self.usual_output = OUTPUT_TOKENS
        self.max_output = 64_000
        self.bytes_per_token = 4
        self.media_tokens = 1500  # for each picture, and each page of a PDF
        self.tokens_per_second = None  # with a rate, a stream is billed as it is written
        self.output_bytes_per_token = 4  # in replies that have a rate or a set length
        self.writes_on = False  # a paced stream is billed in full even if the caller hangs up
        self.histories = Histories()
        self.background = {}  # finished background responses, by id
        self.forgotten = Gate()  # opens when the provider is reset
        self._cached = set()

    def answer(self, request):
        scripted = self.queue[0] if self.queue else None
        if isinstance(scripted, Raw):
            return self.queue.popleft()
        try:
            return self._generate(request) if request.api else other_routes.answer(self, request)
        except Invalid as invalid:
            error = (request.api or CHAT).error(invalid.status, f"provider: {invalid}")
            if invalid.details:
                error["error"]["details"] = invalid.details
            return as_json(error, invalid.status)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            return as_json((request.api or CHAT).error(400, f"provider: {error!r}"), 400)

    def check_type(self, name, body):
        if name and self.check_types:
            validation.check(name, {k: v for k, v in body.items() if k not in self.extra_fields})

    def _check(self, request):
        api = request.api
        for refusal in self.refusals:
            require(not refusal.applies(request), refusal.message, refusal.status)
        self.check_type(api.request_type, request.json)
        self.histories.recall(request)
        api.check(request.body, request.items)
        api.check_request(request)
        if window := self.context_window:
            prompt, limit = self.input_tokens(api, request.body, request.items), request.limit or 1
            require(
                prompt + limit <= window,
                f"This model's maximum context length is {window} tokens. However, you requested "
                f"{prompt + limit} tokens ({prompt} in the messages, {limit} in the completion).",
            )

    def _generate(self, request):
        api = request.api
        self._check(request)
        reply = self.queue.popleft() if self.queue else self.behaviour
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, Raw):
            return reply
        calls = [replace(call, id=call.id or new_id("call_")) for call in reply.calls]
        reply, output = self._size(replace(reply, calls=calls), request)
        reply = replace(reply, model=reply.model or request.model)
        usage = reply.usage or replace(
            self._bill_input(request), output=output, reasoning=reply.reasoning_tokens
        )
        if reply.status != 200:
            page = b"<html><body>The gateway gave up waiting.</body></html>"
            chunks = _interrupt([page], reply)
            return Raw(list(chunks), reply.status, "text/html", usage=usage)
        whole = api.response(reply, usage if reply.report_usage else None, request)
        self.histories.store(request, whole)
        if api is RESPONSES and request.json.get("background") and not request.stream:
            self.background[whole["id"]] = whole
            whole = {**whole, "status": "queued", "output": [], "usage": None}
        return self._deliver(request, reply, whole, usage)

    def _size(self, reply, request):
        """The reply as the limit allows it, and its output tokens."""
        api, rate = request.api, self.tokens_per_second
        allowed = min(api.honoured_limit(request) or self.max_output, self.max_output)
        if not (rate or reply.tokens or reply.reasoning_tokens):
            output = allowed if self.greedy else min(allowed, self.usual_output)
            return reply, output * request.json.get("n", 1)
        size, budget = self.output_bytes_per_token, api.thinking_budget(request.json)
        if self.greedy and not reply.tokens:
            reply = replace(reply, tokens=allowed - min(reply.reasoning_tokens, budget or allowed))
        reply = replace(reply, piece_size=reply.piece_size or pacing.tokens_per_chunk(rate) * size)
        return pacing.fit(reply, allowed, budget, size)

    def _deliver(self, request, reply, whole, usage):
        api, rate, cut = request.api, self.tokens_per_second, reply.cut_after is not None
        if request.stream and rate:
            chunks = api.stream(whole, reply, request)
            chunks = pacing.paced(chunks, usage, rate, self.output_bytes_per_token, api.ping)
            if self.writes_on:
                chunks = (chunk for chunk in chunks if not isinstance(chunk, Usage))
            else:
                usage = replace(usage, output=0, reasoning=0)
            return Raw(_interrupt(chunks, reply), 200, api.stream_type, cut=cut, usage=usage)

        if request.stream:
            chunks = [c for c in api.stream(whole, reply, request) if c is not REASONING]
        else:
            chunks = [json.dumps(whole).encode()]
            reply = replace(reply, delay=reply.delay + (usage.output / rate if rate else 0))
        headers = {}
        if reply.encoding:
            packed = COMPRESS[reply.encoding](b"".join(chunks))
            chunks = [packed[: len(packed) // 2], packed[len(packed) // 2 :]]
            headers["content-encoding"] = reply.encoding
        chunks = chunks[: reply.cut_after]
        if reply.gate:
            chunks.insert(reply.gate_after, reply.gate)
        if reply.delay:
            chunks.insert(0, reply.delay)
        kind = api.stream_type if request.stream else "application/json"
        return Raw(chunks, 200, kind, headers, cut=cut, usage=usage)

    def tokens(self, *values):
        """Count text by its bytes, and inline pictures and PDFs by the page."""
        total = 0
        for value in filter(None, values):
            text = json.dumps(value, separators=(",", ":"))
            files = INLINE_FILE.findall(text)
            total += (len(text) - sum(map(len, files))) // self.bytes_per_token
            total += sum(map(_pages, files)) * self.media_tokens
        return total

    def input_tokens(self, api, body, items):
        return self.tokens(*api.preamble(body), *items)

    def _bill_input(self, request):
        api, body, items = request.api, request.body, request.items
        total = self.input_tokens(api, body, items)
        if not self.caching:
            return Usage(total)
        # As at Anthropic, new thinking or tool settings lose the cache of the messages.
        preamble, settings = api.preamble(body), [body.get("thinking"), body.get("tool_choice")]
        pieces = [(preamble, self.tokens(*preamble)), (settings, 0)]
        key, read = 0, 0
        for piece, tokens in pieces + [(item, self.tokens(item)) for item in items]:
            key = hash((key, json.dumps(piece, sort_keys=True)))
            read += tokens if key in self._cached else 0
            self._cached.add(key)
        if api is MESSAGES and b'"cache_control"' in request.raw:
            return Usage(cache_read=read, cache_write=total - read)
        return Usage(total - read, cache_read=read)


def _pages(file):
    if not file.startswith("JVBERi"):
        return 1
    pdf = base64.b64decode(file[: len(file) // 4 * 4])
    return len(re.findall(rb"/Type\s*/Page\b", pdf)) or 1


def _interrupt(chunks, reply):
    """Add the reply's delay, gate and cut to chunks that are made as they are sent."""
    sent, gate = 0, reply.gate
    if reply.delay:
        yield reply.delay
    for chunk in chunks:
        if gate and sent == reply.gate_after:
            yield gate
            gate = None
        if sent == reply.cut_after:
            return
        sent += isinstance(chunk, bytes) and chunk != b""
        yield chunk

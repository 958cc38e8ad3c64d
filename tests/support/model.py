"""The scripted provider's mind: it checks a request, counts its tokens and picks the reply."""

import json
from collections import deque
from dataclasses import replace

from .apis import CHAT, MESSAGES, RESPONSES, Invalid
from .apis.base import require
from .codecs import COMPRESS
from .script import Raw, Reply, Usage, new_id

OUTPUT_TOKENS = 20


def as_json(data, status=200, usage=None):
    return Raw(json.dumps(data).encode(), status, usage=usage)


class Model:
    def __init__(self):
        self.queue = deque()
        self.behaviour = lambda request: Reply("Hello there.")
        self.greedy = False  # use every output token allowed
        self.caching = False  # bill a prefix seen before as a cache read
        self.usual_output = OUTPUT_TOKENS
        self.max_output = 64_000
        self.bytes_per_token = 4
        self._cached = set()
        self._histories = {}
        self._background = {}

    def answer(self, request):
        scripted = self.queue[0] if self.queue else None
        if isinstance(scripted, Raw):
            return self.queue.popleft()
        try:
            return self._generate(request) if request.api else self._other_route(request)
        except (Invalid, ValueError, KeyError, TypeError, AttributeError) as error:
            return as_json((request.api or CHAT).error(400, f"provider: {error!r}"), 400)

    def _generate(self, request):
        api, body = request.api, request.json
        if previous := body.get("previous_response_id"):
            require(previous in self._histories, "previous response not found")
            request.stored = self._histories[previous]
        api.check(body, request.items)
        reply = self.queue.popleft() if self.queue else self.behaviour
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, Raw):
            return reply
        calls = [replace(call, id=call.id or new_id("call_")) for call in reply.calls]
        reply = replace(reply, calls=calls, model=reply.model or request.model)
        usage = reply.usage or self._count(request)
        whole, chunks = api.render(reply, usage if reply.report_usage else None, request)
        if api is RESPONSES:
            self._histories[whole["id"]] = request.items + whole["output"]
            if body.get("background"):
                self._background[whole["id"]] = whole
                whole = {**whole, "status": "queued", "output": [], "usage": None}
        return self._deliver(reply, chunks if request.stream else None, whole, usage)

    def _deliver(self, reply, stream, whole, usage):
        chunks = stream or [json.dumps(whole).encode()]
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
        kind = "text/event-stream" if stream else "application/json"
        return Raw(chunks, 200, kind, headers, cut=reply.cut_after is not None, usage=usage)

    def _tokens(self, *values):
        sizes = (len(json.dumps(value, separators=(",", ":"))) for value in values if value)
        return sum(size // self.bytes_per_token for size in sizes)

    def _count(self, request):
        api, body = request.api, request.json
        allowed = min(request.limit or self.max_output, self.max_output)
        output = (allowed if self.greedy else min(allowed, self.usual_output)) * body.get("n", 1)
        preamble, items = api.preamble(body), request.items
        total = self._tokens(*preamble, *items)
        if not self.caching:
            return Usage(total, output)
        # As at Anthropic, new thinking or tool settings lose the cache of the messages.
        settings = [body.get("thinking"), body.get("tool_choice")]
        pieces = [(preamble, self._tokens(*preamble)), (settings, 0)]
        key, read = 0, 0
        for piece, tokens in pieces + [(item, self._tokens(item)) for item in items]:
            key = hash((key, json.dumps(piece, sort_keys=True)))
            read += tokens if key in self._cached else 0
            self._cached.add(key)
        if api is MESSAGES and b'"cache_control"' in request.raw:
            return Usage(0, output, cache_read=read, cache_write=total - read)
        return Usage(total - read, output, cache_read=read)

    def _other_route(self, request):
        path = request.path
        if path.endswith(("/count_tokens", "/input_tokens", ":countTokens")):
            body = request.json.get("generateContentRequest", request.json)
            fields = ("tools", "system", "instructions", "systemInstruction")
            history = body.get("messages") or body.get("input") or body["contents"]
            tokens = self._tokens(history, *map(body.get, fields))
            return as_json({"totalTokens" if ":" in path else "input_tokens": tokens})
        if path.endswith("/embeddings"):
            tokens = self._tokens(request.json["input"])
            data = [{"object": "embedding", "index": 0, "embedding": [0.25, 0.5]}]
            counts = {"prompt_tokens": tokens, "total_tokens": tokens}
            reply = {"object": "list", "model": request.model, "data": data, "usage": counts}
            return as_json(reply, usage=Usage(tokens))
        if path.endswith("/responses/compact"):
            usage = Usage(self._tokens(request.json["input"]), OUTPUT_TOKENS)
            counts = {"input_tokens": usage.input, "output_tokens": usage.output}
            output = [{"type": "compaction", "encrypted_content": new_id()}]
            reply = {"id": new_id("resp_"), "object": "response.compaction", "output": output}
            return as_json({**reply, "usage": counts}, usage=usage)
        if finished := self._background.get(path.rpartition("/responses/")[2]):
            return as_json(finished)
        if path.endswith("/models"):
            return as_json({"object": "list", "data": []})
        return as_json(CHAT.error(404, "provider: no such route"), 404)

"""A request of any API is refused by name, or can be read, bounded and edited into JSON."""

import json

from fuzz.choices import Choices
from fuzz.samples import REQUESTS
from loopguard.spend.bound import bound
from loopguard.wire import clients, notes, routes
from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.body import BadRequest
from loopguard.wire.parser import RequestParser
from loopguard.wire.response import ToolCall

READER = RequestParser()


def check(data: bytes) -> None:
    choices = Choices(data)
    path, sample = choices.pick(REQUESTS)
    sent = choices.json(sample)
    api = routes.classify("POST", path, sent).api
    if api is None:
        routes.named_model(sent)
        return
    try:
        request = READER.read(api, path, sent)
    except BadRequest:
        return
    assert _read(request.body.encode()) == _read(sent)
    clients.identify({"x-claude-code-session-id": "one"}, request)
    # Media is held by its size in pixels, and a deferred tool only once it is loaded.
    uncounted = request.has_media or request.options.uploads or request.offer.deferred_bytes
    assert bound(request, None, None, 1000).max_input >= (0 if uncounted else len(sent))
    request.thread_items(), request.root(), request.tail(), request.prompt(100)

    body, counted = request.body.copy(), request.body.copy()
    notes.insert(request, body, [])
    if anchor := notes.anchor_at_end(request):
        placed = notes.place(request, [notes.Note(anchor, "loop", "[LoopGuard] Stop.")] * 2, "")
        assert len(placed) == 2
        notes.insert(request, body, placed)
    if api.limitable:
        api.set_limit(body, 2000, "")
    if isinstance(api, ConversationApi):
        if request.options.thinking:
            api.set_thinking(body, 1024)
        if api.can_disable_tools:
            api.disable_tools(body)
        if request.stateful:
            api.answer_calls(body, [ToolCall("id", "bash", "{}", "function_call")], "Denied.")
        api.build_reply("Stopped.", "id", request.body, path)
    api.enforce_limit(body, "deepseek")
    api.ask_usage(body, "")
    api.count_request(counted, path)
    _read(body.encode()), _read(counted.encode())


def _read(data: bytes) -> object:
    return json.loads(data.decode("utf-8-sig", "surrogateescape"))

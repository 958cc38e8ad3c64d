"""Requests and replies as plain values, read and edited with no proxy."""

import json

from loopguard.wire import notes, routes
from loopguard.wire.meter import Meter
from loopguard.wire.parser import RequestParser

NOTE = "[LoopGuard] You are repeating yourself."
USER = {"role": "user", "content": "Hi."}


def read(path, body, headers=None):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    route = routes.classify("POST", path, data, headers or {})
    return RequestParser().read(route.api, route.path, data)


def edited(request, edit, *arguments):
    """The body as the provider gets it after one of the API's edits."""
    body = request.body.copy()
    getattr(request.api, edit)(body, *arguments)
    return json.loads(body.encode())


def noted(request, *texts):
    """The body as the provider gets it with these notes, or None if it has no place for one."""
    anchor, body = notes.anchor_at_end(request), request.body.copy()
    if texts and anchor is None:
        return None
    written = [notes.Note(anchor, "loop", text) for text in texts]
    notes.insert(request, body, notes.place(request, written, ""))
    return json.loads(body.encode())


def metered(api, reply, **options):
    """The summary of a plain reply, or of a list of events."""
    streamed = isinstance(reply, list)
    meter = Meter(api, api.framing if streamed else None, **options)
    for chunk in map(api.framing.frame, reply) if streamed else [json.dumps(reply).encode()]:
        meter.feed(chunk)
    return meter.close()

"""What the APIs have in common."""

import json
import re

from ..codecs import events

TOOL = "bash"
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
KEY = "made-up-key"


REASONING = object()  # marks the place in a stream where hidden reasoning takes its time


class Invalid(Exception):
    """A request that a real provider would refuse. `details` go into the error object."""

    def __init__(self, message, status=400, **details):
        super().__init__(message)
        self.status, self.details = status, details


def require(condition, message, status=400, **details):
    if not condition:
        raise Invalid(message, status, **details)


def join_turns(messages, role, key):
    """Consecutive messages of `role` as one, which is how providers read them."""
    joined = []
    for message in messages:
        if joined and message.get("role") == joined[-1].get("role") == role:
            message = {**message, key: joined.pop()[key] + message[key]}
        joined.append(message)
    return joined


class Output(bytes):
    """A chunk of a stream that carries `size` characters of the model's output."""

    def __new__(cls, chunk, text):
        self = super().__new__(cls, chunk)
        self.size = len(text)
        return self


class Api:
    """One API, from both ends.

    For the agent: `path`, `headers`, `request`, `user`, `assistant`, `results` and `read`.
    For the provider: `preamble`, `items`, `limit`, `tools_off` and `check` read a request;
    `response`, `stream` and `error` write the reply.
    """

    name: str
    history_key: str
    route: str  # a pattern for the end of the path; a group in it is the model
    request_type = None  # its name in sdk_types.py
    stream_type = "text/event-stream"
    ping = None  # what is sent during hidden reasoning
    can_disable_tools = True

    def __repr__(self):
        return self.name

    def headers(self, key=KEY):
        return {"authorization": f"Bearer {key}"}

    def user(self, text):
        return {"role": "user", "content": text}

    def items(self, body):
        return body[self.history_key]

    def match(self, path):
        return re.search(f"{self.route}$", path)

    def is_stream(self, request):
        return bool(request.json.get("stream"))

    def chain_fields(self, previous_id):
        """What an agent adds to a request to leave its history with the provider."""
        return {self.previous_key: previous_id} if previous_id else {}

    def reply_id(self, content, stream):
        return self.id_in_stream(events(content)) if stream else json.loads(content)["id"]

    def tools(self, body):
        return body.get("tools") or []

    def thinking_budget(self, body):
        return None

    def honoured_limit(self, request):
        return self.limit(request.json)

    def check_request(self, request):
        """Apply the rules that depend on the model or the headers, as well as on the body."""

    def render(self, reply, usage, request):
        """The reply as one JSON object, and as the chunks of a stream."""
        whole = self.response(reply, usage, request)
        return whole, [c for c in self.stream(whole, reply, request) if c is not REASONING]

    def tools_off(self, body):
        return body.get("tool_choice") == "none"

    def error(self, status, message):
        kind = "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}

    def error_message(self, body):
        """The message of an error, which must come in this API's own envelope."""
        assert {"message", "type"} <= body["error"].keys(), body
        return body["error"]["message"]

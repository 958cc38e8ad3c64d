"""What the four APIs have in common."""

TOOL = "bash"
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
KEY = "made-up-key"


class Invalid(Exception):
    """A request that a real provider would answer with 400."""


def require(condition, message):
    if not condition:
        raise Invalid(message)


def halves(text):
    """Streams deliver text in pieces, which a reader must join."""
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


class Api:
    """One API, from both ends.

    For the agent: `path`, `headers`, `request`, `user`, `assistant`, `results` and `read`.
    For the provider: `preamble`, `items`, `limit`, `tools_off`, `check`, `render` and `error`.
    """

    name: str
    history_key: str
    can_disable_tools = True

    def __repr__(self):
        return self.name

    def headers(self, key=KEY):
        return {"authorization": f"Bearer {key}"}

    def user(self, text):
        return {"role": "user", "content": text}

    def items(self, body):
        return body[self.history_key]

    def tools_off(self, body):
        return body.get("tool_choice") == "none"

    def error(self, status, message):
        kind = "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}

    def error_message(self, body):
        """The message of an error, which must come in this API's own envelope."""
        assert {"message", "type"} <= body["error"].keys(), body
        return body["error"]["message"]

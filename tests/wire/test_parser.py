"""What the parser remembers between requests must not show in what it returns."""

import pytest

from loopguard.wire.apis.openai_chat import CHAT
from loopguard.wire.body import TooDeep
from loopguard.wire.parser import RequestParser
from tests.wire.calls import USER, read

CHAT_PATH, MESSAGES_PATH = "/v1/chat/completions", "/v1/messages"


def test_a_change_to_one_requests_options_does_not_reach_the_next():
    body = {"model": "m", "messages": [USER]}
    read(CHAT_PATH, body).options.unbounded = "changed"
    assert read(CHAT_PATH, body).options.unbounded == ""


@pytest.mark.parametrize("padding", [0, 10_000], ids=["cached", "too large to cache"])
def test_options_follow_the_body_and_the_path(padding):
    def options(path, **fields):
        found = read(path, {"model": "m", "user": "x" * padding, "messages": [USER], **fields})
        return found.options.model, found.options.limit

    assert options(CHAT_PATH, max_tokens=5) == ("m", 5)
    assert options(CHAT_PATH, max_tokens=6) == ("m", 6)
    assert options("/openai/deployments/d/chat/completions", max_tokens=6) == ("d", 6)


@pytest.mark.parametrize("field", ["messages", "tools", "response_format", "other"])
def test_a_field_that_is_too_deep_is_refused_every_time(field):
    data = b'{"%b": {"a": %b}}' % (field.encode(), b"[" * 255 + b"]" * 255)
    parser = RequestParser()
    parser.read(CHAT, "", data.replace(b"[]", b"1"))
    for _ in range(2):
        with pytest.raises(TooDeep):
            parser.read(CHAT, "", data)


def test_an_item_that_occurs_twice_has_one_digest():
    first, second = read(CHAT_PATH, {"messages": [USER, USER]}).digests
    assert first is second


@pytest.mark.parametrize(
    ("path", "fields", "expected"),
    [
        (MESSAGES_PATH, {"tools": [{"name": "bash", "model": "no"}]}, []),
        (MESSAGES_PATH, {"tools": [{"type": "advisor_20260301", "model": "a"}]}, ["a"]),
        (MESSAGES_PATH, {"fallbacks": [{"model": "a"}, {"model": "b"}]}, ["a", "b"]),
        (MESSAGES_PATH, {"fallbacks": "default"}, [""]),
        (CHAT_PATH, {"models": ["a", "b"]}, ["a", "b"]),
        (CHAT_PATH, {"models": "auto"}, [""]),
    ],
)
def test_a_request_tells_the_other_models_that_it_may_use(path, fields, expected):
    assert read(path, {"model": "m", "messages": [USER], **fields}).other_models() == expected

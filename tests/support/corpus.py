"""Replays recorded exchanges with real providers through the running proxy."""

import base64
import gzip
import json

from .codecs import events
from .reference import reference
from .script import Raw

COUNTS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")


def recorded():
    with gzip.open(reference("wire/exchanges.jsonl.gz")) as lines:
        return list(map(json.loads, lines))


def crosses_unchanged(proxy, provider, base, row, piece_bytes):
    request = b"" if row["request"] is None else json.dumps(row["request"]).encode()
    reply = base64.b64decode(row["body_b64"]) if row.get("body_b64") else row["body"].encode()
    provider.reset()
    pieces = [reply[at : at + piece_bytes] for at in range(0, len(reply), piece_bytes)]
    provider.script(Raw(pieces, row["status"], row["content_type"]))
    headers = {"content-type": "application/json", "authorization": "Bearer made-up-key"}
    response = proxy.http.request(
        row["method"], base + row["path"], content=request, headers=headers
    )
    targets = [got.target for got in provider.requests]
    seen = (targets, response.status_code, response.headers["content-type"])
    if seen != ([row["path"]], row["status"], row["content_type"]):
        return False
    if (provider.last.raw, response.content) == (request, reply):
        return True
    return row["api"] == "openai-chat" and only_usage_was_added(row, provider.last, response)


def only_usage_was_added(row, got, response):
    if not row["request"].get("stream") or "stream_options" in row["request"]:
        return False
    asked = row["request"] | {"stream_options": {"include_usage": True}}
    reply = row["body"].encode()
    kept = [chunk for chunk in events(reply) if chunk.get("choices") or not chunk.get("usage")]
    return got.json == asked and (response.content == reply or events(response.content) == kept)


def expected_usd(expect):
    """The provider's own figure where it gave one. With the user's own key that is not the bill."""
    if expect["usd"] is None or "byok" in expect["notes"]:
        return expect["usd"]
    return expect["provider_usd"] or expect["usd"]

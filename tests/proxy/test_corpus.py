"""Recorded exchanges with real providers, replayed through the running proxy."""

import gzip
import json
from collections import defaultdict

import pytest

from tests.support import Raw
from tests.support.codecs import events
from tests.support.reference import reference

APIS = {"openai-chat", "openai-responses", "anthropic-messages", "gemini"}
COUNTS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")


def load():
    with gzip.open(reference("wire/exchanges.jsonl.gz")) as lines:
        rows = map(json.loads, lines)
        return [row for row in rows if row["api"] in APIS and "bedrock" not in row["host"]]


def upstream_name(row):
    return "via-" + (row["expect"]["price_provider"] or "unknown").replace("_", "-")


def config(rows, url):
    lines = ['price_date = "2026-08-22T12:00:00Z"']
    for name, provider in {upstream_name(r): r["expect"]["price_provider"] for r in rows}.items():
        lines += [f"[upstreams.{name}]", f'url = "{url}"']
        lines += [f'provider = "{provider}"'] if provider else []
    return "\n".join(lines)


def by_call(rows):
    """Each POST, with the later GETs that fetch its background response."""
    calls = []
    for row in rows:
        if row["method"] == "POST":
            calls.append([])
        calls[-1].append(row)
    return calls


def crosses_unchanged(proxy, provider, session, row):
    request = b"" if row["request"] is None else json.dumps(row["request"]).encode()
    reply = row["body"].encode()
    provider.reset()
    pieces = [reply[at : at + 997] for at in range(0, len(reply), 997)]
    provider.script(Raw(pieces, row["status"], row["content_type"]))
    response = proxy.http.request(
        row["method"],
        f"{proxy.url}/s/{session}/{upstream_name(row)}{row['path']}",
        content=request,
        headers={"content-type": "application/json", "authorization": "Bearer made-up-key"},
    )
    if [got.target for got in provider.requests] != [row["path"]]:
        return False
    if (response.status_code, response.headers["content-type"]) != (
        row["status"],
        row["content_type"],
    ):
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


def test_recorded_exchanges_cross_unchanged_and_are_metered(launch, provider, figure):
    rows = load()
    proxy = launch(config=config(rows, provider.url))
    results = defaultdict(dict)
    for call in by_call(rows):
        id, expect = call[0]["id"], call[-1]["expect"]
        for row in call:
            results["unchanged"][row["id"]] = crosses_unchanged(proxy, provider, id, row)
        if call[0]["status"] >= 400:
            results["refusals free"][id] = proxy.session(id)["usd"] == 0
        elif expect["input_tokens"] is not None:
            session = proxy.session(id)
            results["tokens exact"][id] = all(session[count] == expect[count] for count in COUNTS)
            if (usd := expected_usd(expect)) is not None:
                results["dollars within 0.5%"][id] = session["usd"] == pytest.approx(usd, rel=0.005)

    bars = {"unchanged": 1, "refusals free": 1, "tokens exact": 0.995, "dollars within 0.5%": 0.98}
    below = {}
    for name, bar in bars.items():
        missed = [id for id, right in results[name].items() if not right]
        total = len(results[name])
        share = 1 - len(missed) / total
        figure(name, f"{total - len(missed)} of {total} ({share:.2%}) {' '.join(missed[:40])}")
        if share < bar:
            below[name] = missed
    assert not below

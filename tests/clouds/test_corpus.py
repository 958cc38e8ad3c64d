"""Recorded exchanges with Azure, Vertex and Bedrock, replayed through the running proxy."""

import base64
import functools
import gzip
import json
from collections import defaultdict

import pytest

from tests.proxy.test_corpus import COUNTS, expected_usd, only_usage_was_added
from tests.support import Raw, new_id
from tests.support.reference import reference

HOSTS = {"azure": "azure.com", "vertex": "aiplatform", "bedrock": "bedrock"}
BARS = {"unchanged": 1, "refusals free": 1, "tokens exact": 0.995, "dollars within 0.5%": 0.98}


@functools.cache
def load():
    with gzip.open(reference("wire/exchanges.jsonl.gz")) as lines:
        rows = map(json.loads, lines)
        return [row for row in rows if any(host in row["host"] for host in HOSTS.values())]


def crosses_unchanged(proxy, provider, base, row):
    request = json.dumps(row["request"]).encode()
    reply = base64.b64decode(row["body_b64"]) if row.get("body_b64") else row["body"].encode()
    provider.reset()
    size = 97 if row["stream"] else 9973  # a frame's prelude is then cut at every offset
    pieces = [reply[at : at + size] for at in range(0, len(reply), size)]
    provider.script(Raw(pieces, row["status"], row["content_type"]))
    headers = {"content-type": "application/json", "authorization": "Bearer made-up-key"}
    response = proxy.http.request(
        row["method"], base + row["path"], content=request, headers=headers
    )
    seen = [got.target for got in provider.requests], response.status_code
    if (*seen, response.headers["content-type"]) != (
        [row["path"]],
        row["status"],
        row["content_type"],
    ):
        return False
    if (provider.last.raw, response.content) == (request, reply):
        return True
    return row["api"] == "openai-chat" and only_usage_was_added(row, provider.last, response)


@pytest.mark.parametrize("cloud", HOSTS)
def test_recorded_exchanges_cross_unchanged_and_are_metered(proxy, provider, figure, cloud):
    results = defaultdict(dict)
    for row in (row for row in load() if HOSTS[cloud] in row["host"]):
        id, expect, name = row["id"], row["expect"], new_id()
        base = f"{proxy.url}/s/{name}/{cloud}"
        results["unchanged"][id] = crosses_unchanged(proxy, provider, base, row)
        if row["status"] >= 400 and row["api"] != "other":
            results["refusals free"][id] = proxy.session(name)["usd"] == 0
        elif expect["input_tokens"] is not None:
            session = proxy.session(name)
            results["tokens exact"][id] = all(session[count] == expect[count] for count in COUNTS)
            if (usd := expected_usd(expect)) is not None:
                results["dollars within 0.5%"][id] = session["usd"] == pytest.approx(usd, rel=0.005)

    assert results["dollars within 0.5%"]
    below = {}
    for name, outcomes in results.items():
        missed, total = [id for id, right in outcomes.items() if not right], len(outcomes)
        figure(name, f"{total - len(missed)} of {total} {' '.join(missed[:40])}")
        if 1 - len(missed) / total < BARS[name]:
            below[name] = missed
    assert not below

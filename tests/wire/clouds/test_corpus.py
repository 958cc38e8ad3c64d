"""Recorded exchanges with Azure, Vertex and Bedrock, replayed through the running proxy."""

import functools
from collections import defaultdict

import pytest

from tests.support import new_id
from tests.support.corpus import COUNTS, crosses_unchanged, expected_usd, recorded

HOSTS = {"azure": "azure.com", "vertex": "aiplatform", "bedrock": "bedrock"}
BARS = {"unchanged": 1, "refusals free": 1, "tokens exact": 0.995, "dollars within 0.5%": 0.98}


@functools.cache
def load():
    return [row for row in recorded() if any(host in row["host"] for host in HOSTS.values())]


@pytest.mark.parametrize("cloud", HOSTS)
def test_recorded_exchanges_cross_unchanged_and_are_metered(proxy, provider, figure, cloud):
    results = defaultdict(dict)
    for row in (row for row in load() if HOSTS[cloud] in row["host"]):
        id, expect, name = row["id"], row["expect"], new_id()
        base = f"{proxy.url}/s/{name}/{cloud}"
        size = 97 if row["stream"] else 9973  # a frame's prelude is then cut at every offset
        results["unchanged"][id] = crosses_unchanged(proxy, provider, base, row, size)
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

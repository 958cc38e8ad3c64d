"""Recorded exchanges with real providers, replayed through the running proxy."""

import functools
from collections import defaultdict

import pytest

from tests.support.corpus import COUNTS, crosses_unchanged, expected_usd, recorded

APIS = {"openai-chat", "openai-responses", "anthropic-messages", "gemini"}
PARTS = 4  # so that workers can share the replay


@functools.cache
def load():
    return [row for row in recorded() if row["api"] in APIS and "bedrock" not in row["host"]]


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


@pytest.mark.parametrize("part", range(PARTS))
def test_recorded_exchanges_cross_unchanged_and_are_metered(launch, provider, figure, part):
    rows = load()
    proxy = launch(config=config(rows, provider.url))
    results = defaultdict(dict)
    for call in by_call(rows)[part::PARTS]:
        id, expect = call[0]["id"], call[-1]["expect"]
        for row in call:
            base = f"{proxy.url}/s/{id}/{upstream_name(row)}"
            results["unchanged"][row["id"]] = crosses_unchanged(proxy, provider, base, row, 997)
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

"""Agents shaped like Claude Code, and a provider that writes at a real pace at $5 and $25."""

import pytest

from tests.support import MESSAGES, OPUS_PRICES, Agent, eventually, filler, price_table

MODEL = "opus-test"
CONFIG = price_table(MODEL, OPUS_PRICES)
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 31_999}}
TOP_RATE = 300


@pytest.fixture
def paced(provider):
    provider.prices = OPUS_PRICES
    provider.model.tokens_per_second, provider.model.caching = TOP_RATE, True
    return provider


@pytest.fixture
def opus(shared_proxy, paced):
    return shared_proxy(config=CONFIG)


def coder(proxy, cap=None, api=MESSAGES, size=400, **options):
    """A streaming agent that asks for 32,000 tokens, with a prompt of about `size` bytes."""
    caps = cap and f"max_usd={cap}"
    options = {"stream": True, "model": MODEL, "limit": 32_000, "caps": caps} | options
    return Agent(proxy, api, filler(size), **options)


def bill(provider):
    eventually(lambda: not provider.in_flight, "the provider to stop writing")
    return provider.usd


def events(proxy, session, kind):
    timeline = proxy.admin("GET", f"/api/sessions/{session}/timeline").json()
    return [event for event in timeline["events"] if event["kind"] == kind]

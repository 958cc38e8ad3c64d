"""Prices and bills for made-up usage, against figures worked out by hand."""

from decimal import Decimal

import pytest

from loopguard.spend.bound import bound
from loopguard.spend.families import output_range
from loopguard.spend.prices import provider_at
from loopguard.units import NANO
from loopguard.wire.apis.anthropic import MESSAGES
from loopguard.wire.apis.base import Options
from loopguard.wire.apis.openai_chat import CHAT
from loopguard.wire.apis.openai_responses import RESPONSES
from loopguard.wire.response import ResponseSummary, Usage
from tests.spend.samples import catalog, parse

USAGE = Usage(100_000, 10_000)


def billed(provider, model, usage=USAGE, tables=None, **reply):
    """Return the dollars, and whether they are an estimate."""
    summary = ResponseSummary(model=model, usage=usage, **reply)
    bill = catalog(tables).bill(provider, model, summary, 0)
    assert not bill.unpriced
    return pytest.approx(bill.usd / NANO), bill.estimated


@pytest.mark.parametrize("provider", ["", "openai", "groq", "azure"])
def test_a_lower_stated_cost_is_ignored_from_a_host_not_known_to_state_it(provider):
    assert billed(provider, "gpt-4.1", reported_usd=Decimal(0))[0] == 0.28


def test_a_higher_stated_cost_from_another_host_is_charged_as_an_estimate():
    assert billed("", "gpt-4.1", reported_usd=Decimal("0.3")) == (0.3, True)


@pytest.mark.parametrize("provider", ["openrouter", "x-ai", "perplexity"])
def test_a_stated_cost_is_the_bill_at_a_host_known_to_state_it(provider):
    tables = {"any": {"max_output": 100}}
    assert billed(provider, "any", tables=tables, reported_usd=Decimal("0.7")) == (0.7, False)


@pytest.mark.parametrize("table", [{"input": 2, "output": 8}, {"like": "gpt-4.1"}])
def test_a_stated_cost_never_beats_the_config(table):
    assert billed("openrouter", "m", tables={"m": table}, reported_usd=Decimal(0))[0] == 0.28


@pytest.mark.parametrize(
    ("provider", "model", "cached", "usd"),
    [
        ("anthropic", "claude-opus-5-6", 100_000, 0.04),
        ("anthropic", "claude-sonnet-5-6", 100_000, 0.02),
        ("anthropic", "claude-sonnet-5-6", 300_000, 0.04),
        ("", "anthropic/claude-opus-5.6", 100_000, 0.04),
        ("google", "claude-opus-5-6@20261201", 100_000, 0.04),
        ("aws", "us.anthropic.claude-opus-5-6", 100_000, 0.044),
    ],
)
def test_claude_codes_default_models_have_their_own_prices(provider, model, cached, usd):
    usage = Usage(cached + 2_000, 500, cache_read=cached, cache_write=2_000)
    assert billed(provider, model, usage) == (usd, False)


@pytest.mark.parametrize(
    ("model", "nearest", "held_input"),
    [
        ("claude-opus-5-9", "claude-opus-5-5", 5),
        ("claude-sonnet-7", "claude-sonnet-5-5", 3),
        ("claude-sonnet-4-9", "claude-sonnet-4-6", 3),
        ("claude-opus-latest", "claude-opus-5-5", 5),
        ("gpt-7-mini", "gpt-5.4-mini", 0.75),
        ("gpt-6.4-sol", "gpt-6.2-sol", 5),
        ("grok-4.7-reasoning", "grok-4.7", 2),
        ("gpt-image-2.6-sunburst", "gpt-image-2.5-sunburst", 5),
    ],
)
def test_an_unlisted_model_is_charged_at_the_nearest_version_and_held_at_the_highest(
    model, nearest, held_input
):
    usage = Usage(300_000, 500, cache_read=290_000)
    assert billed("", model, usage) == (
        catalog().price("", nearest, "", 0).cost(usage) / NANO,
        True,
    )
    price = catalog().price("", model, "", 0)
    assert price.base.input == held_input * NANO
    assert price.at(usage.input).cost(usage) >= price.cost(usage)


@pytest.mark.parametrize(
    ("model", "usd"), [("grok-4.20-reasoning", 0.15), ("claude-mythos-5-1", 1.5)]
)
def test_a_model_whose_closest_name_is_cheaper_has_its_own_price(model, usd):
    assert billed("", model) == (usd, False)


@pytest.mark.parametrize("model", ["ft:gpt-4.1-2025-04-14:acme::abc", "ft:mistral-large:x"])
def test_an_unlisted_fine_tuned_model_has_no_price(model):
    assert catalog().price("openai", model, "", 0) is None


@pytest.mark.parametrize(
    ("provider", "model", "tier", "factor", "estimated"),
    [
        ("openai", "gpt-6-astra", "ultrafast", 6, True),
        ("openai", "gpt-6.2-astra", "ultrafast", 3, False),
        ("google", "gemini-3.5-flash", "priority", 1.8, True),
        ("google", "claude-opus-5-5", "fast", 2, True),
        ("openai", "gpt-5.4", "flex", 0.5, False),
        ("openai", "gpt-5.4", "scale", 1, False),
    ],
)
def test_a_tier_that_the_list_lacks_costs_the_providers_highest_multiple(
    provider, model, tier, factor, estimated
):
    standard = catalog().price(provider, model, "", 0).cost(USAGE) / NANO
    assert billed(provider, model, tier=tier) == (standard * factor, estimated)


@pytest.mark.parametrize("table", [{"input": 2.75, "output": 16.5}, {"multiplier": 1.1}])
@pytest.mark.parametrize(
    ("usage", "tier", "usd"),
    [(USAGE, "", 0.44), (USAGE, "priority", 0.88), (Usage(300_000, 10_000), "", 1.8975)],
)
def test_a_config_price_keeps_the_listed_tiers_and_steps(table, usage, tier, usd):
    assert billed("openai", "gpt-5.4", usage, {"gpt-5.4": table}, tier=tier) == (usd, False)


def test_a_partial_table_for_an_unlisted_model_stays_an_estimate():
    tables = {"claude-opus-5-9": {"web_search": 5}}
    assert billed("", "claude-opus-5-9", tables=tables) == (0.6, True)


def test_a_table_with_only_an_output_maximum_leaves_a_local_model_free():
    price = catalog({"qwen": {"max_output": 2_000}}).price("free", "qwen", "", 0)
    assert (price.free, price.max_output) == (True, 2_000)


def test_a_12_hour_cache_write_costs_two_and_a_half_times_input():
    usage = Usage(100_000, cache_write=100_000, cache_write_12h=100_000)
    assert billed("openai", "gpt-6.2-astra", usage) == (2, False)


def test_inference_in_the_us_costs_a_tenth_more():
    usage = Usage(100_000, 1_000)
    assert billed("anthropic", "claude-opus-5-5", usage, region="us") == (0.462, False)
    assert billed("anthropic", "claude-opus-5-5", usage, region="global") == (0.42, False)


def test_openais_regional_hosts_cost_a_tenth_more():
    assert billed(provider_at("https://eu.api.openai.com"), "gpt-4.1") == (0.308, False)


@pytest.mark.parametrize(
    ("model", "service", "factor"),
    [("gpt-5.4", {"tier": "priority"}, 2), ("claude-opus-5-5", {"region": "us"}, 1.1)],
)
def test_a_hold_follows_the_tier_or_region_that_the_account_chose(model, service, factor):
    prices = catalog()

    def held_after(**reply):
        prices.bill("", model, ResponseSummary(model=model, usage=USAGE, **reply), 0)
        return prices.for_request("", Options(model), 0).base.output

    usual = held_after()
    assert held_after(**service) == pytest.approx(usual * factor)
    assert held_after() == usual


@pytest.mark.parametrize("tables", [{}, {"claude-fable-5-1": {"input": 10, "output": 50}}])
def test_each_attempt_of_a_fallback_is_billed_at_its_own_model(tables):
    reply = ResponseSummary(
        model="claude-opus-4-8",
        usage=Usage(100_000, 1_000, model="claude-opus-4-8"),
        extra=[Usage(100_000, 8_000, model="claude-fable-5-1")],
    )
    assert catalog(tables).bill("anthropic", "claude-fable-5-1", reply, 0).usd == 1_925_000_000


def test_a_refusal_that_the_provider_does_not_bill_is_free():
    assert billed("anthropic", "claude-opus-5-5", unbilled=True) == (0, False)


@pytest.mark.parametrize(
    ("model", "usage", "usd"),
    [
        ("claude-opus-5-5", Usage(web_searches=3), 0.03),
        ("gemini-3.5-flash", Usage(image_searches=2, maps_searches=1), 0.042),
    ],
)
def test_searches_at_google_have_a_fee(model, usage, usd):
    assert billed("google", model, usage) == (usd, False)


@pytest.mark.parametrize(
    ("model", "usage", "usd"),
    [
        ("gpt-image-1.5", Usage(1_100, 4_000, input_image=1_000, output_image=4_000), 0.1365),
        ("whisper-1", Usage(audio_seconds=600), 0.06),
        ("gpt-4o-transcribe", Usage(1_000, 100, input_audio=1_000), 0.007),
        ("dall-e-3", Usage(images=2), 0.08),
        ("my-ears", Usage(audio_seconds=90), 0.015),
    ],
)
def test_pictures_and_transcriptions_are_priced(model, usage, usd):
    tables = {"dall-e-3": {"per_image": 0.04}, "my-ears": {"per_minute": 0.01}}
    assert billed("openai", model, usage, tables) == (usd, False)


@pytest.mark.parametrize(
    ("model", "usage", "usd"),
    [
        ("gpt-image-1", Usage(images=1), 0.1664),
        ("gpt-4o-transcribe", Usage(audio_seconds=100), 0.0192),
        ("whisper-1", Usage(6_000, 900), 0.06),
    ],
)
def test_usage_in_a_unit_that_has_no_rate_is_estimated_and_not_free(model, usage, usd):
    assert billed("openai", model, usage) == (usd, True)


@pytest.mark.parametrize(
    ("model", "limit"),
    [
        ("qwen.qwen3-32b-v1:0", 8_000),
        ("us.deepseek.r1-v1:0", 8_000),
        ("minimax.minimax-m2", 8_000),
        ("google.gemma-3-27b-it", 8_000),
        ("gpt-35-turbo", 4_096),
    ],
)
def test_an_added_limit_is_one_that_the_cloud_accepts(model, limit):
    assert output_range(model)[0] == limit


@pytest.mark.parametrize("api", [CHAT, RESPONSES, MESSAGES], ids=lambda api: api.name)
@pytest.mark.parametrize(
    "asked", [{"model": "cheap", "models": ["dear"]}, {"models": ["cheap", "dear"]}]
)
def test_a_call_is_held_at_the_dearest_model_that_a_router_may_pick(api, asked):
    prices = catalog({"cheap": {"input": 1, "output": 2}, "dear": {"input": 10, "output": 20}})
    request = parse(api, **asked)
    price = prices.for_request("openrouter", request.options, 0)
    assert (price.base.input, price.base.output) == (10 * NANO, 20 * NANO)
    assert bound(request, price, None, 0).attempts == 1

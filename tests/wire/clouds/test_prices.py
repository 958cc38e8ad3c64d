"""A cloud's name for a model is often not the price list's."""

from datetime import UTC, datetime

import pytest

from loopguard.spend.families import output_range
from loopguard.spend.prices import PriceCatalog
from tests.guard.teams.team import edit_config
from tests.support import Raw, Reply, Usage, new_id
from tests.support.apis import AZURE, BEDROCK_CLAUDE, CONVERSE, VERTEX_CLAUDE
from tests.support.apis.eventstream import CONTENT_TYPE, frame
from tests.support.checks import assert_rejected, dollars
from tests.wire.clouds.setting import agent_for

SONNET = "claude-sonnet-4-5-20250929"
ARN = "arn:aws:bedrock:us-east-1:000000000000"
USAGE = Usage(1000, 100)


def cost(proxy, provider, api, asked, answered=None, usage=USAGE, **options):
    provider.script(Reply("Done.", usage=usage, model=answered))
    agent = agent_for(proxy, api, model=asked, **options)
    assert agent.ask().status == 200
    return proxy.session(agent.session)["usd"]


@pytest.mark.parametrize(
    ("api", "asked", "answered", "usd"),
    [
        (AZURE, "production", "gpt-4o-2024-11-20", 0.0035),
        (AZURE, "team-chat", "gpt-4o-mini-2024-07-18", 0.00021),  # whatever `like` says
        (VERTEX_CLAUDE, "claude-sonnet-4-5@20250929", SONNET, 0.0045),
        (BEDROCK_CLAUDE, f"global.anthropic.{SONNET}-v1:0", SONNET, 0.0045),
        (BEDROCK_CLAUDE, f"us.anthropic.{SONNET}-v1:0", SONNET, 0.00495),
        (BEDROCK_CLAUDE, f"{ARN}:application-inference-profile/xyz", SONNET, 0.00495),
        (CONVERSE, f"{ARN}:inference-profile/global.anthropic.{SONNET}-v1:0", None, 0.0045),
        (CONVERSE, f"{ARN}:foundation-model/anthropic.{SONNET}-v1:0", None, 0.00495),
        (CONVERSE, f"{ARN}:application-inference-profile/abc123profile", None, 0.00112),
    ],
    ids=str,
)
def test_a_call_is_billed_at_its_models_rate(proxy, provider, stream, api, asked, answered, usd):
    assert cost(proxy, provider, api, asked, answered, stream=stream) == dollars(usd)


def test_a_bedrock_id_has_bedrocks_price_on_an_upstream_that_names_no_list(proxy, provider):
    model = f"us.anthropic.{SONNET}-v1:0"
    assert cost(proxy, provider, CONVERSE, model, prefix="/gateway") == dollars(0.00495)


def test_converse_cache_writes_are_billed_by_their_lifetime(proxy, provider, stream):
    usage = Usage(10, 20, cache_read=3000, cache_write=400, cache_write_1h=5000)
    assert cost(proxy, provider, CONVERSE, "test-model", usage=usage, stream=stream) == dollars(
        usage.usd
    )


@pytest.mark.parametrize(
    ("api", "model"), [(AZURE, "unheard-of"), (CONVERSE, f"{ARN}:provisioned-model/xyz")], ids=str
)
def test_an_opaque_name_under_a_dollar_cap_is_refused_with_the_like_line(
    proxy, provider, api, model
):
    # Azure goes by the path, so a listed model in the body must not set the price.
    extra = {"model": "gpt-3.5-turbo"} if api is AZURE else {}
    answer = agent_for(proxy, api, "max_usd=1", model=model, extra=extra).ask()
    assert_rejected(answer, "unpriced")
    assert f'[prices."{model}"]' in answer.error and '\nlike = "' in answer.error
    assert not provider.requests


def test_like_gives_a_price_and_an_output_maximum(proxy, provider):
    model = f"{ARN}:application-inference-profile/abc123profile"
    assert agent_for(proxy, CONVERSE, "max_usd=0.09", model=model, limit=None).ask().status == 200
    assert provider.last.limit is None  # an unknown model's maximum would not be affordable
    assert agent_for(proxy, CONVERSE, "max_usd=0.025", model=model, limit=None).ask().status == 200
    assert provider.last.limit <= output_range("amazon.nova-pro-v1:0")[0]


def test_a_deployment_named_for_a_cheaper_model_is_held_at_the_one_that_answers(proxy, provider):
    name = f"gpt-4o-mini-{new_id()}"
    provider.always(Reply("Done.", usage=USAGE, model="gpt-4o-2024-11-20"))
    for _ in range(2):
        agent_for(proxy, AZURE, "max_usd=0.1", model=name, limit=16_000).ask()
    first, second = (call.limit for call in provider.calls)
    assert first == 16_000 and second * 10 / 10**6 <= 0.1  # the cap, at $10 a million


def test_a_new_claude_on_bedrock_is_not_priced_below_bedrocks_current_ones():
    book = PriceCatalog({}, datetime(2026, 8, 22, tzinfo=UTC))
    new, known = (book.price("aws", f"us.anthropic.claude-opus-{v}", "", 0) for v in ("9", "4-8"))
    assert (new.source, known.source) == ("family", "list")
    assert new.base.output >= known.base.output


@pytest.mark.parametrize("api", [CONVERSE, BEDROCK_CLAUDE], ids=repr)
def test_a_stream_that_is_only_an_exception_costs_little(proxy, provider, api):
    throttled = frame("throttlingException", {"message": "Slow down."}, "exception")
    provider.script(Raw([throttled], content_type=CONTENT_TYPE))
    model = f"us.anthropic.{SONNET}-v1:0"
    agent = agent_for(proxy, api, "max_usd=3", model=model, stream=True, limit=64_000)
    agent.post()
    assert 0 < proxy.settled(agent.session)["usd"] < 0.3


def test_a_budget_for_a_model_covers_the_deployments_that_serve_it(launch, provider):
    config = f'[upstreams.azure]\nurl = "{provider.url}"\n[prices.named]\nlike = "gpt-4o"\n'
    config += '[[budgets]]\nname = "b"\nmodels = ["gpt-4o*"]\nmax_tokens = 0\nperiod = "total"\n'
    proxy = launch(config=config)
    provider.always(Reply("Done.", model="gpt-4o-2024-11-20"))
    assert agent_for(proxy, AZURE, model="named").ask().reason == "budget"
    assert [agent_for(proxy, AZURE, model="learnt").ask().status for _ in "12"] == [200, 402]
    edit_config(proxy, config + "# Edited.\n")
    assert agent_for(proxy, AZURE, model="learnt").ask().status == 402

"""No request, however mangled, gets a server error from the real proxy."""

import random

import pytest

from fuzz.choices import Choices
from fuzz.samples import REQUESTS
from tests.support import CHAT, Agent, Raw

LIMITS = dict.fromkeys(("max_tokens", "max_output_tokens", "maxOutputTokens"), 2**63 - 1)


@pytest.fixture(params=[(), ("--max-usd", "1")], ids=["uncapped", "capped"])
def proxy(request, shared_proxy, provider):
    return shared_proxy(*request.param)


def post(proxy, provider, path, body):
    provider.model.queue.clear()
    provider.script(Raw(b"{}"), Raw(b"{}"))  # one may go to a token count
    answer = Agent(proxy, CHAT).post(body, path)
    assert answer.status < 500, (path, body, answer)


def test_mangled_requests_of_every_api(proxy, provider):
    chance = random.Random(8)
    for path, sample in REQUESTS * 8:
        post(proxy, provider, path, Choices(chance.randbytes(100)).json(sample))


@pytest.mark.parametrize("choices", [10_000, 10**12])
def test_the_largest_limits_and_the_most_choices(proxy, provider, choices):
    huge = LIMITS | {"n": choices, "generationConfig": LIMITS | {"candidateCount": choices}}
    for path, sample in REQUESTS:
        post(proxy, provider, path, sample | huge)
    assert proxy.admin("GET", "/api/sessions").is_success
    assert proxy.admin("GET", "/readyz").is_success

"""A provider that drops connections costs next to nothing, and is used again at once."""

from functools import partial

import pytest

from tests.support import Gate, Reply, at_once

from .opus import CONFIG, coder
from .teams.team import budget, settled


def test_calls_go_on_once_a_probes_reply_has_begun(launch, paced):
    proxy = launch(config=CONFIG)
    with paced.outage("drop"):
        assert [coder(proxy).post().status for _ in range(3)] == [502] * 3
    paced.script(Reply("Slow.", gate=(gate := Gate()), gate_after=2))
    with coder(proxy).open():
        assert [answer.status for answer in at_once([coder(proxy).ask for _ in range(6)])] == [
            200
        ] * 6
        gate.open()


@pytest.mark.parametrize("how", ["refuse", "close", "drop"])
def test_fifty_developers_retrying_through_an_outage_spend_almost_nothing(
    launch, paced, how, figure, pytestconfig
):
    # Beside other tests, fifty calls can take so long that the provider might have run them.
    limits = ("guard.settlement._AT_ONCE_SECONDS", "guard.settlement._PROBE_AT_ONCE_SECONDS")
    stretched = () if pytestconfig.getoption("--figures") else limits
    proxy = launch(config=budget("all", max_usd=500, period="total") + CONFIG, stretched=stretched)
    paced.model.tokens_per_second = None
    paced.always(Reply("Back."))

    def retry(stream):
        return [coder(proxy, size=40_000, stream=stream).post() for _ in range(3)]

    with paced.outage(how):
        tries = at_once([partial(retry, number % 2 == 0) for number in range(50)])
    answers = [answer for each in tries for answer in each]
    assert {answer.status for answer in answers} <= {502, 503}
    assert {answer.headers["x-should-retry"] for answer in answers} == {"true"}
    figure("charged", charged := settled(proxy, "all")["usd"])
    assert charged < 10
    assert [answer.text for answer in at_once([coder(proxy).ask for _ in range(8)])] == [
        "Back."
    ] * 8

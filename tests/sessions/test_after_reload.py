"""New loop rules replace the turns in memory, and sessions are still told apart after that."""

from concurrent.futures import ThreadPoolExecutor

from tests.guard.teams.team import edit_config
from tests.support import CHAT, Agent, Gate, Reply


def test_a_second_run_does_not_join_one_whose_second_call_is_in_flight(launch, provider):
    proxy = launch()
    edit_config(proxy, "[loops]\nstop_after = 9\n")
    first, second = (
        Agent(proxy, CHAT, task, session=None, tools=False, system="Act as a developer.")
        for task in ("Mend the parser.", "Write the manual.")
    )
    session = first.ask().session
    provider.script(Reply("Done.", gate=(gate := Gate())))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(first.say("Go on.").ask)
        gate.wait_until_reached()
        other = second.ask().session
        gate.open()
    assert other != session

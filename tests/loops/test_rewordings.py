import pytest

from tests.loops import odd_tools, other_tools, rewordings
from tests.loops.threads import judge

LOOPS = rewordings.LOOPS | other_tools.LOOPS | odd_tools.LOOPS
NEVER_STOPPED = rewordings.DOUBTFUL | other_tools.HEALTHY | odd_tools.HEALTHY


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_gets_a_note(name):
    assert judge(LOOPS[name]).notes


@pytest.mark.parametrize("name", rewordings.HEALTHY)
def test_work_that_shows_it_is_healthy_is_left_alone(name):
    seen = judge(rewordings.HEALTHY[name])
    assert (seen.notes, seen.stop) == ([], None)


@pytest.mark.parametrize("name", NEVER_STOPPED)
def test_healthy_work_is_never_stopped(name):
    assert judge(NEVER_STOPPED[name]).stop is None

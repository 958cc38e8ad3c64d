from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.postgres import database_url, postgres_url  # noqa: F401

from .desk import RULES


@pytest.fixture
def proxy(shared_proxy, provider):
    return shared_proxy(config=RULES)


@pytest.fixture
def hasty(shared_proxy, provider):
    """A proxy that sends a paused stream its headers after 1.5 s."""
    return shared_proxy(config=RULES, shortened=("guard.admission._SILENT_SECONDS",))


@pytest.fixture
def later():
    """`later(job)` runs a call that is going to wait, and gives its future."""
    pool = ThreadPoolExecutor(8)
    yield pool.submit
    pool.shutdown(wait=False)

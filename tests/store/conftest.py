import contextlib

import pytest

from loopguard.store.database import Database
from tests.support.postgres import database_url, postgres_url  # noqa: F401


@pytest.fixture
def database(database_url):  # noqa: F811
    with contextlib.closing(Database(database_url)) as opened:
        yield opened

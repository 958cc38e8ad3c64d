from contextlib import ExitStack

import pytest

from .certificates import Certificates, TlsProvider


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def lab_server(certificates):
    with TlsProvider(certificates) as server:
        yield server


@pytest.fixture
def provider(lab_server):
    lab_server.reset()
    yield lab_server
    lab_server.reset()


@pytest.fixture(scope="package")
def shared_way(lab_server, tmp_path_factory):
    """`shared_way(Intercepted)` is started once for a folder's tests."""
    running = {}
    with ExitStack() as stack:

        def get(kind):
            if kind not in running:
                running[kind] = stack.enter_context(
                    kind(tmp_path_factory.mktemp("way"), lab_server)
                )
            return running[kind]

        yield get

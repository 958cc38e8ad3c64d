import pytest

from tests.support import Proxy

from .peers import BareProvider

# Rules make LoopGuard hold a reply back and edit it, which is a second way for it to break.
RULE = '[[approvals]]\ntool = "never-called"\n'


@pytest.fixture(scope="session")
def bare_server():
    with BareProvider() as server:
        yield server


@pytest.fixture
def bare(bare_server):
    bare_server.scripts.clear()
    return bare_server


@pytest.fixture(scope="package", params=["", RULE], ids=["passing", "editing"])
def bare_proxy(request, bare_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    with Proxy(folder, bare_server.url, "--max-usd", "100", config=request.param) as proxy:
        yield proxy


@pytest.fixture(autouse=True)
def nothing_fails_inside(request):
    """No fault outside LoopGuard may show as a traceback of its own."""
    names = {"proxy", "bare_proxy"} & set(request.fixturenames)
    before = [(p, len(p.output)) for p in map(request.getfixturevalue, names)]
    yield
    for proxy, start in before:
        assert "Traceback" not in proxy.output[start:], proxy.output[start:]

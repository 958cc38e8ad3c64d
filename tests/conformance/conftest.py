import pytest

from tests.frontends.conftest import certificates, lab_server, provider, shared_way  # noqa: F401
from tests.frontends.ways import BaseUrl, InProcess, Intercepted, Mitmdump, needs_mitmproxy
from tests.support.apis import APIS, MORE_APIS


@pytest.fixture(
    params=[
        pytest.param(BaseUrl, id="base_url"),
        pytest.param(InProcess, id="in_process"),
        pytest.param(Intercepted, id="intercept", marks=needs_mitmproxy),
        pytest.param(Mitmdump, id="mitmdump", marks=needs_mitmproxy),
    ]
)
def way(request, shared_way):  # noqa: F811
    return shared_way(request.param)


@pytest.fixture(params=APIS + MORE_APIS, ids=repr)
def api(request):
    return request.param

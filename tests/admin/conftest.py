import pytest
from playwright.sync_api import expect

from tests.policy.approvals.conftest import later  # noqa: F401
from tests.support import Proxy

from . import last_night
from .browser import chromium

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def browser():
    """Not for the whole session: while Playwright runs, its thread can start no event loop."""
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a breach of the page's policy, or a request elsewhere."""
    page, faults = browser.new_page(timezone_id="UTC", locale="en-US"), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
    page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
    yield page
    page.close()
    assert not faults


@pytest.fixture(scope="package")
def morning(provider_server, tmp_path_factory):
    """A server on the ledger of `last_night`. Tests must leave its sessions as they are."""
    folder = tmp_path_factory.mktemp("morning")
    last_night.write(folder / "ledger.db")
    with Proxy(folder, provider_server.url, config=last_night.CONFIG) as proxy:
        yield proxy

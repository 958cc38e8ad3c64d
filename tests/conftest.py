"""Fixtures for tests that drive the real proxy. See tests/support for the harness."""

import atexit
import fcntl
import functools
import gc
import os
import signal
import sys
import tempfile
from contextlib import ExitStack

import certifi
import pytest
from hypothesis import settings

# Some machines set PYTHONDONTWRITEBYTECODE, and each worker would compile every test on every run.
sys.dont_write_bytecode = False
pytest.register_assert_rewrite("tests.support")

from tests.support import APIS, Provider, Proxy, workers  # noqa: E402
from tests.support.script import seed_ids  # noqa: E402

seed_ids("samples that are made on import")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would every program that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_xdist_setupnodes():
    workers.fork_workers()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the SDKs create on import is never garbage, so the collector need not search it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Workers take turns at each file, so that only the first has to rewrite its assertions."""
    if not isinstance(collector, pytest.Module):
        return (yield)
    with collector.path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        return (yield)


@functools.cache
def short_ca_bundle():
    """A file with one trusted root. An SDK client parses the bundle up to three times."""
    first, end, _ = certifi.contents().partition("-----END CERTIFICATE-----")
    with tempfile.NamedTemporaryFile("w", suffix=".pem", delete=False) as file:
        file.write(first + end)
    atexit.register(os.remove, file.name)
    return file.name


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    # Ids end up in prompts and results, so a test gets the same ones on every run.
    seed_ids(item.nodeid)
    if not item.get_closest_marker("real_model"):  # which downloads; the rest reach only loopback
        os.environ["SSL_CERT_FILE"] = short_ca_bundle()


@pytest.fixture(scope="session")
def provider_server():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(provider_server):
    """The scripted provider, with an empty script and bill."""
    provider_server.reset()
    yield provider_server
    provider_server.reset()


@pytest.fixture(scope="module")
def shared_proxy(provider_server, tmp_path_factory):
    """`shared_proxy(*flags, config="")` is a proxy that a file's tests with those settings share.

    Start-up is not free, so prefer this, and keep tests apart by session id. It ends with the
    file, because even an idle proxy uses CPU.
    """
    running = {}
    with ExitStack() as stack:

        def get(*flags, **options):
            if (key := (flags, *sorted(options.items()))) not in running:
                folder = tmp_path_factory.mktemp("proxy")
                proxy = Proxy(folder, provider_server.url, *flags, **options)
                running[key] = stack.enter_context(proxy)
            return running[key]

        yield get


@pytest.fixture
def proxy(shared_proxy, provider):
    """The shared proxy with no caps. The built-in names that tests use lead to `provider` too."""
    names = ("openai", "anthropic", "gemini", "openrouter")
    return shared_proxy(
        config="".join(f'[upstreams.{n}]\nurl = "{provider.url}/"\n' for n in names)
    )


@pytest.fixture
def launch(provider, tmp_path_factory):
    """`launch(*flags, config="")` starts a proxy for this test alone, to restart or kill."""
    with ExitStack() as stack:

        def start(*flags, upstream=None, **options):
            folder = tmp_path_factory.mktemp("proxy")
            return stack.enter_context(Proxy(folder, upstream or provider.url, *flags, **options))

        yield start


@pytest.fixture(params=APIS, ids=repr)
def api(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def figure(request):
    """`figure(name, value)` records a measurement, which `pytest --figures` prints."""
    return lambda name, value: request.node.user_properties.append((name, value))


def pytest_addoption(parser):
    parser.addoption("--figures", action="store_true", help="print what the tests measured")
    parser.addoption("--fail-if-none-ran", action="store_true", help="fail if all were skipped")


def pytest_sessionfinish(session, exitstatus):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    none_ran = exitstatus == pytest.ExitCode.OK and reporter and not reporter.getreports("passed")
    if none_ran and session.config.getoption("--fail-if-none-ran"):
        session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("--figures"):
        return
    terminalreporter.section("figures")
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        for name, value in report.user_properties:
            shown = f"{value:.3f}" if isinstance(value, float) else value
            terminalreporter.line(f"{report.head_line}: {name}: {shown}")

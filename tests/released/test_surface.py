"""Whatever the first release offered is still there. The surface may only grow."""

from tests.support import Proxy

from . import surface
from .stored import DATA, Stored


def lost(name, today):
    return sorted(set((DATA / f"surface-{name}.txt").read_text().splitlines()) - today)


def test_commands_flags_config_keys_and_python_names_remain(tmp_path):
    assert lost("names", surface.names(tmp_path, {})) == []


def test_routes_fields_headers_alerts_and_metrics_remain(tmp_path, provider):
    ledger = Stored(tmp_path / "ledger.db", tmp_path / "home")
    with Proxy(tmp_path, provider.url, **ledger.options(provider)) as proxy:
        assert lost("served", surface.served(proxy, provider, ledger)) == []


def test_a_runs_exit_codes_summary_and_variables_remain(tmp_path, provider):
    assert lost("runs", surface.runs(tmp_path, provider, {})) == []

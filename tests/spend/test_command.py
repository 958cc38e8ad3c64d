"""`loopguard prices`."""

import json

from tests.support.proxy import loopguard

DATED = 'price_date = "2026-12-25T12:00:00Z"\n'


def prices(folder, *args, config=""):
    (folder / "loopguard.toml").write_text(DATED + config)
    return loopguard("prices", *args, folder=folder)


def test_it_shows_the_rates_and_their_source(tmp_path):
    shown = prices(tmp_path, "Claude-Opus-5-6").stdout
    assert ["output", "$20.00", "million", "tokens"] in map(str.split, shown.splitlines())
    assert "same as claude-opus-5-5, by Anthropic's API guides" in shown


def test_json_tells_the_charge_from_the_hold(tmp_path):
    view = json.loads(prices(tmp_path, "claude-opus-5-9", "--json").stdout)
    assert (view["source"], view["estimated"], view["like"]) == ("family", True, "claude-opus-5-5")
    assert (view["rates"]["input"], view["held_at"]["input"]) == (4, 5)
    assert view["rates"]["web_search"] == 10


def test_it_follows_the_config_the_upstream_and_the_tier(tmp_path):
    args = ("gpt-5.4", "--upstream", "openai", "--tier", "priority", "--json")
    view = json.loads(prices(tmp_path, *args, config='[prices."gpt-5.4"]\nmultiplier = 2').stdout)
    assert (view["source"], view["rates"]["input"]) == ("config", 10)


def test_an_unknown_model_gets_the_lines_to_add(tmp_path):
    done = prices(tmp_path, "zzyzx-9")
    assert done.returncode == 1 and '[prices."zzyzx-9"]' in done.stderr

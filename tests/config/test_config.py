"""Where settings come from, and what a mistake in them looks like."""

import pytest

from tests.support import CHAT, Agent, busy, fresh_result, loopguard

GOOD = """
[session]
max_usd = 5
max_tokens = 2_000_000
max_turns = 200
timeout = "2h"
[loops]
on_stop = "final_answer"
[upstreams.company]
url = "http://127.0.0.1:9"
provider = "openai"
[prices."my-model"]
input = 3.0
output = 15.0
max_output = 8192
"""

MISTAKES = {
    "misspelt key": ("[session]\nmax_uds = 5", ["max_uds", "max_usd"]),
    "misspelt table": ("[sesion]\nmax_usd = 5", ["sesion", "session"]),
    "misspelt price key": (
        '[prices."m"]\ninput = 1\noutput = 1\ncache_raed = 1',
        ["cache_raed", "cache_read"],
    ),
    "misspelt choice": ('[loops]\non_stop = "rejct"', ["on_stop", "reject"]),
    "negative cap": ("[session]\nmax_usd = -1", ["max_usd"]),
    "bad duration": ('[session]\ntimeout = "soon"', ["timeout"]),
    "not TOML": ("[session]\n[loops\n", ["line 2"]),
}


def serve(provider, folder, *flags):
    ports = "--port", "0", "--admin-port", "0"
    return loopguard("serve", "--upstream", provider.url, *ports, *flags, folder=folder)


def assert_refused(done, *words):
    said = done.stdout + done.stderr
    assert done.returncode == 2, said
    assert [word for word in words if word not in said] == [], said
    assert "Traceback" not in said


def test_config_check_accepts_a_good_file(tmp_path):
    (tmp_path / "mine.toml").write_text(GOOD)
    done = loopguard("config", "check", "--config", "mine.toml", folder=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("mistake", MISTAKES)
def test_config_check_names_the_file_the_key_and_the_fix(tmp_path, mistake):
    text, words = MISTAKES[mistake]
    (tmp_path / "loopguard.toml").write_text(text)
    assert_refused(loopguard("config", "check", folder=tmp_path), "loopguard.toml", *words)


def test_nothing_starts_on_a_bad_file(tmp_path, provider):
    (tmp_path / "mine.toml").write_text("[session]\nmax_uds = 5")
    done = serve(provider, tmp_path, "--config", "mine.toml")
    assert_refused(done, "mine.toml", "max_uds", "max_usd")
    assert "Agents" not in done.stdout


@pytest.mark.parametrize(
    ("flag", "value", "named"),
    [
        ("--config", "absent.toml", "absent.toml"),
        ("--max-usd", "nan", "usd"),
        ("--timeout", "soon", "timeout"),
    ],
)
def test_nothing_starts_on_a_bad_flag(tmp_path, provider, flag, value, named):
    assert_refused(serve(provider, tmp_path, flag, value), named)


@pytest.mark.parametrize(
    ("flags", "env", "turns"),
    [
        ([], {}, 3),
        ([], {"LOOPGUARD_MAX_TURNS": "4"}, 4),
        (["--max-turns", "5"], {"LOOPGUARD_MAX_TURNS": "4"}, 5),
    ],
    ids=["file", "variable", "flag"],
)
def test_flags_beat_variables_which_beat_the_file(launch, provider, flags, env, turns):
    proxy = launch(*flags, config="[session]\nmax_turns = 3\n", env=env)
    provider.always(busy)
    Agent(proxy, CHAT).run(fresh_result)
    assert len(provider.calls) == turns

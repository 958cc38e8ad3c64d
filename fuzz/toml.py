"""A config or workflow file loads, or gets a ConfigError. Valid TOML is read unchanged."""

import contextlib
import tempfile
import tomllib
from pathlib import Path

from fuzz.choices import Choices
from loopguard.config import ConfigError, Settings
from loopguard.config.files import load_file, read_toml
from loopguard.runner.workflow import Workflow

TABLES = """[session] [Loops] [upstreams.a] [prices."m"] [prices.m-4.1] [[budgets]] [budgets]
[[approvals]] [[phases]] [phases.a] [teams.a] [judge] [alerts] [[session]] [session.a.b] ```"""
KEYS = """max_usd Max-USD max_tokens timeout url input output like name period timezone match tool
port on_stop prompt artifact check price_date session budgets upstreams database webhook a.b"""
VALUES = [
    *("5", "$5", "15k", "2h", "true", "True", "inf", "nan", "1e400", "9" * 5000, "2027-06-30"),
    *('"a"', '"', "'", '"""', "“", "”", "\xa0", "[", "]", "{", "}", "{a=1}", ",", " # ", "\\"),
    *("http://[", "(", "a{99999999999}", "../a", "~", "day", "\n"),
]


def check(data: bytes) -> None:
    choices = Choices(data)
    lines = [
        choices.pick(TABLES.split())
        if choices.below(3) == 0
        else choices.pick(KEYS.split()) + choices.pick([" = ", "=", ": "]) + choices.text(VALUES, 4)
        for _ in range(choices.below(8))
    ]
    saved = choices.damaged("\n".join(lines).encode())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "loopguard.toml")
        path.write_bytes(saved)
        for model in (Settings, Workflow):
            with contextlib.suppress(ConfigError):
                load_file(model, path)
        try:
            valid = tomllib.loads(saved.decode())
        except ValueError:
            return
        assert repr(read_toml(path)) == repr(valid)

"""A config file reads the same however it was saved or typed, or the cause is named."""

import pytest

from loopguard.config import ConfigError, Settings, load
from loopguard.config.files import load_file

TEXT = """# Café
observe = true
[session]
max_usd = 1500
max_tokens = 25000
timeout = "2h"
[loops]
on_stop = "reject"
exempt_tools = ["wait", "poll"]
[prices."my-model"]
input = 3
output = 15
[[approvals]]
match = "git push"
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "loopguard.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_file(Settings, path).model_dump()

    return read


SAVED = {
    "BOM": TEXT.encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "CRLF": TEXT.replace("\n", "\r\n"),
    "indented": TEXT.replace("\n", " \n\t"),
}
TYPED = [
    ("1500", '"$1,500"'),
    ("1500", '"1.5k" # dollars'),
    ("25000", '"25k"'),
    ("25000", '"25,000 tokens"'),
    ('"2h"', '"2 hours"'),
    ('"reject"', '"Reject"'),
    ("true", '"yes"'),
    ("max_usd", "Max-USD"),
    ("max_usd", "maxUsd"),
    ("[session]", "[ Session ]"),
]


@pytest.mark.parametrize("how", SAVED)
def test_it_reads_the_same_however_it_was_saved(read, how):
    assert read(SAVED[how]) == read(TEXT)


@pytest.mark.parametrize(("usual", "typed"), TYPED)
def test_it_reads_the_same_however_it_was_typed(read, usual, typed):
    assert read(TEXT.replace(usual, typed)) == read(TEXT)


@pytest.mark.parametrize(
    ("usual", "typed", "cause"),
    [
        ("max_usd = ", "max_usd: ", "line 4.*no colon"),
        ("1500", "", "line 4.*value is missing"),
        ("1500", "$5", "line 4.*needs quotes"),
        ("1500", "$5 # Ann's limit", "line 4.*needs quotes"),
        ("25000", "15k", "line 5.*needs quotes"),
        ('"2h"', "2h", "line 6.*needs quotes"),
        ('"git push"\n', "git push", "line 14.*needs quotes"),
        ('"git push"\n', '"git push', "line 14.*pair of quotes"),
        ('"wait"', "wait", "line 9.*each text value in quotes"),
        ("true", "True", "line 2.*lower case"),
        ("max_usd", "max usd", "line 4.*with _"),
        ('"2h"', "“2h”", "line 6.*curly quotes"),
        ("max_usd = ", "max_usd\xa0= ", "line 4.*special space"),
        ('push"\n', 'push"\n\x1a', "line 15.*invisible"),
        ("# Café", "```toml", "line 1.*remove the ```"),
        ("\n", "\r", "line 1.*line endings"),
        ("1500", '"1,50"', "max_usd.*'1,50'"),
        ("1500", '"€5"', "max_usd.*write dollars"),
        pytest.param("1500", "9" * 5000, "too many digits", id="endless number"),
        ("1500", "1500\nmax_usd = 9", "line 5.*twice"),
        ("1500", "1500\nMax_USD = 9", "twice"),
        ("[loops]", "[session]", "line 7.*twice"),
        ("[session]\n", "", r"max_usd.*under \[session\]"),
        ("# Café", "// Café", "line 1.*begins with #"),
        ('"2h"', '"2h', "line 6.*quotes"),
        ('"my-model"', "openai/gpt-5", "line 10.*needs quotes"),
        ('"my-model"', "gpt-4.1", "needs quotes"),
        ("[[approvals]]", "[approvals]", "double brackets"),
        ("git push", r"git\s+push", "line 14.*single quotes"),
        ("git push", r"\bpush\b", "backspace.*single quotes"),
    ],
)
def test_a_mistake_is_named(read, usual, typed, cause):
    with pytest.raises(ConfigError, match=cause):
        read(TEXT.replace(usual, typed))


def test_another_encoding_is_named(read):
    with pytest.raises(ConfigError, match=r"line 1 .*save the file as UTF-8"):
        read(TEXT.encode("cp1252"))


@pytest.mark.parametrize("value", ["sk-hunter2", '"sk-hunter2', "“sk-hunter2”", "[sk-hunter2]"])
def test_an_invalid_line_is_not_shown(read, value):
    with pytest.raises(ConfigError, match="line 1") as raised:
        read(f"admin_token = {value}\n")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("between", [" ", ",", ", "])
def test_a_variable_lists_sites_and_proxies_with_spaces_or_commas(tmp_path, monkeypatch, between):
    monkeypatch.setenv("LOOPGUARD_ALLOWED_ORIGINS", f"a.test{between}b.test")
    monkeypatch.setenv("LOOPGUARD_SIGN_IN_TRUSTED_PROXIES", f"10.0.0.1{between}10.0.0.2")
    (tmp_path / "empty.toml").touch()
    settings = load(tmp_path / "empty.toml")
    assert settings.allowed_origins == ("a.test", "b.test")
    assert len(settings.sign_in.trusted_proxies) == 2


def test_a_tilde_that_names_no_user_is_part_of_the_path(tmp_path):
    (tmp_path / "loopguard.toml").write_text('database = "~ledger.db"')
    assert load(tmp_path / "loopguard.toml").database == str(tmp_path / "~ledger.db")

import os
import subprocess
import sys

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopguard.loops import Fingerprint, LoopRules, fingerprint
from loopguard.masking import MASK, mask_secrets
from loopguard.steps import Action, Step, UserMessage
from tests.loops.threads import call, judge, shell

RULES = LoopRules()
TEXT = st.text(st.characters() | st.sampled_from('\ud800{}[]":0 \n<>'))


def stored(item):
    return msgspec.msgpack.encode(fingerprint(item, RULES))


@pytest.mark.parametrize(
    "item",
    [shell("ls", "zebra", text="zebra"), Step("zebra", prompt="zebra"), UserMessage("zebra")],
)
def test_no_result_reply_or_prompt_is_kept(item):
    assert b"zebra" not in stored(item)


def stored_samples():
    items = shell("ls a b", "x y"), Step("I will do a, b and c", prompt="p"), UserMessage("go")
    return list(map(stored, items))


def test_fingerprints_are_the_same_in_another_process():
    program = f"from {__name__} import stored_samples; print(stored_samples())"
    theirs = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": "random"}, text=True
    )
    assert theirs.strip() == str(stored_samples())


@pytest.mark.parametrize(
    "text",
    [
        "curl -H 'Authorization: Bearer hunter2hunter2' x",
        "curl -H 'x-api-key: hunter2' x",
        "curl -u me:hunter2 x",
        "psql postgres://me:hunter2@db/x",
        "DB_PASSWORD='a hunter2' make",
        "login --token hunter2",
        "mysql -u root -phunter2",
        '{"client_secret": "hunter2"}',
        "https://x.test/?key=hunter2&b=1",
        "echo sk-ant-hunter2-abcdef",
        "echo hunter2AbCdEfGhIjKlMnOpQrStUv",
        "aws configure set aws_secret_access_key hunter2/K7",
        "npm config set //r.test/:_authToken hunter2",
        "git config --global github.token hunter2",
        "DB_PW=hunter2 ./run",
        "git clone https://hunter2@x.test/a",
        "git clone https://hunter2:x-oauth-basic@x.test/a",
        "curl -b 'a=1; session=hunter2' x",
        "redis-cli -h db -a hunter2 ping",
        "sqlcmd -U sa -P 'a hunter2'",
        "echo hunter2 | sudo -S ls",
        "echo 'hunter2' | docker login --password-stdin",
        "vault login hvs.hunter2abc",
        '[{"name":"Authorization","value":"hunter2"}]',
        "- name: API_TOKEN\n  value: hunter2",
        "-----BEGIN RSA PRIVATE KEY-----\nhunter2",
    ],
)
def test_secrets_are_masked(text):
    assert "hunter2" not in mask_secrets(text)
    assert b"hunter" not in stored(shell(text, ""))


def test_an_argument_named_as_a_secret_is_masked():
    step = call("login", {"user": "ann", "apiKey": "hunter2"}, "")
    assert fingerprint(step, RULES).preview == f"login(apiKey={MASK}, user=ann)"


def test_a_value_that_another_argument_names_as_a_secret_is_masked():
    step = call("set_env", {"name": "API_TOKEN", "value": "hunter2"}, "")
    assert fingerprint(step, RULES).preview == f"set_env(name=API_TOKEN, value={MASK})"


@pytest.mark.parametrize(
    "command",
    [
        "grep -rn 'token' src/auth/keys.py && mkdir -p build",
        "git config user.name ann; ls -a src; grep -P 'a b' c",
        "echo 1 | sudo tee a; curl -b jar.txt x; spin=3",
        "git clone ssh://git@x.test/a",
    ],
)
def test_ordinary_commands_are_not_masked(command):
    assert mask_secrets(command) == command


def test_a_preview_is_one_short_printable_line():
    preview = fingerprint(call("a\x1b[2J", {"c": "x\n\u202e\ud800" * 999}, ""), RULES).preview
    assert preview.isprintable()
    assert len(preview) < 120


@pytest.mark.parametrize(
    "arguments",
    ["[" * 100_000, '{"a":' * 900 + "1" + "}" * 900, '{"a": NaN}', '{"a": "\\ud800"}', "", "\ud800",
     '{"a": ' + "9" * 9000 + "}", '{"a": 1e999}', '{"\\ud800": ["\\ud800"]}'],
    ids=range(9),
)  # fmt: skip
def test_odd_arguments_still_make_a_loop(arguments):
    assert judge([Step("", (Action("tool", arguments, "Error: no"),))] * 6).stop == 5


def test_written_text_that_opens_like_a_command_is_read():
    assert fingerprint(call("write_note", {"text": "grep  "}, "ok"), RULES).marks


@pytest.mark.parametrize(
    "unit",
    ["1", "0a", "a", " ", "id=", "<system-reminder>", "sleep ", "1.", '"', "key=", "://a:",
     "set ", "echo sudo ", "curl -b ", "/tmp/error ", "# a\n"],
)  # fmt: skip
def test_megabytes_of_one_pattern_are_read(unit):
    text = unit * (2_000_000 // len(unit))
    seen = judge([UserMessage(text), Step(text, prompt=text), *[shell(text, text)] * 2])
    assert seen.stop is None
    assert mask_secrets(text[:200_000])


@given(TEXT, TEXT, TEXT)
def test_any_text_gives_a_fingerprint_that_can_be_stored(one, two, three):
    for item in (
        Step(one, (Action(one, two, three),)),
        call(one, {two: three, "command": one}, two),
        Step(one, prompt=two),
        UserMessage(three),
    ):
        decoded = msgspec.msgpack.decode(stored(item), type=Fingerprint)
        assert decoded == fingerprint(item, RULES)
        assert judge([item] * 2).stop is None

import os
import subprocess

import pytest

from loopguard.runner.command import with_prompt

PROMPT = 'it\'s "$(touch hacked)" `touch hacked`; touch hacked \\ * {prompt}\n'


@pytest.mark.parametrize(
    "command",
    [
        ["printf", "%s", "{prompt}"],
        ["sh", "-c", "printf %s {prompt}"],
        ["sh", "-c", "printf '%s' \"{prompt}\""],
        ["sh", "-c", ": \\' \"'\"; printf %s '{prompt}'"],
        ["env", "A=b", "bash", "-o", "pipefail", "-ec", "printf %s {prompt}"],
        ["sh", "-c", 'printf %s "$1"', "sh", "{prompt}"],
    ],
    ids=" ".join,
)
def test_the_prompt_arrives_as_text_even_through_a_shell_script(tmp_path, command):
    env = {"PATH": os.environ["PATH"], "LOOPGUARD_PROMPT": PROMPT}
    arrived = subprocess.check_output(
        with_prompt(command, PROMPT), cwd=tmp_path, env=env, text=True
    )
    assert (arrived, list(tmp_path.iterdir())) == (PROMPT, [])

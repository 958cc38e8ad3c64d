import os
import shlex
import shutil
import subprocess

import pytest

from loopguard.config import ConfigError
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
        ["sh", "-c", 'printf "%s\\n" "$(printf %s {prompt})"'],
        ["bash", "-c", "# don't buffer\nprintf %s {prompt} # it's #1"],
        ["bash", "-c", "cat >/dev/null <<'A'\nit's\nA\nprintf %s {prompt}"],
        ["bash", "-c", "cat >/dev/null <<-END.TXT\nit's\n\tEND.TXT\nprintf %s {prompt}"],
        ["bash", "-c", ": $((1<<n))\nprintf %s {prompt}"],
        ["bash", "-c", ": ${x%% #*} a\\ #b; printf %s {prompt}"],
        ["bash", "-c", 'prompt={prompt}; printf %s "${prompt}"'],
        ["flock", "../lock", "sh", "-c", 'printf %s "{prompt}"'],
        ["flock", "-w", "5", "../lock", "-c", 'printf %s "{prompt}"'],
        ["stdbuf", "-oL", "setsid", "-w", "/bin/sh", "-c", "--", 'printf %s "{prompt}"'],
        ["bash", "--rcfile", "/dev/null", "-c", 'printf %s "{prompt}"'],
        ["sh", "-c", '"$@"', "sh", "bash", "-c", 'printf %s "{prompt}"'],
    ],
    ids=" ".join,
)
def test_the_prompt_arrives_as_text_even_through_a_shell_script(tmp_path, command):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    (tmp_path := tmp_path / "work").mkdir()
    env = {"PATH": os.environ["PATH"], "LOOPGUARD_PROMPT": PROMPT}
    arrived = subprocess.check_output(
        with_prompt(command, PROMPT), cwd=tmp_path, env=env, text=True
    )
    assert (arrived, list(tmp_path.iterdir())) == (PROMPT, [])


@pytest.mark.parametrize(
    "line",
    [
        "uv run --with x bash -lc 'agent {prompt}'",
        "su me -c 'agent {prompt}'",
        "runuser me --command='agent {prompt}'",
        "script -qec 'agent {prompt}' /dev/null",
        "npx -y -c 'agent {prompt}'",
        "nix-shell -p x --run 'agent {prompt}'",
        "busybox ash -c 'agent {prompt}'",
        "sh -c 'docker run img agent {prompt}'",
        "sh -c 'printf %s {prompt} | ssh host agent'",
    ],
)
def test_a_script_gets_the_variable_wherever_it_stands(line):
    command = shlex.split(line)
    expected = [word.replace("{prompt}", '"$LOOPGUARD_PROMPT"') for word in command]
    assert with_prompt(command, PROMPT) == expected


@pytest.mark.parametrize(
    "line",
    [
        "docker run img agent -p {prompt}",
        "docker run img sh -c 'agent \"$1\"' sh {prompt}",
        "sudo -u me agent -i {prompt}",
        "flock lock agent -c {prompt}",
        "npx -y agent -c {prompt}",
        "sh agent.sh -c {prompt}",
        "python -u agent.py -c {prompt}",
        "python -c 'import agent' {prompt}",
        "node agent.js -p {prompt}",
        "agent --tools bash -p {prompt} --also ssh",
    ],
)
def test_an_ordinary_argument_gets_the_text(line):
    command = shlex.split(line)
    assert with_prompt(command, PROMPT) == [PROMPT if w == "{prompt}" else w for w in command]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("ssh host agent {prompt}", "| ssh HOST agent"),
        ("timeout 9 sh -c 'cd x && ssh host agent {prompt}'", "| ssh HOST agent"),
        ("sh -c 'agent <<\"A\"\n{prompt}\nA'", "Pipe it"),
        ("sh -c 'bash <<A\nagent {prompt}\nA'", "Pipe it"),
        ("watch agent {prompt}", "Leave watch out"),
        ("sh -c 'eval agent {prompt}'", "Leave eval out"),
        ("sudo -u me -i agent {prompt}", "Leave that option out"),
        ("sudo sh -c 'agent {prompt}'", '"$1"'),
        ("su - me -c 'agent {prompt}'", '"$1"'),
        ("env -i sh -c 'agent {prompt}'", '"$1"'),
        ("docker run img bash -c 'agent {prompt}'", '"$1"'),
        ("docker run --entrypoint sh img -c 'agent {prompt}'", '"$1"'),
        ("sh -c 'bash -c \"agent {prompt}\"'", '"$1"'),
        ("env -S 'agent {prompt}'", "LOOPGUARD_PROMPT"),
        ("fish -c 'agent {prompt}'", "LOOPGUARD_PROMPT"),
        ("uv run python3 -uc 'agent(\"{prompt}\")'", "LOOPGUARD_PROMPT"),
        ("node -e 'agent(`{prompt}`)'", "LOOPGUARD_PROMPT"),
    ],
)
def test_a_command_that_cannot_take_it_as_text_is_refused_with_another_way(line, advice):
    with pytest.raises(ConfigError) as refusal:
        with_prompt(shlex.split(line), PROMPT)
    assert advice in str(refusal.value)

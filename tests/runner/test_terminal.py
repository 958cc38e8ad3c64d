"""Runs on a pseudo-terminal, as from a person's shell."""

import json
import os
import select
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support import MODEL, eventually
from tests.support.proxy import scratch_env

from .harness import LIGHT_AGENT, gone


class Terminal:
    def __init__(self, project):
        self._end, theirs = os.openpty()
        self._seen = ""
        login = "import os; os.login_tty(0); os.execvp('bash', ['bash', '--norc', '--noediting'])"
        self.shell = subprocess.Popen(
            [sys.executable, "-Sc", login],
            cwd=project.path,
            env=scratch_env(project.root, PS1="ready> ", PYTHON=sys.executable),
            stdin=theirs,
        )
        os.close(theirs)

    def type(self, text):
        os.write(self._end, text.encode())

    def expect(self, text):
        def arrived():
            while select.select([self._end], [], [], 0)[0]:
                self._seen += os.read(self._end, 2**16).decode(errors="replace")
            return text in self._seen

        try:
            eventually(arrived, repr(text), 90)
        except AssertionError as error:
            raise AssertionError(f"{error}, after:\n{self._seen}") from None
        self._seen = self._seen.partition(text)[2]

    def close(self):
        with suppress(ProcessLookupError):
            self.shell.send_signal(signal.SIGHUP)
        os.close(self._end)
        self.shell.wait()


@pytest.fixture
def terminal(project):
    terminal = Terminal(project)
    yield terminal
    terminal.close()


def test_the_agent_keeps_the_terminal_through_a_checkpoint_ctrl_z_and_ctrl_c(
    project, proxy, terminal
):
    phases = (f'[[phases]]\nname = "{name}"\nprompt = "x"\ncheckpoint = true\n' for name in "ab")
    project.write("w.toml", "".join(phases))
    project.write(
        "agent.sh",
        """trap 'exit 0' INT  # as Claude Code does
        test -t 0 && test -t 1 && echo "phase $LOOPGUARD_PHASE asks"
        read answer < /dev/tty; echo "it heard $answer"
        test $LOOPGUARD_PHASE = a || { sleep 300 & echo $! > pids; wait; }""",
    )
    terminal.type(f"$PYTHON -m loopguard run --server {proxy.url} --workflow w.toml sh agent.sh\n")
    terminal.expect("phase a asks")
    terminal.type("one\nyes\n")  # the second line is typed too early to be an answer
    terminal.expect("it heard one")
    terminal.expect("[y/N]")
    terminal.type("y\n")
    terminal.expect("phase b asks")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.type("fg\ntwo\n")
    terminal.expect("it heard two")
    [sleeper] = project.pids("pids", 1)
    terminal.type("\x03")
    terminal.expect("Ended by Ctrl-C")
    terminal.expect("ready> ")
    terminal.type("echo code $?\n")
    terminal.expect("code 13")
    eventually(lambda: gone(sleeper))
    assert "approved phase a, at the terminal" in project.journal


def test_a_checkpoint_is_asked_at_the_terminal_though_output_goes_to_a_log(
    project, proxy, terminal
):
    project.write("w.toml", '[[phases]]\nname = "a"\nprompt = "x"\ncheckpoint = true\n')
    run = f"$PYTHON -m loopguard run --server {proxy.url} --workflow w.toml true"
    terminal.type(f"{run} >log 2>&1; echo code $?\n")
    terminal.expect("[y/N]")
    terminal.type("n\n")
    terminal.expect("code 13")


@pytest.mark.parametrize("streams", ["<&-", ">&- 2>&-", ">/dev/full 2>&1"])
def test_the_exit_code_survives_streams_that_are_closed_or_full(project, proxy, streams):
    run = f"{sys.executable} -m loopguard run --server {proxy.url} --json --attempts 1"
    done = subprocess.run(
        ["sh", "-c", f"{run} --check false true {streams}"],
        cwd=project.path,
        env=scratch_env(project.root),
        capture_output=True,
    )
    assert done.returncode == 12, done.stderr


def test_an_interactive_agent_outlives_the_time_cap_but_its_calls_are_refused(
    project, provider, proxy, terminal
):
    project.write(
        "agent.sh",
        f"""stty -icanon; export MODEL={MODEL}
        until {shlex.join(LIGHT_AGENT)} 2>&1 | grep 'Error 402'; do sleep 0.3; done
        read answer; echo "it heard $answer" """,
    )
    terminal.type(f"$PYTHON -m loopguard run --server {proxy.url} --timeout 2s sh agent.sh\n")
    terminal.expect("Error 402")
    eventually(lambda: json.loads((project.run_folder / "state.json").read_text())["seconds"] > 4)
    terminal.type("bye\necho code $?\n")
    terminal.expect("it heard bye")
    terminal.expect("code 10")

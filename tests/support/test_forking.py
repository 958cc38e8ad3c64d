"""A forked process must behave as a fresh one does, and the product must work from a cold start."""

import signal

import pytest

from tests.support import CHAT, Agent, eventually, forking, stuck
from tests.support.checks import assert_noted_then_stopped
from tests.support.proxy import scratch_env

PROGRAMS = {
    "surroundings": "import os, sys, time; print(os.getcwd(), os.environ['TZ'], time.tzname, "
    "sys.argv, input(), sys.stdout.encoding, os.getsid(0) == os.getpid())",
    "temporary folder": "import tempfile; print(tempfile.gettempdir())",
    "exit code": "raise SystemExit(7)",
    "exit message": "raise SystemExit('no')",
    "exception": "print('é', end=''); 1 / 0",
    "interrupt": "import signal; signal.raise_signal(signal.SIGINT)",
    "signal": "import signal; signal.raise_signal(signal.SIGTERM)",
    "threads, then exit handlers": "import atexit, threading; atexit.register(print, 2); "
    "threading.Timer(0.01, print, [1]).start()",
}


@pytest.mark.parametrize("code", PROGRAMS.values(), ids=PROGRAMS)
def test_a_forked_program_ends_as_a_fresh_one_does(code, tmp_path):
    def outcome(cold):
        env = scratch_env(tmp_path, TZ="JST-9", TMPDIR=str(tmp_path))
        done = forking.run(["-c", code, "x"], cwd=tmp_path, env=env, input="hello\n", cold=cold)
        return done.returncode, done.stdout, done.stderr.splitlines()[-1:]

    assert outcome(cold=False) == outcome(cold=True)


def test_a_forked_program_can_be_killed(tmp_path):
    env = scratch_env(tmp_path)
    with forking.start(["-c", "import signal; signal.pause()"], cwd=tmp_path, env=env) as process:
        assert process.poll() is None
        process.kill()
        assert eventually(process.poll) == process.wait() == -signal.SIGKILL


def test_the_proxy_and_its_commands_work_from_a_cold_start(launch, provider):
    provider.always(stuck)
    proxy = launch("--max-usd", "5", cold=True)
    agent = Agent(proxy, CHAT, stream=True)
    assert_noted_then_stopped(agent.run())
    assert agent.session in proxy.cli("sessions", cold=True).stdout
    assert proxy.stop() == 0
    assert "Traceback" not in proxy.output

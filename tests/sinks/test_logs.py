import json
import subprocess
import sys
from types import SimpleNamespace

import httpx

from tests.support import ADMIN_TOKEN, CHAT, KEY, Agent, stuck
from tests.support.proxy import scratch_env


def test_with_json_logs_every_line_is_an_object(provider, tmp_path):
    provider.always(stuck)
    command = [sys.executable, "-m", "loopguard", "serve", "--log-format", "json"]
    command += ["--upstream", provider.url, "--port", "0", "--admin-port", "0"]
    env = scratch_env(tmp_path, LOOPGUARD_ADMIN_TOKEN=ADMIN_TOKEN)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with (
        subprocess.Popen(command, cwd=tmp_path, env=env, **pipes) as process,
        httpx.Client(trust_env=False, timeout=60) as http,
    ):
        try:
            start = json.loads(process.stdout.readline())
            agent = Agent(SimpleNamespace(url=start["url"], http=http), CHAT, model='odd"\nname')
            agent.run()
        finally:
            process.terminate()
        output = process.stdout.read()
    lines = [start, *map(json.loads, output.splitlines())]
    assert all({"time", "level", "message"} <= line.keys() for line in lines)
    assert any(line["level"] == "warning" and "unpriced" in line["message"] for line in lines)
    [stop] = [line for line in lines if line.get("event") == "final_answer"]
    assert (stop["session"], stop["reason"], stop["detector"]) == (agent.session, "loop", "repeat")
    assert ADMIN_TOKEN not in json.dumps(lines) and KEY not in output

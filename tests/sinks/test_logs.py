import json
from types import SimpleNamespace

import httpx
import pytest

from tests.support import ADMIN_TOKEN, CHAT, KEY, Agent, eventually, forking, stuck
from tests.support.proxy import scratch_env


@pytest.mark.parametrize("flags", [[], ["--hide-token"]], ids=["default", "hide-token"])
def test_with_json_logs_every_line_is_an_object(provider, tmp_path, flags):
    provider.always(stuck)
    command = ["-m", "loopguard", "serve", "--log-format", "json", *flags]
    command += ["--upstream", provider.url, "--port", "0", "--admin-port", "0"]
    env = scratch_env(tmp_path, LOOPGUARD_ADMIN_TOKEN=ADMIN_TOKEN)
    log = tmp_path / "log"
    with log.open("a") as file, httpx.Client(trust_env=False, timeout=60) as http:
        process = forking.start(command, cwd=tmp_path, env=env, stdout=file, stderr=file)
        try:
            start = json.loads(eventually(log.read_text).splitlines()[0])
            agent = Agent(SimpleNamespace(url=start["url"], http=http), CHAT, model='odd"\nname')
            agent.run()
        finally:
            process.terminate()
            process.wait(60)
    output = log.read_text()
    lines = list(map(json.loads, output.splitlines()))
    assert all({"time", "level", "message"} <= line.keys() for line in lines)
    assert any(line["level"] == "warning" and "unpriced" in line["message"] for line in lines)
    [stop] = [line for line in lines if line.get("event") == "final_answer"]
    assert (stop["session"], stop["reason"], stop["detector"]) == (agent.session, "loop", "repeat")
    assert ADMIN_TOKEN not in json.dumps(lines) and KEY not in output
    assert ("#token" in start["admin_url"]) == (not flags)
